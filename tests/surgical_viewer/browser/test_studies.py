"""The labels folder, from the page to `vidlpro prepare`."""

import csv
import shutil

import pytest
from playwright.sync_api import expect

from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.prepare.clips import prepare_clips
from tests.support.colour_model import write_colour_video
from tests.support.viewer import SlowColourModel
from tests.support.viewer_command import started

pytestmark = pytest.mark.integration


def prepared(labels):
    """Each operation's phases."""
    assert not prepare_clips(labels, labels.parent / "records", overwrite=True).skipped
    found = read_labelled_records(labels.parent / "records")
    return {s.operation: {found.labels[n] for n in s.phases} for s in found.sequences}


def test_the_command_needs_only_a_folder_of_videos(visit, videos, tmp_path):
    with started(tmp_path, videos) as viewer, visit(viewer) as tab:
        tab.expect_ribbon((None, 80))
        tab.add_phase("opening")
        tab.press("1", "r")
        tab.expect_saved()
        [table] = tmp_path.glob(f"data/surgical-jax/labels/{videos.name}-*/labels.csv")
        expect(tab["#labels-folder"]).to_have_text(f"Corrections are saved in {table.parent}")


def test_a_study_of_namesakes_can_be_copied_and_moved(serve, visit, tmp_path):
    study, colours = tmp_path / "study", {"pA": "red", "pB": "blue"}
    for patient, colour in colours.items():
        (study / "videos" / patient).mkdir(parents=True)
        write_colour_video(study / "videos" / patient / "video001.mp4", (colour, 6))

    def opened(place):
        return serve([place / "videos"], labels=place / "labels", vidlpro=SlowColourModel())

    with opened(study) as viewer, visit(viewer) as tab:
        for patient, colour in colours.items():
            tab.choose(f"{patient}_video001")
            tab.expect_ribbon((colour, 6))
            tab.press("r")
            tab.expect_saved()
            with tab.page.expect_download() as download:
                tab.page.get_by_role("link", name="table (CSV)").click()
            assert download.value.suggested_filename == f"{patient}_video001-timeline.csv"
            download.value.save_as(study / "labels" / download.value.suggested_filename)

    copy, moved = shutil.copytree(study, tmp_path / "copy"), study.rename(tmp_path / "moved")
    assert prepared(moved / "labels") == {"pA_video001": {"red"}, "pB_video001": {"blue"}}
    with opened(copy) as viewer, visit(viewer) as tab:
        expect(tab["#case-count"]).to_have_text("2 of 2 reviewed")


def test_a_spreadsheet_s_columns_stay(serve, visit, tmp_path):
    table = tmp_path / "labels/labels.csv"

    def added():
        tab.expect_saved()
        rows = csv.DictReader(table.read_text().splitlines())
        return [(row["label"], row["notes"], row["Surgeon"]) for row in rows]

    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 80))
        tab.press("r")
        tab.expect_saved()
        cells = ("notes,Surgeon", ",X", '"smoke, then blood",X', "ask Y,X")
        lines = zip(table.read_text().splitlines(), cells, strict=True)
        table.with_suffix(".new").write_text("".join(f"{a},{b}\n" for a, b in lines))
        table.with_suffix(".new").replace(table)

        tab.go_to(10)
        tab.press("b", "r")
        tab.expect_saved()
        tab.press("r")
        before = [("red", "", "X"), ("green", "smoke, then blood", "X"), ("blue", "ask Y", "X")]
        assert added() == before
        tab.press("3")
        assert added() == [("red", "", "X"), ("blue", "smoke, then blood; ask Y", "X")]
        tab.press("Control+z")
        assert added() == before
