"""Correct, fit, and have less to correct: a tiny tower, and videos whose colour is the phase."""

import itertools

import psutil
import pytest

import vidlpro_jax
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import read_json, write_text
from tests.support import towers
from tests.support.colour_model import ColourModel
from tests.support.labelled_operations import frames_of, in_order
from tests.support.numbered_videos import write_video
from tests.support.viewer import eventually, running_viewer

pytestmark = pytest.mark.integration
LENGTHS = {
    "split": (20, 30, 15),
    "upload": (30, 20, 20),
    "draft": (15, 40, 25),
    "new": (24, 36, 18),
}
NAMES = ("opening", "=middle", "closing")


def truth(case):
    edges = itertools.pairwise(itertools.accumulate(LENGTHS[case], initial=0))
    return [[*pair, name] for pair, name in zip(edges, NAMES, strict=True)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Of the cases in videos/, one has two parts. upload.mp4 lies outside it."""
    folder = tmp_path_factory.mktemp("fitting")
    towers.dinov2().save_pretrained(folder / "tower")
    frames = {n: list(frames_of(in_order(*LENGTHS[n]), seed)) for seed, n in enumerate(LENGTHS)}
    files = {f"videos/{name}/1": frames[name] for name in ("draft", "new")}
    files |= {"videos/split/1": frames["split"][:33], "videos/split/2": frames["split"][33:]}
    for name, its_frames in (files | {"upload": frames["upload"]}).items():
        write_video(folder / f"{name}.mp4", its_frames, fps=1)
    return folder


@pytest.fixture
def start(folder, tmp_path):
    options = {"cases": "folders", "labels": tmp_path / "labels", "backbone": folder / "tower"}
    return lambda **more: running_viewer(tmp_path, [folder / "videos"], **options | more)


def finished(viewer):
    eventually(lambda: viewer.get("/api/state")["fit"]["state"] != "running")
    return viewer.get("/api/state")["fit"]


def test_a_fit_learns_from_the_reviewed_cases_and_updates_the_others(start, folder, tmp_path):
    with start(vidlpro=ColourModel()) as viewer:
        write_text(tmp_path / "labels/model/report.html", "Of the fit before")
        viewer.upload(folder / "upload.mp4")
        viewer.correct("split", truth("split"), reviewed=True)
        viewer.correct("draft", [(0, 80, "unchecked")])
        assert "You have 1 reviewed case" in viewer.request("POST", "/api/fit").json()["error"]
        viewer.correct("upload.mp4", truth("upload"), reviewed=True)
        assert [label for *_, label in viewer.read("new")["ribbon"]] == ["red", "green", "blue"]

        for old, new in (("opening", "x"), ("closing", "opening"), ("x", "closing")):
            viewer.post("/api/phases/rename", {"old": old, "new": new})
        assert viewer.post("/api/fit")["state"] == "running"
        # The model learns the swapped names, and must follow only the swap back.
        for old, new in (("opening", "x"), ("closing", "opening"), ("x", "closing")):
            viewer.post("/api/phases/rename", {"old": old, "new": new})
        fit = finished(viewer)
        assert (fit["state"], fit["problem"]) == ("done", "")
        assert viewer.settled("new")["ribbon"] == truth("new")
        assert viewer.settled("draft")["ribbon"] == [[0, 80, "unchecked"]]
        assert viewer.get("/api/state")["session"]["sources"] == ["descriptions", "fitted"]

    kept, result = tmp_path / "labels" / "model", fit["result"]
    assert (tmp_path / "labels/replaced/model/report.html").read_text() == "Of the fit before"
    results = read_json(kept / "results.json")
    assert result["operations"] == list(hashed_names(["split", "upload"]))
    assert results["count"] == 65 + 70
    assert result["accuracy"] == results["video_accuracy"] > result["control"]["accuracy"]
    keys = "majority", "elapsed_share", "elapsed_time", "order_only"
    controls = (results["baselines"][key] for key in keys)
    assert result["control"]["accuracy"] == max(each["video_accuracy"] for each in controls)
    assert not any(b"surgical-viewer-" in path.read_bytes() for path in kept.iterdir())

    with start() as viewer:
        assert viewer.get("/api/state")["fit"]["result"] == result
        assert viewer.settled("new")["ribbon"] == truth("new")  # From the cache, unasked.
        viewer.case("new")
        viewer.put("/api/settings", {"causal": True})
        causal = viewer.settled("new")["prediction"]
    expected = vidlpro_jax.load(kept).phases(
        folder / "videos/new/1.mp4", causal=True, cache=tmp_path / "cache"
    )
    assert (causal["look_ahead"], causal["calibrated"]) == (0, True)
    assert causal["confidence"] == pytest.approx(expected.probabilities.max(axis=1), abs=1e-3)


def test_a_fit_that_is_cancelled_or_fails_leaves_no_model_and_no_process(start, tmp_path):
    def workers():
        return [c for c in psutil.Process().children() if "fitting.worker" in " ".join(c.cmdline())]

    with start() as viewer:
        for name in ("draft", "new"):
            viewer.correct(name, [(0, 70, "only")], reviewed=True)
        viewer.post("/api/fit")
        viewer.post("/api/fit")
        assert len(workers()) == 1
        assert (viewer.delete("/api/fit")["state"], workers()) == ("cancelled", [])
        viewer.post("/api/fit")
        fit = finished(viewer)
        assert (fit["state"], fit["result"]) == ("failed", None) and "1 phase" in fit["problem"]
        viewer.post("/api/fit")
    assert workers() == [] and not (tmp_path / "labels" / "model").exists()
