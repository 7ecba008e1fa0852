"""Steps, instruments and events, edited beside the phases."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

import vidlpro_jax
from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from vidlpro_jax.archive.results import read_archive
from vidlpro_jax.archive.timelines import archive_phases, follow_corrections
from vidlpro_jax.export.phases import write_onnx
from vidlpro_jax.phases.fitting.fit import fit

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def stepped(tmp_path_factory, operations, tower):
    """A model in which each colour holds one step."""
    folder = tmp_path_factory.mktemp("stepped")
    rows = [x.split(",") for x in (operations / "phases.csv").read_text("utf-8-sig").split()[1:]]
    lines = [f"{operations / video},{a},{b},{x},{x} step\n" for video, a, b, x, _ in rows]
    (folder / "labels.csv").write_text("video,start,end,phase,step\n" + "".join(lines))
    tools = operations / "instruments.csv"
    prepare_clips(folder / "labels.csv", folder / "records", instruments=tools)
    fit(folder / "records", folder / "model", tower, cache=False)
    with pytest.raises(UserError, match="also has the track step"):
        write_onnx(folder, folder / "model")
    return vidlpro_jax.load(folder / "model")


def test_each_track_is_edited_saved_counted_and_learnt(serve, visit, stepped, operations, tmp_path):
    video, out = operations / "a.mp4", tmp_path / "timelines"
    archive_phases([video], stepped, out, cache=tmp_path / "cache")
    with serve([video], vidlpro=stepped, labels=out / "labels") as viewer, visit(viewer) as tab:
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 65))
        tab["#track"].select_option("step")
        tab.expect_ribbon(("red step", 20), ("green step", 50), ("blue step", 65))
        tab.add_phase("rinse")
        tab.press("l")
        tab.expect_time(10)
        tab.click("Start rinse here")
        steps = ("red step", 10), ("rinse", 20), ("green step", 50), ("blue step", 65)
        tab.expect_ribbon(*steps)
        with tab.asked("Name a track", text="Event: bleeding"):
            tab["#track"].select_option(label="A new track…")
        tab.expect_phases("bleeding", "none")
        tab.click("Start bleeding here")
        tab.press("l")
        tab.expect_time(20)
        tab.click("Start none here")
        tab["#track"].select_option("instruments: probe")
        tab.press("2", "Control+z", "Control+y")
        tab["#track"].select_option("")
        tab.press("r")
        tab.expect_saved()
        tab.page.reload()
        tab.expect_ribbon(*steps, lane=tab["#tracks .lane"].first)
        expect(tab["#reviewed"]).to_be_checked()
        assert "10.0,20.0,rinse,step,corrected" in tab.download("further tracks (CSV)")
        tab["#track"].select_option("step")
        # A page that knows only the phases must not take the other tracks away.
        assert len(viewer.correct("a.mp4", [(0, 65, "red")], True).json()["tracks"]) == 3

    follow_corrections(out)
    with (out / "durations.csv").open(encoding="utf-8-sig") as file:
        found = {
            (x["track"], x["label"]): (x["seconds"], x["source"]) for x in csv.DictReader(file)
        }
    assert found["step", "rinse"] == found["events", "bleeding"] == ("10.0", "reviewed")
    probe = read_archive(out).timeline("a").tracks["instruments"].at(np.array([11, 21]))
    assert probe.tolist() == [[1], [0]]
    prepare_clips(out / "labels", tmp_path / "records", fps=1)
    [sequence] = read_labelled_records(tmp_path / "records").sequences
    assert sequence.tracks["events"][[5, 15, 25], 0].tolist() == [-1, 1, 0]
    assert sequence.instruments[[11, 21], 0].tolist() == [1, 0]
    assert (sequence.tracks["step"].sum(axis=0) == [10, 10, 30, 15]).all()
