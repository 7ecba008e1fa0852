"""Reading in the background, with a model that stops wherever the test holds it."""

import csv
import shutil

import pytest

from surgical_jax.media.spans import Segment
from surgical_jax.timeline.timeline import webvtt_chapters
from surgical_viewer.reading import readings
from surgical_viewer.reading.readings import MAX_PIECES, coarse
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video
from tests.support.viewer import SlowColourModel, eventually, running_viewer

pytestmark = pytest.mark.integration
A = [[0, 20, "red"], [20, 40, "green"]]
B = [[0, 12, "blue"], [12, 15, None], [15, 30, "red"]]


@pytest.fixture
def model():
    return SlowColourModel()


@pytest.fixture
def viewer(tmp_path, colour_videos, model):
    with running_viewer(tmp_path, [colour_videos], vidlpro=model) as client:
        yield client


def states(viewer):
    return [row["state"] for row in viewer.get("/api/state")["cases"]]


def test_the_ribbon_fills_as_the_case_is_read(viewer, model, colour_videos):
    assert states(viewer) == ["unread"] * 3
    model.videos.hold(after=26)
    viewer.post(f"{viewer.url('a.mp4')}/read")
    model.videos.wait_until_blocked()
    case = viewer.case("a.mp4")
    assert (case["state"], case["progress"]) == ("reading", 26 / 40)
    assert case["prediction"]["partial"] and case["ribbon"] == [[0, 20, "red"], [20, 24, "green"]]
    assert viewer.request("GET", f"{viewer.url('a.mp4')}/timeline.csv").status == 400

    model.videos.release()
    case = viewer.settled("a.mp4")
    expected = ColourModel().phases(colour_videos / "a.mp4", COLOURS, cache=False)
    assert case["ribbon"] == A and not case["prediction"]["partial"]
    assert case["prediction"]["confidence"] == pytest.approx(
        expected.probabilities.max(1), abs=1e-3
    )
    for name, text in (("csv", expected.to_csv()), ("vtt", webvtt_chapters(expected.segments))):
        assert viewer.request("GET", f"{viewer.url('a.mp4')}/timeline.{name}").body.decode() == text


def test_the_case_on_the_screen_goes_first_and_the_other_loses_no_work(viewer, model):
    model.videos.hold(after=10)
    viewer.post("/api/read")
    model.videos.wait_until_blocked()
    viewer.post(f"{viewer.url('b.mp4')}/read")
    model.videos.wait_until_blocked(2)
    assert states(viewer) == ["queued", "reading", "queued"]
    model.videos.hold(after=27 + 1)  # All of b, and the one clip of a that was under way.
    assert viewer.settled("b.mp4")["ribbon"] == B
    model.videos.wait_until_blocked()
    assert states(viewer) == ["reading", "read", "queued"]
    model.videos.release()
    viewer.settled("c.mp4")
    assert viewer.case("a.mp4")["ribbon"] == A and model.videos.passed == 40 + 27 + 20


def test_opening_many_cases_leaves_few_paused_and_reads_them_all(tmp_path, model):
    videos = [write_colour_video(tmp_path / f"{n}.mp4", ("red", 3 + n)) for n in range(7)]
    with running_viewer(tmp_path, videos, vidlpro=model) as viewer:
        model.videos.hold()
        for count, video in enumerate(videos, 1):
            viewer.post(f"{viewer.url(video.name)}/read")
            model.videos.wait_until_blocked(count)
        model.videos.release()
        ribbons = [viewer.settled(video.name)["ribbon"] for video in videos]
    assert ribbons == [[[0, 3 + n, "red"]] for n in range(7)]
    assert model.videos.passed == sum(range(3, 10)) + 3  # The first three began again.


def test_a_cancelled_reading_stops_and_can_be_started_again(tmp_path, colour_videos, model):
    with running_viewer(tmp_path, [colour_videos], vidlpro=model) as viewer:
        model.videos.hold(after=10)
        assert viewer.post("/api/read") == {"waiting": 3}
        model.videos.wait_until_blocked()
        assert viewer.delete(f"{viewer.url('c.mp4')}/read")["state"] == "unread"
        assert viewer.delete("/api/read") == {"waiting": 0}
        model.videos.release()
        assert states(viewer) == ["unread"] * 3
        assert viewer.read("a.mp4")["ribbon"] == A
    assert model.videos.passed == 11 + 40


def test_what_the_cache_holds_appears_unasked(tmp_path, colour_videos, model):
    ColourModel().phases(colour_videos / "b.mp4", COLOURS, cache=tmp_path / "cache")
    with running_viewer(tmp_path, [colour_videos], vidlpro=model) as viewer:
        assert viewer.settled("b.mp4")["ribbon"] == B
        assert eventually(lambda: viewer.row("c.mp4")["seconds"]) == 20
        assert states(viewer) == ["unread", "read", "unread"]
    assert model.videos.passed == 0


