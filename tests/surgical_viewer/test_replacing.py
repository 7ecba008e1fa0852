"""Whatever replaces corrections or their video leaves the earlier corrections, and says so."""

import shutil

import pytest

from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from tests.support.colour_model import ColourModel, write_colour_video
from tests.support.viewer import running_viewer

pytestmark = pytest.mark.integration


@pytest.fixture
def viewer(tmp_path):
    video = write_colour_video(tmp_path / "a.mp4", ("red", 20))
    with running_viewer(tmp_path, [video], vidlpro=ColourModel()) as client:
        client.correct("a.mp4", [(0, 7.5, "red")], reviewed=True)
        yield client


def kept(viewer, tmp_path):
    [copy] = tmp_path.glob("labels/replaced/*")
    assert copy.name in " ".join(viewer.get("/api/state")["session"]["labels_notices"])
    return copy.read_text()


def test_a_spreadsheet_saves_an_older_table(viewer, tmp_path):
    opened = (tmp_path / "labels/labels.csv").read_bytes()
    viewer.correct("a.mp4", [(0, 12.5, "red")], reviewed=True)
    assert viewer.get("/api/state")["session"]["labels_notices"] == []
    (tmp_path / "labels/labels.csv").write_bytes(opened)
    viewer.correct("a.mp4", [(0, 3, "red")])
    assert ",0,12.5,red" in kept(viewer, tmp_path)


def test_going_back_to_the_prediction(viewer, tmp_path):
    viewer.correct("a.mp4", None)
    assert ",0,7.5,red" in kept(viewer, tmp_path)


def test_other_footage_takes_the_video_s_place(viewer, tmp_path):
    assert viewer.read("a.mp4")["prediction"]["segments"][0]["label"] == "red"
    shutil.move(write_colour_video(tmp_path / "b.mp4", ("blue", 9)), tmp_path / "a.mp4")
    case = viewer.case("a.mp4")
    assert (case["ribbon"], case["prediction"], case["reviewed"]) == ([], None, False)
    assert viewer.read("a.mp4")["ribbon"] == [[0, 9, "blue"]]
    with pytest.raises(UserError, match="a.mp4 has changed since it was labelled"):
        prepare_clips(tmp_path / "labels", tmp_path / "records")
    viewer.correct("a.mp4", [(0, 9, "blue")], reviewed=True)
    assert ",0,7.5,red" in kept(viewer, tmp_path)
    assert prepare_clips(tmp_path / "labels", tmp_path / "records").extra["labels"] == ["blue"]
