"""Corrections take the model's place. Case 1 is 6 s red, 10 s green and 2 s blue."""

import base64
import csv
import dataclasses
import re
import shutil

import numpy as np
import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.cases import as_case
from surgical_jax.media.images import decode_jpeg
from surgical_jax.media.spans import Segment
from surgical_jax.timeline.timeline import OUTPUTS, read_timeline
from surgical_jax.timeline.track import Track
from surgical_viewer.catalogue import ListedCase
from tests.support.archives import assert_same_timeline, contents, durations, write_archive
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video
from tests.support.screening import colour_screener
from vidlpro_jax.archive.results import read_archive
from vidlpro_jax.archive.timelines import archive_phases, follow_corrections
from vidlpro_jax.labels.corrections import Corrections
from vidlpro_jax.labels.folder import LabelFolder

SPANS = [(0, 4.5, "red"), (4.5, 15, "green"), (16, 18, "closure")]
CORRECTED = {"red": 4.5, "green": 10.5, "blue": 0, "closure": 2, "unlabelled": 1}
PREDICTED = {"red": 6, "green": 10, "blue": 2}


@pytest.fixture
def videos(tmp_path, monkeypatch):
    monkeypatch.setitem(OUTPUTS, "timeline.png", lambda timeline: b"\x89PNG")
    monkeypatch.setattr("vidlpro_jax.archive.report._spread_plot", lambda *_: b"")
    return write_archive(tmp_path / "videos", 2)


@pytest.fixture
def run(videos):
    def again(model=None, **options):
        options = {"prompts": COLOURS, "cache": False} | options
        archive_phases(videos, model or ColourModel(), out := videos.with_name("out"), **options)
        return out

    return again


def correct(folder, video, spans=SPANS, reviewed=False):
    labels, listed = LabelFolder(folder), ListedCase(video.name, as_case(video))
    made = Corrections(tuple(Segment(*each) for each in spans), reviewed)
    labels.save(listed, labels.corrections(listed).revision, made)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def sources(out):
    return {row["operation"]: row["source"] for row in rows(out / "durations.csv")}


def pictured(page):
    found = re.findall(r"data:image/jpeg;base64,([^\"]+)", page.read_text())
    return [COLOURS[decode_jpeg(base64.b64decode(x)).mean((0, 1)).argmax()] for x in found]


@pytest.mark.parametrize("source", ["corrected", "reviewed"])
def test_corrections_count_and_outlast_another_model(run, videos, source):
    out = run()
    assert pictured(out / "case1/summary.html") == ["red", "green", "blue"]
    correct(out / "labels", videos / "case1.mp4", reviewed=source == "reviewed")
    labels = contents(out / "labels")
    follow_corrections(out)
    assert durations(out)["case1"] == CORRECTED
    run(ColourModel("retrained"), overwrite=True)
    assert durations(out) == {"case1": CORRECTED, "case2": {"red": 7, "green": 10, "blue": 4}}
    assert sources(out) == {"case1": source, "case2": "model"}
    assert f"1 {source}" in (out / "report.html").read_text()
    assert "closure" in (out / "case1/summary.html").read_text()
    assert contents(out / "labels") == labels and not list(out.rglob("*.bak"))
    timeline = read_archive(out).timeline("case1")
    assert [x[:3] for x in timeline.segments if x.label] == SPANS
    assert timeline.settings["source"] == source
    timeline.write(out / "copy")
    assert read_timeline(out / "copy").segments == timeline.segments


