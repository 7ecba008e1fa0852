"""What other commands have computed: stored timelines, and stretches outside the body."""

import contextlib
import shutil

import pytest

from surgical_jax.timeline.timeline import OUTPUTS
from surgical_viewer.session import default_labels, read_timelines
from tests.support.archives import contents, durations
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video
from tests.support.screening import colour_screener, write_spliced
from tests.support.viewer import SlowColourModel, eventually, running_viewer
from vidlpro_jax.archive.timelines import archive_phases

pytestmark = pytest.mark.integration
A = [[0, 20, "red"], [20, 40, "green"]]


@pytest.fixture
def stored(tmp_path, colour_videos, monkeypatch):
    monkeypatch.setitem(OUTPUTS, "timeline.png", lambda timeline: b"")
    shutil.copytree(colour_videos, tmp_path / "videos")
    archive_phases(
        tmp_path / "videos", ColourModel(), tmp_path / "out", prompts=COLOURS, cache=False
    )
    return read_timelines(tmp_path / "out")


def test_stored_timelines_need_no_model_and_belong_to_the_content(tmp_path, stored):
    videos = tmp_path / "videos"
    (videos / "a.mp4").rename(videos / "moved.mp4")
    write_colour_video(videos / "b.mp4", ("green", 9))
    with running_viewer(tmp_path, [videos], timelines=stored) as viewer:
        assert eventually(lambda: viewer.row("moved.mp4")["ribbon"]) == A
        assert viewer.case("moved.mp4")["prediction"]["edges"] == list(range(41))
        assert (viewer.row("b.mp4")["seconds"], viewer.row("b.mp4")["ribbon"]) == (9, [])
        assert viewer.get("/api/state")["session"]["phases"] == list(COLOURS)


@pytest.mark.parametrize(("weights", "clips"), [("colours", 0), ("others", 40)])
def test_only_another_model_reads_a_stored_case_again(tmp_path, stored, weights, clips):
    model = SlowColourModel(weights)
    with running_viewer(tmp_path, [tmp_path / "videos"], vidlpro=model, timelines=stored) as viewer:
        assert eventually(lambda: viewer.row("a.mp4")["ribbon"]) == A
        assert viewer.case("a.mp4")["prediction"]["stale"] == bool(clips)
        assert not viewer.read("a.mp4")["prediction"]["stale"]
    assert model.videos.passed == clips


@pytest.mark.parametrize("model", [None, ColourModel()], ids=["no model", "a model"])
def test_stretches_outside_the_body_are_marked_and_get_no_phase(tmp_path, model):
    video, options = write_spliced(tmp_path / "a.mp4", 50, range(15, 30)), {"vidlpro": model}
    with running_viewer(tmp_path, [video], screener=colour_screener(), **options) as viewer:
        assert viewer.case("a.mp4")["outside"] is None
        case = viewer.read("a.mp4")
    assert case["outside"] == [{"start": 3, "end": 6}]
    assert case["ribbon"] == ([[0, 3, "red"], [3, 6, None], [6, 10, "red"]] if model else [])
    with running_viewer(tmp_path, [video], screener=colour_screener(), **options) as viewer:
        assert viewer.settled("a.mp4")["outside"] == case["outside"]


def test_the_archive_follows_each_save(tmp_path, stored):
    out = stored.folder

    def seconds():
        with contextlib.suppress(FileNotFoundError):  # It is being replaced.
            return durations(out)["a"]

    labels = default_labels([], stored)
    with running_viewer(tmp_path, [tmp_path / "videos"], timelines=stored, labels=labels) as viewer:
        viewer.correct("a.mp4", [(0, 5, "red"), (5, 40, "green")])
        eventually(lambda: seconds() == {"red": 5, "green": 35, "blue": 0})
        viewer.correct("a.mp4", [(0, 9, "red"), (9, 40, "green")], reviewed=True)
    assert seconds() == {"red": 9, "green": 31, "blue": 0}
    again = {"timelines": read_timelines(out), "labels": labels}
    with running_viewer(tmp_path, [tmp_path / "videos"], **again) as viewer:
        assert eventually(lambda: viewer.case("a.mp4")["prediction"])["edges"] == list(range(41))
        viewer.correct("a.mp4", None)
    assert seconds() == {"red": 20, "green": 20, "blue": 0} and not list(out.glob("*.bak"))


def test_a_second_raters_corrections_leave_the_archive_alone(tmp_path, stored):
    before = contents(stored.folder)
    with running_viewer(tmp_path, [tmp_path / "videos"], timelines=stored) as viewer:
        assert viewer.correct("a.mp4", [(0, 40, "red")]).status == 200
    assert contents(stored.folder) == before