def test_new_descriptions_redraw_every_case_without_reading_it_again(viewer, model):
    viewer.read("b.mp4")
    viewer.read("a.mp4")
    session = viewer.put("/api/settings", {"descriptions": "=1+1: red\n<b>: green\n<b>: blue"})
    assert session["phases"] == ["=1+1", "<b>"]
    assert viewer.settled("a.mp4")["ribbon"] == [[0, 20, "=1+1"], [20, 40, "<b>"]]
    assert viewer.settled("b.mp4")["ribbon"][0] == [0, 12, "<b>"]
    assert model.videos.passed == 40 + 27
    table = viewer.request("GET", f"{viewer.url('a.mp4')}/timeline.csv").body.decode()
    assert [row["label"] for row in csv.DictReader(table.splitlines())] == ["'=1+1", "<b>"]
    for bad in (
        {"descriptions": ""},
        {"descriptions": "a" * 600},
        {"smooth": 121},
        {"source": "x"},
    ):
        assert viewer.request("PUT", "/api/settings", bad).status == 400
    assert viewer.get("/api/state")["session"]["settings"] == session["settings"]


def test_descriptions_that_change_during_a_reading_hold_for_its_result(viewer, model):
    model.videos.hold(after=10)
    viewer.post(f"{viewer.url('a.mp4')}/read")
    model.videos.wait_until_blocked()
    viewer.put("/api/settings", {"descriptions": "one: red\ntwo: green"})
    assert viewer.case("a.mp4")["ribbon"] == [[0, 8, "one"]]
    model.videos.release()
    assert viewer.settled("a.mp4")["ribbon"] == [[0, 20, "one"], [20, 40, "two"]]
    assert model.videos.passed == 40


def test_a_change_to_other_vectors_starts_the_reading_again(viewer, model, monkeypatch):
    monkeypatch.setattr(readings, "_looks_alike", lambda *arguments: False)
    model.videos.hold(after=10)
    viewer.post(f"{viewer.url('a.mp4')}/read")
    model.videos.wait_until_blocked()
    viewer.put("/api/settings", {"descriptions": "one: red\ntwo: green"})
    model.videos.wait_until_blocked(2)
    model.videos.release()
    assert viewer.settled("a.mp4")["ribbon"] == [[0, 20, "one"], [20, 40, "two"]]


def test_a_timeline_that_left_the_memory_comes_back(viewer, model, monkeypatch, tmp_path):
    monkeypatch.setattr(readings, "_KEPT_TIMELINES", 1)
    first = viewer.read("a.mp4")["prediction"]
    viewer.read("b.mp4")
    assert viewer.case("a.mp4")["prediction"] == first and model.videos.passed == 40 + 27
    shutil.rmtree(tmp_path / "cache")
    assert viewer.case("b.mp4")["prediction"] is None
    assert viewer.read("b.mp4")["ribbon"] == B


def test_a_broken_file_costs_only_its_own_case(tmp_path, colour_videos, model):
    (broken := tmp_path / "broken.mp4").write_bytes(b"not a video")
    with running_viewer(tmp_path, [broken, colour_videos / "a.mp4"], vidlpro=model) as viewer:
        viewer.post("/api/read")
        assert viewer.settled("a.mp4")["ribbon"] == A
        assert "damaged or not a video" in viewer.settled("broken.mp4", "failed")["problem"]
        shutil.copy(colour_videos / "b.mp4", broken)
        assert viewer.read("broken.mp4")["ribbon"] == B


def test_a_poll_gives_only_the_cases_that_changed(viewer):
    eventually(lambda: viewer.row("c.mp4")["version"] and viewer.row("c.mp4")["seconds"])
    token = viewer.get("/api/state")["token"]
    assert viewer.get(f"/api/state?since={token}")["cases"] == []
    viewer.correct("b.mp4", [(0, 5, "red")])
    state = viewer.get(f"/api/state?since={token}")
    assert not state["whole"] and [row["ribbon"] for row in state["cases"]] == [[[0, 5, "red"]]]
    assert viewer.get("/api/state?since=another-9")["whole"]


def test_a_long_ribbon_is_drawn_in_few_pieces():
    pieces = [
        Segment(n, n + 1, "rare" if n % 50 == 0 else f"phase {n // 1000}") for n in range(4000)
    ]
    few = coarse([piece for piece in pieces if not 2000 <= piece[0] < 3000])
    assert len(few) <= MAX_PIECES
    seconds = sum(end - start for start, end, label in few if label == "phase 1")
    assert 800 <= seconds <= 1000 and not any(2000 <= start < 3000 for start, _, _ in few)
