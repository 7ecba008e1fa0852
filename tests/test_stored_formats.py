"""What users stored with any release opens whole in this one. Never rewrite the fixtures."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pitvqa_jax
import vidlpro_jax
from input_pipeline.clips.records import ClipRecords
from input_pipeline.questions.records import QuestionRecords
from surgical_jax.media.images import decode_jpeg
from surgical_jax.storage.files import read_json
from tests.fixtures import make
from tests.support import runs
from vidlpro_jax.inference.search import read_index, search

SETS = sorted(path.parent for path in Path(make.__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=SETS, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return read_json("expected.json")


def test_there_is_a_set_for_the_first_release():
    assert "v1" in [path.name for path in SETS]


def test_records(expected):
    for split in ("train", "validation"):
        clips = ClipRecords("vidlpro-records", split)
        assert [clips[n].start_ms for n in range(len(clips))] == [0, 2000, 4000]
        assert [decode_jpeg(frame).shape[0] for frame in clips[2].frames] == [16, 16]
        assert clips.labels()[2] in clips[2].caption
        frames = QuestionRecords("pitvqa-records", split)
        assert len(frames) == 2 and decode_jpeg(frames[1].image).shape[0] == 16
        assert {"phase", "step"} <= {pair.type for pair in frames[1].pairs}


def test_bundles_and_adapters_compute_what_they_did(expected):
    found = make.outputs()
    adapted = pitvqa_jax.load("adapters", base="pitvqa-run").ask("frame.jpg", make.TEXT)[0]
    assert found["answer"] == adapted.answer == expected["answer"]
    assert adapted.entropy == found["entropy"]
    for name in ("video", "text", "entropy"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)


def test_an_index_is_searched(expected):
    model = vidlpro_jax.load("vidlpro-run")
    (stored,) = search(read_index("index"), model, make.TEXT)
    (fresh,) = model.search("video.mp4", make.TEXT, cache=False)
    assert stored.score == pytest.approx(fresh.score, abs=1e-3)


@pytest.mark.integration
@pytest.mark.parametrize("model", ["vidlpro", "pitvqa"])
def test_a_run_goes_on_from_its_checkpoint(model, expected):
    workdir = Path(f"{model}-run")
    weights, losses = runs.weights(workdir), runs.losses(workdir)
    shutil.rmtree(workdir / "model")
    assert runs.train_here(model, expected["flags"][model]) == 0
    assert runs.weights(workdir) == weights
    assert runs.train_here(model, [*expected["flags"][model], "--config.train.steps=3"]) == 0
    assert runs.losses(workdir)[:-1] == losses and runs.weights(workdir) != weights
