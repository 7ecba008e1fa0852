"""With no flag, results lose no edit, miss no footage, count none twice and carry their doubts."""

import csv
import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
from pitvqa_jax.inference.bulk import folder_frames
from surgical_jax.errors import UserError
from surgical_jax.media.cases import find_cases
from surgical_jax.reports import plots
from surgical_jax.timeline.timeline import OUTPUTS, SYNTHETIC_MODEL
from surgical_jax.timeline.track import Track
from tests.support.archives import durations, write_archive
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video
from tests.support.numbered_videos import write_truncated_video
from tests.support.recordings import join
from vidlpro_jax.archive.timelines import archive_phases
from vidlpro_jax.archive.vectors import embed_case
from vidlpro_jax.commands import main


@pytest.fixture
def videos(tmp_path, monkeypatch):
    monkeypatch.setitem(OUTPUTS, "timeline.png", lambda timeline: b"")
    return write_archive(tmp_path / "videos", 2)


@pytest.fixture
def run(videos):
    def again(model=None, **options):
        out = videos.with_name("out")
        archive_phases(videos, model or ColourModel(), out, prompts=COLOURS, cache=False, **options)
        return out

    return again


def copies(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.bak")}


@pytest.mark.parametrize("change", [{}, {"smooth": 3}])
def test_an_archive_keeps_what_was_edited(run, change, caplog):
    out = run()
    for name in ("case1/timeline.csv", "durations.csv"):
        (out / name).write_text("mine")
    run(overwrite=True, **change)
    assert copies(out) == {"case1/timeline.csv.1.bak": "mine", "durations.csv.1.bak": "mine"}
    assert "timeline.csv.1.bak" in caplog.text and list(durations(out)) == ["case1", "case2"]


def test_one_timeline_keeps_what_was_edited_and_no_table_of_another_run(videos, tmp_path):
    timeline, out = ColourModel().phases(videos / "case1.mp4", COLOURS, cache=False), tmp_path / "o"
    tools = Track(["hook"], timeline.edges, timeline.probabilities[:, :1])
    dataclasses.replace(timeline, tracks={**timeline.tracks, "instruments": tools}).write(out)
    timeline.write(out, overwrite=True)
    assert not copies(out) and not (out / "instruments.csv").exists()
    (out / "timeline.csv").write_text("mine")
    timeline.write(out, overwrite=True)
    assert copies(out) == {"timeline.csv.1.bak": "mine"}


def test_results_go_with_their_video(run, videos, capsys):
    out = run()
    truth = shutil.copy(out / "case1/timeline.csv", videos.with_name("truth.csv"))
    (videos / "case2.mp4").write_text("junk")
    assert not (run() / "case2").exists()
    write_colour_video(videos / "case2.mp4", ("red", 3))
    (videos / "case1.mp4").rename(videos.with_name("case1.mp4"))
    assert main(["score", f"--truth={truth}", f"--predictions={run()}"]) == 2
    assert "The timelines are of case2.mp4" in capsys.readouterr().err


def test_every_file_is_counted_once_or_listed_with_the_reason(run, videos):
    join(videos / "joined.mp4", videos / "case1.mp4", videos / "case2.mp4")
    for name in ("case1 - Copy.mp4", "case3.dav"):
        shutil.copy(videos / "case1.mp4", videos / name)
    (videos / "scan").write_bytes(bytes(128) + b"DICM")
    for name in ("notes.txt", "README", "case1.xml"):
        (videos / name).write_text("No footage.\n" * 100)
    out = run()
    assert list(durations(out)) == ["case1", "case2"]
    rows = csv.DictReader((out / "checks.csv").read_text().splitlines())
    reasons = {row["operation"]: row["reason"] for row in rows if row["kind"] == "skipped"}
    expected = {
        "case3.dav": "suffix",
        "scan": "DICOM",
        "joined": "appended",
        "case1 - Copy": "copy",
    }
    assert reasons.keys() == expected.keys() and str(videos) not in str(reasons)
    for name, word in expected.items():
        assert word in reasons[name] and word in (out / "report.html").read_text()


def test_our_own_output_is_never_taken_for_input(run, videos):
    out = shutil.move(run(), videos / "results")
    for name in ("questions-frames/kept/case1/", "hits/thumbnails/"):
        (videos / name).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (8, 8)).save(videos / name / f"{number:05}.jpg")
    (videos / "scores/predictions").mkdir(parents=True)
    (videos / "scores/predictions/case1.csv").write_text("start,end,label\n0,1,predicted\n")
    for name in ("questions-frames/dropped.csv", "hits/search.html", "scores/results.json"):
        (videos / name).touch()
    assert [case.name for case in find_cases(videos)] == ["case1", "case2"]
    with pytest.raises(UserError, match="no pictures"):
        next(folder_frames(videos, ["Which phase is this?"]))

    def labels(source):
        return {row.text("label") for row in read_labels(source, Footage(videos)).rows}

    (videos / "mine.csv").write_text("video,start,end,label\ncase1.mp4,0,2,mine\n")
    assert labels(videos) == {"mine"} and labels(out) <= set(COLOURS)
    (out / "case2/timeline.csv").write_text("video,start,end,label\ncase2.mp4,0,2,corrected\n")
    assert labels(videos) == {"mine", "corrected"}


def test_notices_are_wherever_the_result_is(run, videos):
    model, cut = ColourModel(), write_truncated_video(videos / "cut.mp4", 100)
    model.synthetic = True
    out = run(model)
    names = (
        "durations.csv",
        "report.html",
        "cut/timeline.csv",
        "cut/timeline.vtt",
        "cut/timeline.json",
    )
    texts = [(out / name).read_text() for name in names]
    for text in (*texts, " ".join(embed_case(cut, model, cache=False)["notices"])):
        assert "cut.mp4 was cut off" in text and SYNTHETIC_MODEL in text


def test_a_cache_under_the_home_folder(videos, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    ColourModel().phases(videos / "case1.mp4", COLOURS, cache="~/c")
    assert list(tmp_path.glob("home/c/vectors")) and not (tmp_path / "~").exists()


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each letter that it draws as a box.
def test_labels_in_any_script_can_be_read():
    counts = np.eye(2, dtype=int)
    drawn = [plots.confusion_matrix(counts, [label, "ผ่าตัด"]) for label in ("胆囊剥离", "クリップ")]
    assert drawn[0] != drawn[1]
