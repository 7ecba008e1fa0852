"""The commands on a real network, where the other tests use a stand-in."""

import json

import numpy as np
import pytest

from benchmarks.usage import usage
from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.synthetic import write_operation
from surgical_jax.tables.reader import read_table
from tests.support.colour_model import COLOURS, colour_frame, write_colour_video
from tests.support.numbered_videos import write_video
from tests.support.untrained_vidlpro import TINY, untrained
from vidlpro_jax.commands import main

FULL_SIZE = {"data.image_size": 224, "model.fusion_layers": 3, "model.embedding_size": 256}
FULL_SIZE |= {"model.random.width": 768, "model.random.heads": 12, "model.random.patch_size": 16}
FULL_SIZE |= {"model.random.vision_layers": 12, "model.random.text_layers": 12}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("model"), TINY, crop=True)


@pytest.fixture
def run(capsys):
    def command(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return command


@pytest.fixture
def records(tmp_path):
    write_colour_video(tmp_path / "a.mp4", ("red", 50), ("blue", 45))
    (tmp_path / "labels.csv").write_text("video,start,label\na.mp4,0,red\na.mp4,50,blue")
    prepare_clips(tmp_path / "labels.csv", tmp_path / "records")
    return tmp_path / "records"


def peak_memory(*words):
    return usage("vidlpro", *words).peak_bytes


def test_a_four_frame_model_evaluates_on_1_and_45(model, records, tmp_path, run):
    words = "--model", model, "--data", records, "--out", tmp_path / "out"
    results = run("evaluate", *words, "--frames", "1,45")
    assert {n: scores["count"] for n, scores in results["by_frames"].items()} == {"1": 2, "45": 2}
    assert results["weights"] == json.loads((model / "config.json").read_text())["fingerprint"]


def test_phases_and_search_cover_the_video(model, tmp_path, run):
    video = write_colour_video(tmp_path / "a.mp4", ("red", 20), (None, 3))
    words = video, "--model", model, "--out"
    timeline = run("phases", *words, tmp_path / "out", "--prompts", "cholec80", "--no_cache")
    assert timeline["segments"][-1] == {"start": 20, "end": 23, "label": None, "confidence": None}
    assert (timeline["window"], timeline["step"], timeline["look_ahead"]) == (45, 5, 24)
    assert len(list((tmp_path / "out").glob("timeline.*"))) == 4
    run("index", *words, tmp_path / "library")
    [moment] = run("search", tmp_path / "library", "red")
    assert moment["time"] < 20


def test_real_signal_loss_and_a_failed_export(model, real_data, tmp_path, run, capsys):
    clips = real_data / "cholec80-clips"
    words = "--model", str(model), "--prompts", "cholec80", "--no_cache", "--out", str(tmp_path)
    assert main(["phases", str(clips / "no-stream.mp4"), *words]) == 2
    assert "no-stream.mp4 has no video stream" in capsys.readouterr().err
    segments = run("phases", clips / "signal-loss.mp4", *words)["segments"]
    assert [(each["start"], each["end"]) for each in segments if not each["label"]] == [(28, 32)]


@pytest.mark.full
def test_memory_does_not_grow_with_the_length_of_a_video(model, tmp_path):
    words = "--model", model, "--prompts", "cholec80", "--no_cache", "--overwrite", "--out"
    peaks = []
    for minutes in (18, 180):
        frames = (
            np.tile(colour_frame(COLOURS[s // 300 % 3]), (5, 5, 1)) for s in range(60 * minutes)
        )
        video = write_video(tmp_path / f"{minutes}.mp4", frames, fps=1)
        peaks.append(peak_memory("phases", video, *words, tmp_path / "out"))
    print(peaks)
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.full
def test_the_full_size_model_evaluates_45_frames_within_8_gb(records, tmp_path):
    (tmp_path / "model").mkdir()
    words = "--model", untrained(tmp_path / "model", FULL_SIZE), "--data", records
    peak = peak_memory("evaluate", *words, "--out", tmp_path / "out", "--frames", "1,45")
    print(peak)
    assert peak < 8e9


@pytest.mark.full
def test_the_demo_model_finds_each_phase_of_an_unseen_operation(tmp_path, run):
    run("train", "--config=vidlpro:demo", "--workdir", tmp_path / "demo")
    video = write_operation(tmp_path / "unseen", seed=7)
    run("index", video, "--model", tmp_path / "demo", "--out", tmp_path / "library")
    for row in read_table(video.parent / "phases.csv", ["start", "end", "label"]):
        [best] = run(
            "search", tmp_path / "library", f"this is the {row.text('label')} phase", "--top", 1
        )
        assert row.number("start") <= best["time"] < row.number("end")
