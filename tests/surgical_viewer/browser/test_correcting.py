"""Editing a timeline, and keeping the edits."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.support.viewer import SlowColourModel
from tests.support.viewer_tab import MARKUP, drafted_labels, reviewed_labels, stretches

pytestmark = pytest.mark.integration
PREDICTED = ("red", 20), ("green", 50), ("blue", 80)


def test_correcting_by_mouse(serve, visit, tmp_path):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        tab.drag(20 / 80, 20.1 / 80)  # A click with an unsteady hand.
        tab.expect_time(20)
        tab.drag(20 / 80, 40.5 / 80, release=False)
        tab.expect_ribbon(("red", 40), ("green", 50), ("blue", 80))
        tab.press("Escape")
        tab.page.mouse.up()
        tab.expect_ribbon(*PREDICTED)
        expect(tab["#undo"]).to_be_disabled()

        tab.drag(20 / 80, 30.5 / 80)
        tab.expect_time(30)  # The video follows the boundary.
        tab.expect_saved()
        pixel = 80 / tab["#ribbon"].bounding_box()["width"]
        _, _, end = drafted_labels(tmp_path / "labels", "a.mp4")[0]
        assert end == pytest.approx(30.5, abs=pixel)

        tab.drag(65.5 / 80, 65.5 / 80)
        tab.click("Split")
        tab["#phase"].select_option("red")
        tab.expect_ribbon(("red", 30), ("green", 50), ("blue", 65), ("red", 80))
        tab.drag(55 / 80, 55 / 80)
        tab.click("Merge right")
        tab.expect_ribbon(("red", 30), ("green", 50), ("red", 80))
        tab.click("Undo")
        tab.click("Merge left")
        tab.expect_ribbon(("red", 30), ("green", 65), ("red", 80))
        tab.click("Undo")
        tab.click("Redo")
        tab.expect_ribbon(("red", 30), ("green", 65), ("red", 80))
        tab.expect_ribbon(*PREDICTED, lane="#predicted")

        with tab.asked("Discard"):
            tab.click("Discard this case's corrections")
        tab.expect_ribbon(*PREDICTED)
        expect(tab["#saved"]).to_have_text("")
        assert drafted_labels(tmp_path / "labels", "a.mp4") == []


def test_correcting_by_keyboard_but_never_while_typing(serve, visit, tmp_path):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        tab.expect_picture()
        tab.press("ArrowDown", "ArrowRight", "b")
        tab.expect_ribbon(("red", 25), ("green", 50), ("blue", 80))
        tab.press("l", "s", "3")
        tab.expect_ribbon(("red", 25), ("green", 35), ("blue", 80))
        tab.press("l", "l", "Shift+Digit1", "j", "u")
        tab.expect_ribbon(("red", 25), ("green", 35), (None, 55), ("red", 80))
        tab.press("Delete")
        tab.expect_ribbon(("red", 25), ("green", 35), ("red", 80))
        tab.press("Control+z", "Backspace", "Control+z", "Control+Shift+z", "r")
        final = ("red", 25), ("green", 55), ("red", 80)
        tab.expect_ribbon(*final)
        expect(tab.case("a.mp4")).to_contain_text("Reviewed")
        tab.expect_saved()
        assert reviewed_labels(tmp_path / "labels", "a.mp4") == stretches(*final)

        boxes = {"Phases": "#new-phase", "Search": "#search-text", "Model": "#descriptions"}
        for panel, box in boxes.items():
            tab.show(panel)
            tab[box].focus()
            tab.press("Control+End", *"s1ur jlkn+", "Backspace", "ArrowUp", "Control+z")
        tab.expect_ribbon(*final)
        tab.expect_time(45)
        expect(tab["#reviewed"]).to_be_checked()
        tab.show("Keys")
        expect(tab["#key-list"]).to_contain_text("SSplit here")


def test_labelling_from_nothing_with_no_model(serve, visit, tmp_path):
    with serve() as viewer, visit(viewer) as tab:
        tab.expect_ribbon((None, 80))
        expect(tab.page.get_by_role("tab")).to_have_text(["Phases", "Keys"])
        expect(tab["#reviewed"]).to_be_disabled()
        for name in ("opening", MARKUP, "mistake"):
            tab.add_phase(name)
        for button in ("Rename, merge or reorder", "Remove mistake", "Done"):
            tab.click(button)
        expect(tab["#legend .name"]).to_have_text(["opening", MARKUP])
        tab.click("Start opening here")
        tab.go_to(30)
        tab.press("Shift+Digit2")
        tab.expect_ribbon(("opening", 30), (MARKUP, 80))
        expect(tab["#ribbon span"]).to_have_text(["1 opening", f"2 {MARKUP}"])
        tab["#reviewed"].check()
        tab.expect_saved()
        table = reviewed_labels(tmp_path / "labels", "a.mp4")
        assert table == [("opening", 0, 30), (MARKUP, 30, 80)]
        assert "00:00:00.000 --> 00:00:30.000\nopening" in tab.download("chapters (WebVTT)")


def test_corrections_survive_a_new_prediction_a_reload_and_a_restart(serve, visit):
    corrected = ("red", 50), ("blue", 80)
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        tab.go_to(30)
        tab.press("1", "r")
        tab.show("Model")
        tab["#descriptions"].fill("all")
        tab.expect_ribbon(("all", 80), lane="#predicted")
        tab.expect_ribbon(*corrected)
        tab.expect_saved()
        tab.page.reload()
        tab.expect_ribbon(*corrected)
    with serve() as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*corrected)
        expect(tab["#reviewed"]).to_be_checked()


def test_an_edit_during_reading_is_kept_and_the_model_can_fill_the_rest(serve, visit):
    model = SlowColourModel()
    model.videos.hold()
    with serve(vidlpro=model) as viewer, visit(viewer) as tab:
        tab.expect_ribbon((None, 80))
        tab.go_to(60)
        tab.press("Shift+Digit1")
        model.videos.release()
        tab.expect_ribbon(*PREDICTED, lane="#predicted")
        tab.expect_ribbon((None, 60), ("red", 80))
        tab.click("Fill what has no label from the model")
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 60), ("red", 80))


def test_a_new_address_is_followed_even_if_the_page_writes_its_own_just_then(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        tab.page.evaluate(
            """() => {
                const old = location.href;
                location.hash = location.hash.replace("time=0", "time=60");
                history.replaceState(null, "", old);
            }"""
        )
        tab.expect_time(60)


def test_a_second_tab_follows_and_neither_loses_an_edit(serve, visit, tmp_path):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as first:
        first.expect_ribbon(*PREDICTED)
        with visit(viewer, refusals=[409]) as second:
            second.expect_ribbon(*PREDICTED)
            first.press("2")
            second.expect_ribbon(("green", 50), ("blue", 80))

            first.expect_saved()
            with second.saves_held():
                second.press("3")
                first.press("1")
                first.expect_saved()
            expect(second["#alerts"]).to_contain_text("a.mp4 was changed elsewhere first")
            second.expect_ribbon(("red", 50), ("blue", 80))
            second.press("Control+z")
            first.expect_ribbon(("blue", 80))
            expect(second["#alerts"]).to_have_text("")
        assert drafted_labels(tmp_path / "labels", "a.mp4") == [("blue", 0, 80)]


def test_edits_behind_a_slow_save_reach_their_own_case(serve, visit, tmp_path):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        with tab.saves_held():
            tab.press("2", "3")
            expect(tab["#saved"]).to_have_text("Saving…")
            tab.choose("b.mp4")
            tab.expect_ribbon(("blue", 25), ("red", 40))
        tab.expect_ribbon(("blue", 80), lane=tab.case("a.mp4").locator(".ribbon"))
        assert drafted_labels(tmp_path / "labels", "a.mp4") == [("blue", 0, 80)]
        assert drafted_labels(tmp_path / "labels", "b.mp4") == []


def test_a_failed_save_shows_and_is_made_once_the_server_is_back(serve, visit, tmp_path):
    with contextlib.ExitStack() as first_run:
        viewer = first_run.enter_context(serve(vidlpro=SlowColourModel()))
        with visit(viewer, refusals=["net::", 403]) as tab:
            tab.expect_ribbon(*PREDICTED)
            tab.press("2")
            tab.expect_saved()
            first_run.close()
            tab.press("1")
            expect(tab["#saved"]).to_have_text("Not saved")
            expect(tab["#alerts"]).to_contain_text("The corrections to a.mp4 are not saved")
            leaving = "dispatchEvent(new Event('beforeunload', {cancelable: true}))"
            assert not tab.page.evaluate(leaving)

            with serve(port=viewer.port) as again, visit(again):
                tab.expect_saved()
                expect(tab["#alerts"]).to_have_text("")
                assert tab.page.evaluate(leaving)
    assert drafted_labels(tmp_path / "labels", "a.mp4") == [("red", 0, 50), ("blue", 50, 80)]