def test_corrections_stay_with_their_footage(run, videos, caplog):
    out = run()
    correct(out / "labels", videos / "case1.mp4", reviewed=True)
    (videos / "case1.mp4").rename(videos / "renamed.mp4")
    write_colour_video(videos / "case1.mp4", ("blue", 18))
    assert sources(run()) == {"case1": "model", "case2": "model", "renamed": "reviewed"}
    assert "case1.mp4 were made on other footage" in caplog.text
    assert pictured(out / "case1/summary.html") == ["blue"]

    # The results are still those of the earlier footage, which the page must not mix with this.
    correct(out / "labels", videos / "case2.mp4")
    write_colour_video(videos / "case2.mp4", ("blue", 21))
    follow_corrections(out)
    assert sources(out)["case2"] == "corrected" and not pictured(out / "case2/summary.html")
    correct(out / "labels", videos / "case2.mp4")
    follow_corrections(out)
    assert sources(out)["case2"] == "model"
    (videos / "case2.mp4").write_text("junk")
    assert not (run() / "case2").exists()


def test_a_table_elsewhere_is_only_read_and_never_forgotten(run, videos, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    with pytest.raises(UserError, match="mine is no folder of corrections"):
        run(labels=mine)
    (mine / "labels.csv").write_text(
        "video,start,end,label\ncase1.mp4,0,3,Red\ncase1.mp4,3,,blue\n"
    )
    for options in ({"labels": mine}, {}, {"smooth": 3, "overwrite": True}):
        out = run(**options)
        assert durations(out)["case1"] == {"Red": 3, "green": 0, "blue": 15}
    assert [path.name for path in mine.iterdir()] == ["labels.csv"]
    before = contents(out)
    (mine / "labels.csv").write_text("video,start,end,label\ncase1.mp4,soon,3,red\n")
    with pytest.raises(UserError, match="line 2"):
        run(overwrite=True)
    shutil.rmtree(mine)
    with pytest.raises(UserError, match="no folder of corrections"):
        run()
    assert contents(out) == before
    assert durations(run(labels=out / "labels", overwrite=True))["case1"] == PREDICTED


def test_renamed_phases_have_one_name_in_every_case(run, videos):
    out = run()
    correct(out / "labels", videos / "case1.mp4", [(0, 18, "green")])
    LabelFolder(out / "labels").rename("green", "red", COLOURS, merge=True)
    follow_corrections(out)
    assert durations(out) == {"case1": {"red": 18, "blue": 0}, "case2": {"red": 17, "blue": 4}}


def test_no_picture_is_from_outside_the_body(run, videos):
    video = write_colour_video(videos / "op.mp4", ("red", 4), ("blue", 12), ("red", 4))
    out = run(prompts=["red"], screen=colour_screener())
    correct(out / "labels", video, [(0, 20, "red")])
    follow_corrections(out)
    assert pictured(out / "op/summary.html") == ["red"]
    assert [x[:3] for x in read_archive(out).timeline("op").segments] == [(0, 20, "red")]


def test_instruments_stay_and_intervals_go(run, videos):
    out = run()
    for name in ("case1", "case2"):
        found = read_timeline(out / name)
        hook = Track(["hook"], found.edges, np.isin(found.edges[:-1, None], [2, 3, 4, 9]) * 0.9)
        intervals = {"red": [5, 8], "green": [7, 12], "blue": [0, 5]}
        found = found.with_phases(found.main, intervals=intervals)
        found = dataclasses.replace(found, tracks={**found.tracks, "instruments": hook})
        found.write(out / name, overwrite=True)
    correct(out / "labels", videos / "case1.mp4")
    follow_corrections(out)
    ends = [(row["low"], row["high"]) for row in rows(out / "durations.csv")]
    assert ends == [("", "")] * 5 + [("5", "8"), ("7", "12"), ("0", "5")]
    assert [list(row.values()) for row in rows(out / "instrument_use.csv")] == [
        [name, "hook", *span]
        for name in ("case1", "case2")
        for span in (("2.0", "5.0"), ("9.0", "10.0"))
    ]
    totals = rows(out / "instrument_totals.csv")
    assert [(row["seconds"], row["stretches"]) for row in totals] == [("4.0", "2")] * 2
    assert_same_timeline(read_archive(out).timeline("case2"), found)
    merged = found.renamed({"red": "first", "green": "rest", "blue": "rest"})
    assert merged.intervals == {"first": [5, 8]}
