"""A key or a click changes what it was aimed at, and what it changes can be brought back."""

import pytest
from playwright.sync_api import expect

from tests.support.colour_model import write_colour_video
from tests.support.viewer import SlowColourModel
from tests.support.viewer_tab import drafted_labels

pytestmark = pytest.mark.integration
PREDICTED = ("red", 20), ("green", 50), ("blue", 80)


@pytest.fixture
def viewer(serve):
    with serve(vidlpro=SlowColourModel(), prompts=["red", "green", "blue", *"def"]) as viewer:
        yield viewer


@pytest.fixture
def tab(viewer, visit):
    with visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        yield tab


def test_undo_takes_back_its_own_tab_s_edit_and_never_another_s(tab, viewer, visit):
    def move_boundary(mover, time, *ends):
        mover.go_to(time)
        mover.press("b")
        expect_both(*ends)

    def expect_both(*ends):
        for each in (tab, other):
            each.expect_ribbon(*zip(("red", "green", "blue"), (*ends, 80), strict=True))
            each.expect_saved()

    with visit(viewer) as other:
        other.expect_ribbon(*PREDICTED)
        move_boundary(tab, 25, 25, 50)
        move_boundary(other, 60, 25, 60)
        tab.press("Control+z")
        expect_both(20, 60)
        tab.press("Control+y")
        expect_both(25, 60)

        move_boundary(other, 30, 30, 60)
        tab.press("Control+z")
        expect(tab["#phase-note"]).to_contain_text("has since been changed elsewhere")
        expect_both(30, 60)


def test_a_drag_past_the_edge_stops_there(tab):
    tab.go_to(20)
    tab.press(*"++++")  # It shows 18.75 s to 23.75 s.
    box = tab["#ribbon"].bounding_box()
    for grab in (0.25, 0.5):  # A boundary, and then the playhead.
        tab.point_at(grab)
        tab.page.mouse.down()
        for step in (4, 8, 12):
            tab.page.mouse.move(box["x"] + box["width"] + step, box["y"] + 5)
        tab.page.mouse.up()
        tab.expect_time(23)
    tab.press("w")
    tab.expect_ribbon(("red", 23), ("green", 50), ("blue", 80))


def test_arrows_in_the_phase_menu_change_one_stretch(tab):
    tab["#phase"].focus()
    tab.press(*["ArrowDown"] * 3)
    tab.expect_ribbon(("d", 20), ("green", 50), ("blue", 80))


def test_other_keyboards(tab):
    tab.press("+")
    expect(tab["#zoom-out"]).to_be_enabled()
    tab.type_at_once(("-", "Digit6"))  # French.
    expect(tab["#zoom-out"]).to_be_disabled()
    tab.expect_ribbon(*PREDICTED)
    for keys, label in (
        ([("'", "Digit4")], "d"),
        ([("à", "Digit0"), ("-", "Digit6")], "f"),
        ([("\N{CYRILLIC SMALL LETTER GHE}", "KeyU")], None),
    ):
        tab.type_at_once(*keys)
        tab.expect_ribbon((label, 20), *PREDICTED[1:])


def test_discarding_asks_first_and_can_be_undone_after_a_reload(tab, tmp_path):
    corrected = ("green", 50), ("blue", 80)
    tab.press("2", "r")
    with tab.asked("Discard the corrections to a.mp4?", agree=False):
        tab.click("Discard this case's corrections")
    tab.expect_ribbon(*corrected)
    with tab.asked("Discard the corrections to a.mp4?"):
        tab.click("Discard this case's corrections")
    expect(tab["#saved"]).to_have_text("")
    assert drafted_labels(tmp_path / "labels", "a.mp4") == []
    tab.page.reload()
    tab.click("Undo")
    tab.expect_ribbon(*corrected)
    expect(tab.case("a.mp4")).to_contain_text("Reviewed")


def test_reviewing_a_fragment_asks_first(serve, visit, tmp_path):
    video = write_colour_video(tmp_path / "long.mp4", ("red", 200))
    model = SlowColourModel()
    model.videos.hold(after=10)
    with serve([video], vidlpro=model) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(("red", 8), (None, 200))
        with tab.asked("96% of this case has no label. The model has not read it", agree=False):
            tab.press("r")
        with tab.asked("96% of this case has no label", agree=False):
            tab["#reviewed"].click()
        expect(tab["#reviewed"]).not_to_be_checked()
        assert not viewer.row("long.mp4")["corrected"]

        tab.press("2")  # The corrections now hold the fragment, however far the model gets.
        model.videos.release()
        tab.expect_ribbon(("red", 200), lane="#predicted")
        with tab.asked("96% of this case has no label"):
            tab.press("r")
        expect(tab.case("long.mp4")).to_contain_text("Reviewed")
