"""Naming the phases: a change holds for every case and for the model, and loses nothing."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.viewer import SlowColourModel
from tests.support.viewer_tab import MARKUP, drafted_labels, reviewed_labels

pytestmark = pytest.mark.integration
PREDICTED = ("red", 20), ("green", 50), ("blue", 80)
EDIT = "Rename, merge or reorder"


def rename(tab, old, new):
    tab.page.get_by_label(f"Name of {old}", exact=True).fill(new)
    tab.press("Enter", "Escape")


def test_a_misspelt_phase_is_renamed_in_every_case_and_in_the_model(serve, visit, tmp_path):
    labels = tmp_path / "labels"
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        viewer.correct("b.mp4", [(0, 25, "green"), (25, 40, "red")], reviewed=True)
        tab.expect_ribbon(*PREDICTED)
        tab.go_to(60)
        tab.press("Shift+Digit1", "Home", "3")
        tab.click(EDIT)
        rename(tab, "red", MARKUP)
        tab.expect_ribbon(("blue", 20), ("green", 50), ("blue", 60), (MARKUP, 80))
        tab.expect_ribbon((MARKUP, 20), *PREDICTED[1:], lane="#predicted")
        assert reviewed_labels(labels, "b.mp4") == [("green", 0, 25), (MARKUP, 25, 40)]
        assert drafted_labels(labels, "a.mp4")[-1] == (MARKUP, 60, 80)

        tab.click("Undo")  # It was red then.
        tab.expect_ribbon((MARKUP, 20), ("green", 50), ("blue", 60), (MARKUP, 80))
        tab.click("Undo")
        expect(tab["#saved"]).to_have_text("")
        tab.click("Move blue up")
        tab.expect_phases(MARKUP, "blue", "green")
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_phases(MARKUP, "blue", "green")
        tab.expect_ribbon((MARKUP, 20), *PREDICTED[1:], lane=tab.case("a.mp4").locator(".ribbon"))
        rows = csv.DictReader(tab.download("table (CSV)").splitlines())
        assert [row["label"] for row in rows] == [MARKUP, "green", "blue"]


def test_a_merge_asks_first_and_can_be_undone(serve, visit, tmp_path):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer, refusals=[409]) as tab:
        viewer.correct("b.mp4", [(0, 25, "green"), (25, 40, "red")], reviewed=True)
        tab.expect_ribbon(*PREDICTED)
        tab.click(EDIT)
        with tab.asked("Merge “green” into it", agree=False):
            rename(tab, "green", "RED")
        expect(tab.page.get_by_label("Name of green")).to_have_value("green")
        assert len(reviewed_labels(tmp_path / "labels", "b.mp4")) == 2

        with tab.asked("Merge “green” into it"):
            rename(tab, "green", "red")
        tab.expect_ribbon(("red", 50), ("blue", 80))
        assert reviewed_labels(tmp_path / "labels", "b.mp4") == [("red", 0, 40)]
        [kept] = tmp_path.glob("labels/replaced/*")
        assert ",0,25,green" in kept.read_text()
        expect(tab["#alerts"]).to_contain_text(kept.name)
        tab.click("Dismiss")
        expect(tab["#alerts"]).to_have_text("")

        tab.click("Undo the merge of “green” into “red”")
        tab.expect_ribbon(*PREDICTED)
        tab.expect_phases("red", "green", "blue")
        assert reviewed_labels(tmp_path / "labels", "b.mp4") == [("green", 0, 25), ("red", 25, 40)]


def test_a_phase_in_use_is_not_removed_and_none_is_added_twice(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer, refusals=[400]) as tab:
        for name in ("Cliping", "spare"):
            tab.add_phase(name)
        tab["#new-phase"].fill("cliping")
        tab.press("Enter")
        expect(tab["#phase-problem"]).to_have_text("“cliping” is there already, as “Cliping”.")
        viewer.correct("b.mp4", [(0, 40, "cliping")])
        tab.click(EDIT)
        for name, refusal in {"Cliping": "is used in b.mp4", "red": "The model predicts"}.items():
            tab.click(f"Remove {name}")
            expect(tab["#phase-problem"]).to_contain_text(refusal)
        tab.click("Remove spare")
        tab.expect_phases("red", "green", "blue", "Cliping")


def test_a_table_s_phases_are_numbered_by_time_and_each_has_keys(serve, visit, videos, tmp_path):
    names = list("zyxwvutsrqpo")
    rows = [f"{videos}/b.mp4,{3 * n},{3 * n + 3},{name}" for n, name in enumerate(names)]
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/labels.csv").write_text("\n".join(["video,start,end,label", *rows[::-1]]))
    with serve() as viewer, visit(viewer) as tab:
        tab.expect_phases(*names)
        tab.expect_ribbon((None, 80))
        tab.type_at_once(("1", "Digit1"), ("2", "Digit2"))
        tab.expect_ribbon(("o", 80))
        tab.go_to(30)
        tab.type_at_once(("!", "Digit1"), (")", "Digit0"), shiftKey=True)
        tab.expect_ribbon(("o", 30), ("q", 80))
        tab.press("1")
        tab.expect_ribbon(("o", 30), ("z", 80))
        tab.expect_saved()
        assert viewer.get("/api/state")["session"]["phases"] == names
