import itertools
import statistics

import numpy as np
import pytest
from nltk import edit_distance
from sklearn import metrics

from vidlpro_jax.evaluation.instrument_metrics import instrument_scores
from vidlpro_jax.evaluation.sequence_metrics import sequence_scores

LABELS = list("abcd")


def timelines(seed, videos=3):
    """For each video, a truth and a prediction of 40 frames in runs of random length."""
    rng = np.random.default_rng(seed)

    def timeline():
        return np.repeat(rng.integers(4, size=40), rng.integers(1, 9, 40))[:40].tolist()

    return {f"v{n}": (timeline(), timeline()) for n in range(videos)}


def score(pairs, shuffle=False, **options):
    rows = [
        (true, guess, video, 2000 * n)
        for video, pair in pairs.items()
        for n, (true, guess) in enumerate(zip(*pair, strict=True))
    ]
    if shuffle:
        np.random.default_rng(0).shuffle(rows)
    truth, predicted, videos, times = zip(*rows, strict=True)
    return sequence_scores(truth, predicted, videos, LABELS, times, **options)


def runs(frames):
    groups = itertools.groupby(enumerate(frames), key=lambda pair: pair[1])
    return [(label, {n for n, _ in group}) for label, group in groups]


def segmental_f1(pairs, overlap):
    """Lea et al.'s definition, a prediction at a time, on sets of frames."""
    hits = false = missed = 0
    for truth, predicted in pairs:
        true_runs, found = runs(truth), set()
        for label, frames in runs(predicted):
            ious = [len(frames & t) / len(frames | t) * (label == name) for name, t in true_runs]
            best = ious.index(max(ious))
            if ious[best] >= overlap and best not in found:
                found.add(best)
            else:
                false += 1
        hits, missed = hits + len(found), missed + len(true_runs) - len(found)
    return 2 * hits / (2 * hits + false + missed)


@pytest.mark.parametrize("seed", range(20))
def test_segment_scores_equal_their_definitions_in_any_order_of_rows(seed):
    pairs = timelines(seed)
    scores = score(pairs, shuffle=True)
    orders = [[[label for label, _ in runs(side)] for side in pair] for pair in pairs.values()]
    edits = [1 - edit_distance(a, b) / max(len(a), len(b)) for a, b in orders]
    assert scores["edit"] == pytest.approx(statistics.mean(edits))
    assert scores["deviations"]["edit"] == pytest.approx(statistics.stdev(edits))
    assert scores["segments"] == pytest.approx(statistics.mean(len(b) for _, b in orders))
    constant = [LABELS.index(scores["baselines"]["majority"]["label"])] * 40
    for percent in (10, 25, 50):
        key = f"f1_at_{percent}"
        assert scores[key] == pytest.approx(segmental_f1(pairs.values(), percent / 100))
        assert scores["baselines"]["majority"][key] == pytest.approx(
            segmental_f1([(truth, constant) for truth, _ in pairs.values()], percent / 100)
        )


@pytest.mark.parametrize("seed", range(3))
def test_deviations_and_phase_means_equal_scikit_learn(seed):
    pairs = timelines(seed)
    scores = score(pairs)
    accuracies = [metrics.accuracy_score(*pair) for pair in pairs.values()]
    assert scores["deviations"]["video_accuracy"] == pytest.approx(statistics.stdev(accuracies))
    for name in ("precision", "recall", "jaccard"):
        oracle = getattr(metrics, f"{name}_score")
        by_phase = [
            [
                oracle(truth, guess, labels=[phase], average="macro")
                for truth, guess in pairs.values()
                if phase in truth and (name != "precision" or phase in guess)
            ]
            for phase in range(4)
        ]
        means = [statistics.mean(values) for values in by_phase if values]
        assert scores["phase_means"][name] == pytest.approx(
            {"mean": statistics.mean(means), "deviation": statistics.stdev(means)}
        )


def test_one_video_has_no_deviation():
    assert set(score(timelines(0, videos=1))["deviations"].values()) == {None}


def test_relaxed_boundaries_excuse_only_a_neighbouring_phase_near_its_boundary():
    # Frames are 2 s apart, so 4 s is two frames on each side of a boundary.
    pairs = {"v": (list("aaaaabbbbbbccccc"), list("aabbbbbbbbdbbbcc"))}
    assert "relaxed" not in score(pairs)
    scores = score(pairs, relaxed_seconds=4)
    assert (scores["boundaries"], scores["accuracy"]) == ("strict", 9 / 16)
    relaxed = scores["relaxed"]
    assert (relaxed["boundaries"], relaxed["seconds"]) == ("relaxed", 4)
    assert relaxed["accuracy"] == 13 / 16
    assert relaxed["baselines"]["majority"]["accuracy"] == 10 / 16


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_equals_scikit_learn_with_ties_and_unlabelled_frames(seed):
    rng = np.random.default_rng(seed)
    truth, guesses = rng.integers(-1, 2, (60, 3)), rng.integers(5, size=(60, 3)) / 4
    truth[:, 2] = 0
    videos = np.repeat(["a", "b"], 30)

    def mean_ap(rows, values):
        columns = [(rows & (truth[:, k] >= 0), k) for k in (0, 1)]
        return np.mean(
            [metrics.average_precision_score(truth[r, k], values[r, k]) for r, k in columns]
        )

    scores = instrument_scores(truth, guesses, videos, ["hook", "clipper", "never seen"])
    assert scores["map"] == pytest.approx(mean_ap(videos != "", guesses))
    by_video = [mean_ap(videos == name, guesses) for name in "ab"]
    assert scores["video_map"] == pytest.approx(np.mean(by_video))
    assert scores["baselines"]["chance"]["map"] == pytest.approx(mean_ap(videos != "", 0 * guesses))
    assert scores["by_instrument"]["never seen"]["average_precision"] is None
