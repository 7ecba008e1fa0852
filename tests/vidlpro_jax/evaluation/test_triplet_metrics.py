"""CholecT50's average precisions against the benchmark's own package."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from input_pipeline.datasets.cholect50 import read_tracks
from vidlpro_jax.evaluation.triplet_metrics import COMPONENTS, triplet_scores

ivtmetrics = pytest.importorskip("ivtmetrics")
pytestmark = pytest.mark.filterwarnings("ignore:No positive class")


def assert_as_ivtmetrics(truth, scores, videos, labels, monkeypatch):
    """It knows a class that a video lacks by an AP of -0.0, which scikit-learn no longer gives."""
    plain = ivtmetrics.recognition.average_precision_score
    monkeypatch.setattr(
        ivtmetrics.recognition,
        "average_precision_score",
        lambda true, scored, average: np.where(
            true.any(0), plain(true, scored, average=None), -0.0
        ),
    )
    with np.errstate():
        oracle = ivtmetrics.Recognition()
    for video in np.unique(videos):
        oracle.update(truth[videos == video], scores[videos == video])
        oracle.video_end()
    found = triplet_scores(truth, scores, videos, labels)
    for name in COMPONENTS:
        theirs = oracle.compute_video_AP(name)["mAP"], oracle.compute_global_AP(name)["mAP"]
        assert (found[name]["video_map"], found[name]["map"]) == pytest.approx(theirs, abs=1e-12)


def test_random_scores_with_ties_and_absent_triplets(monkeypatch):
    rng = np.random.default_rng(0)
    labels = [f"i{i},v{v},t{t}" for _, i, v, t, *_ in ivtmetrics.Disentangle().bank]
    truth = (rng.random((24, 100)) < 0.04).astype(int)
    scores = (rng.random(truth.shape) + 0.3 * truth).round(1)
    assert_as_ivtmetrics(truth, scores, np.arange(24) // 8, labels, monkeypatch)


@pytest.mark.integration
def test_the_real_labels_and_names(monkeypatch):
    folder = Path(os.environ.get("SURGICAL_TEST_DATA", ""), "cholect50", "labels")
    if not folder.is_dir():
        pytest.skip("SURGICAL_TEST_DATA has no cholect50")
    rows = []
    for path in sorted(folder.glob("*.json"))[:2]:
        frames, track = json.loads(path.read_text())["annotations"], read_tracks(path)["triplets"]
        rows.append(track.at(np.array(list(map(int, frames)))).astype(int))
        for row, entries in zip(rows[-1], frames.values(), strict=True):
            assert set(np.flatnonzero(row)) == {entry[0] for entry in entries} - {-1}
    truth, videos = np.vstack(rows)[::4], np.repeat([0, 1], list(map(len, rows)))[::4]
    scores = np.random.default_rng(0).random(truth.shape) + 0.3 * truth
    assert_as_ivtmetrics(truth, scores, videos, track.labels, monkeypatch)
