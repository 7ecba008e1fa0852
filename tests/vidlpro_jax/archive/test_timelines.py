"""Archives of videos whose colour is their phase, so that every right answer is known."""

import csv
import dataclasses
import html.parser

import numpy as np
import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.timeline.timeline import OUTPUTS, read_timeline
from surgical_jax.timeline.track import Track
from tests.support.archives import assert_same_timeline, contents, durations, write_archive
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video
from tests.support.screening import colour_screener
from vidlpro_jax.archive.results import read_archive
from vidlpro_jax.archive.timelines import archive_phases


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    """It takes most of the time, and has its own tests."""
    monkeypatch.setitem(OUTPUTS, "timeline.png", lambda timeline: b"")
    monkeypatch.setattr("vidlpro_jax.archive.report.to_png", lambda drawing: b"")


def phases(videos, out, model=None, **options):
    options = {"prompts": COLOURS, "cache": False} | options
    return archive_phases(videos, model or ColourModel(), out, **options)


def test_durations_add_up_across_parts_blackouts_and_broken_cases(tmp_path):
    videos, out = tmp_path / "videos", tmp_path / "out"
    write_colour_video(videos / "cut" / "1.mp4", ("red", 7), ("green", 3))
    write_colour_video(videos / "cut" / "2.mp4", ("green", 4), (None, 6), ("red", 2))
    write_colour_video(videos / "dark" / "1.mp4", (None, 5))
    write_colour_video(videos / "torn" / "1.mp4", ("red", 5))
    (videos / "torn" / "2.mp4").write_text("no video")
    (videos / "empty").mkdir()
    batch = phases(videos, out, cases="folders")
    assert durations(out) == {
        "cut": {"red": 9, "green": 7, "blue": 0, "no signal": 6},
        "dark": {"red": 0, "green": 0, "blue": 0, "no signal": 5},
    }
    empty, torn = (each["reason"] for each in batch.skipped)
    assert "is empty" in empty and "Part 2 of 2" in torn
    page = (out / "report.html").read_text()
    assert "Part 2 of 2" in page and str(tmp_path) not in page
    checks = list(csv.reader((out / "checks.csv").read_text().splitlines()))
    assert checks[1] == ["dark", "recording", "100% of it has no phase: no signal."]


def test_a_timeline_is_read_back_as_it_was_computed(tmp_path):
    first = write_colour_video(tmp_path / "1.mp4", ("red", 7), (None, 3))
    case = Case("op", (first, write_colour_video(tmp_path / "2.mp4", ("blue", 4))))
    phases([case], tmp_path / "out", smooth=3)
    archive = read_archive(tmp_path / "out")
    expected = ColourModel().phases(case, COLOURS, smooth=3, cache=False)
    assert_same_timeline(archive.timeline("op"), expected)
    assert archive.cases == {"op": case} and archive.settings["smooth"] == 3
    assert archive.find([first.rename(tmp_path / "moved.mp4"), case.parts[1]]) == "op"
    assert archive.find(case.parts[1]) is None

    tools = Track(["hook"], expected.edges, np.linspace(0, 1, 14)[:, None])
    with_tools = dataclasses.replace(expected, tracks=expected.tracks | {"instruments": tools})
    with_tools.write(tmp_path / "one")
    assert_same_timeline(read_timeline(tmp_path / "one"), with_tools)
    (tmp_path / "one" / "probabilities.npz").write_text("cut")
    with pytest.raises(UserError, match="probabilities.npz is missing or damaged"):
        read_timeline(tmp_path / "one")


def test_time_outside_the_body_has_a_row_of_its_own(tmp_path):
    video = write_colour_video(tmp_path / "videos/op.mp4", ("red", 8), ("blue", 4), (None, 3))
    phases(video.parent, tmp_path / "out", prompts=["red"], screen=colour_screener())
    expected = ColourModel().phases(video, ["red"], cache=False, screen=colour_screener())
    assert_same_timeline(read_timeline(tmp_path / "out/op"), expected)
    found = durations(tmp_path / "out")["op"]
    assert found == pytest.approx({"red": 8, "outside the body": 4, "no signal": 3}, abs=0.5)
    assert sum(found.values()) == 15
    assert "outside the body" in (tmp_path / "out/report.html").read_text()
    for other in (None, colour_screener(threshold=0.9)):
        with pytest.raises(UserError, match="with other screen"):
            phases(video.parent, tmp_path / "out", prompts=["red"], screen=other)


def test_an_archive_that_grew_equals_one_made_at_once(tmp_path):
    videos, model = write_archive(tmp_path / "videos", 2), ColourModel()
    phases(videos, tmp_path / "grown")
    write_colour_video(videos / "case0.mp4", ("blue", 4))
    assert phases(videos, tmp_path / "grown", model, step=1, window=1).added == ["case0"]
    assert len(model.shapes_seen) == 4
    phases(videos, tmp_path / "whole")
    assert contents(tmp_path / "grown") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": COLOURS[::-1]}, "with other prompts"),
        ({"causal": True}, "with causal false"),
        ({"smooth": 5, "step": 2}, "with step 1.0 and smooth 0.0"),
        ({"model": ColourModel("retrained")}, "by another model"),
        ({"model": ColourModel(crop=True)}, "with other preprocessing"),
        ({"smooth": -1, "overwrite": True}, "Smoothing is -1"),
        ({"prompts": None, "overwrite": True}, "does not know your phases"),
        ({"workers": 2}, "give the model's path"),
    ],
)
def test_other_settings_and_mistakes_leave_an_archive_alone(tmp_path, options, message):
    videos = write_archive(tmp_path / "videos", 1)
    phases(videos, tmp_path / "out")
    before = contents(tmp_path / "out")
    with pytest.raises(UserError, match=message):
        phases(videos, tmp_path / "out", **options)
    assert contents(tmp_path / "out") == before


def test_names_and_labels_stay_text(tmp_path):
    class Reader(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    name, label, tags = "=a&b #1 'x' 100%", '"><script>red', []
    write_colour_video(tmp_path / "videos" / f"{name}.mp4", ("red", 3))
    phases(tmp_path / "videos", tmp_path / "out", prompts=[label, "blue"])
    Reader().feed((tmp_path / "out" / "report.html").read_text())
    assert "script" not in dict(tags)
    assert dict(tags)["a"]["href"] == "./%3Da%26b%20%231%20%27x%27%20100%25/summary.html"
    Reader().feed((tmp_path / "out" / name / "summary.html").read_text())
    assert "script" not in dict(tags)
    assert durations(tmp_path / "out") == {f"'{name}": {label: 3, "blue": 0}}
