"""The server's side of a guided review."""

import shutil

import pytest

from surgical_viewer.session import read_timelines
from tests.support.colour_model import write_colour_video
from tests.support.viewer import eventually, running_viewer
from vidlpro_jax.archive.timelines import archive_phases

pytestmark = pytest.mark.integration


def review(viewer, name="a.mp4"):
    return viewer.get(f"{viewer.url(name)}/review")


def answer(viewer, *pairs, content=None):
    add = [{"time": time, "label": label} for time, label in pairs]
    body = {"content": content or review(viewer)["content"], "add": add, "remove": []}
    return viewer.request("PATCH", f"{viewer.url('a.mp4')}/review", body)


def phases(found):
    return [each["label"] for each in found["outcome"]["segments"]]


def test_answers_follow_their_footage_and_no_other(tmp_path, colour_videos):
    video = shutil.copy(colour_videos / "a.mp4", tmp_path / "a.mp4")
    with running_viewer(tmp_path, [video]) as viewer:
        viewer.put("/api/phases", {"phases": ["one", "two"]})
        for _ in range(2):  # As when the reply was lost.
            before = answer(viewer, (5, "one"), (30, "two")).json()
        assert len(before["answers"]) == 2
        for bad in ((500, "one"), ("5", "one"), (5, " "), (5, 1)):
            assert answer(viewer, (7, "one"), bad).status == 400
        moved = shutil.copy(video, tmp_path / "moved.mp4")
        write_colour_video(video, ("blue", 40))
        assert review(viewer)["answers"] == []
        assert answer(viewer, (9, "one"), content=before["content"]).status == 409
    with running_viewer(tmp_path, [moved]) as viewer:
        assert review(viewer, "moved.mp4") == before
        [stored] = tmp_path.glob("labels/answers/*.json")
        stored.write_text('{"format_version": 2, "answers": [3]}')
        assert viewer.case("moved.mp4")["answered"] == 0
        refusal = viewer.request("GET", f"{viewer.url('moved.mp4')}/review")
        assert "is damaged" in refusal.json()["error"]


def test_phases_may_be_merged_or_unknown_to_the_model(tmp_path, phase_model, operations):
    with running_viewer(tmp_path, [operations / "a.mp4"], vidlpro=phase_model) as viewer:
        assert "once the model has read" in review(viewer)["obstacle"]
        viewer.read("a.mp4")
        answer(viewer, (10, "red"), (30, "green"))
        viewer.post("/api/phases/rename", {"old": "green", "new": "red", "merge": True})
        merged = review(viewer)
        assert [each["label"] for each in merged["answers"]] == ["red", "red"]
        assert (phases(merged), merged["outcome"]["without_pictures"]) == (["red", "blue"], "")
        viewer.delete("/api/phases/merge")
        assert phases(review(viewer)) == ["red", "green", "blue"]

        added = answer(viewer, (55, "blue"), (63, "closing")).json()
        assert phases(added) == ["red", "green", "blue", "closing"]
        assert "closing" in added["outcome"]["without_pictures"]


def test_a_timeline_that_came_without_its_vectors_is_read(tmp_path, phase_model, operations):
    archive_phases(operations, phase_model, tmp_path / "out", cache=False)
    options = {"vidlpro": phase_model, "timelines": read_timelines(tmp_path / "out")}
    with running_viewer(tmp_path, [operations / "a.mp4"], **options) as viewer:
        viewer.settled("a.mp4")
        assert "once the model has read" in review(viewer)["obstacle"]
        assert eventually(lambda: review(viewer)["outcome"])["without_pictures"] == ""
