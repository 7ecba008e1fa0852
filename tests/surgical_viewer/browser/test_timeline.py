"""The timeline's scale, and the player's controls."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.colour_model import colour_frame
from tests.support.numbered_videos import write_video
from tests.support.screening import colour_screener, write_spliced
from tests.support.viewer import SlowColourModel

pytestmark = pytest.mark.integration
PREDICTED = ("red", 20), ("green", 50), ("blue", 80)
PHASE_COLOURS = [(0x00, 0x72, 0xB2), (0xE6, 0x9F, 0x00), (0x00, 0x9E, 0x73)]
INK = (0x1B, 0x21, 0x29)
FILLED_SHARES = """canvas => Array.from({length: canvas.width}, (_, x) => {
    const {data} = canvas.getContext("2d").getImageData(x, 0, 1, canvas.height);
    return data.filter((level, at) => at % 4 === 3 && level > 127).length / canvas.height;
})"""


def columns_in(row, colour):
    return np.flatnonzero(np.abs(row - colour).max(axis=1) <= 2)


def check_scale(tab, start, span, playhead):
    """Reads the pixels on the screen, where the timeline shows `span` seconds from `start`."""
    tab.page.mouse.move(0, 0)  # The time under the mouse would be drawn on the ruler.
    top_row = tab.pixels("#ribbon")[0]
    per_second = len(top_row) / span
    edges = np.clip((np.array([0, 20, 50, 80]) - start) * per_second, 0, len(top_row))
    for colour, left, right in zip(PHASE_COLOURS, edges, edges[1:], strict=False):
        columns = columns_in(top_row, colour)
        if left == right:
            assert not len(columns)
            continue
        # A line, one pixel wide, marks the start of each bar but the first.
        assert columns[0] - (left > 0) == pytest.approx(left, abs=1)
        assert columns[-1] + 1 == pytest.approx(right, abs=1)
    line = columns_in(tab.pixels("#ruler")[1], INK)
    assert line.mean() + 0.5 == pytest.approx((playhead - start) * per_second, abs=1)

    origin, ticks = tab["#ribbon"].bounding_box()["x"], tab["#ruler span"].all()
    assert len(ticks) > 3
    for tick in ticks:
        minutes, seconds = map(int, tick.inner_text().split(":"))
        expected = (60 * minutes + seconds - start) * per_second
        assert tick.bounding_box()["x"] - origin == pytest.approx(expected, abs=1)


def test_the_ribbon_lines_up_with_the_time_to_a_pixel_at_any_zoom(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        tab.expect_picture()
        tab.go_to(48)
        check_scale(tab, 0, 80, playhead=48)
        tab.press("+", "+")  # The playhead keeps its place, six tenths of the way along.
        check_scale(tab, 36, 20, playhead=48)
        tab.press("Shift+ArrowRight")
        check_scale(tab, 41, 20, playhead=48)
        tab.page.set_viewport_size({"width": 1111, "height": 700})
        check_scale(tab, 41, 20, playhead=48)

        tab.drag(0.7, 0.7)
        pixel = 20 / tab["#ribbon"].bounding_box()["width"]
        shown = tab["#video"].evaluate("video => video.currentTime")
        assert shown == pytest.approx(41 + 0.7 * 20, abs=pixel)

        tab.go_to(18)  # The view follows the playhead.
        check_scale(tab, 8, 20, playhead=18)
        tab.drag(0.2, 1, lane="#overview")
        tab.wait_for(tab.bars, ["blue, 00:50 to 01:20"])
        tab.press("w")
        tab.expect_ribbon(*PREDICTED)
        tab.point_at(35 / 80)
        tab.page.mouse.wheel(0, -500)
        tab.wait_for(tab.bars, ["green, 00:20 to 00:50"])


def test_thumbnails_show_their_own_time(serve, visit):
    with serve() as viewer, visit(viewer) as tab:
        tab.expect_ribbon((None, 80))
        expect(tab["#outside"]).to_be_hidden()  # It has not been screened.
        expect(tab["#thumbnails img"].first).to_be_visible()
        expect(tab["#thumbnails img:not(.loaded)"]).to_have_count(0)
        strip = tab.pixels("#thumbnails")[20]
        seconds = np.array([5, 13, 28, 44, 60, 77])
        assert strip[seconds * len(strip) // 80].argmax(axis=1).tolist() == [0, 0, 1, 1, 2, 2]


def test_stretches_outside_the_body_are_marked(serve, visit, tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 50, outside=range(15, 30))
    options = {"vidlpro": SlowColourModel(), "screener": colour_screener()}
    with serve([video], **options) as viewer, visit(viewer) as tab:
        tab.wait_for(lambda: tab.bars("#outside"), ["Outside the body, 00:03 to 00:06"])
        row = tab.pixels("#outside")[5]
        marked = columns_in(row, INK)[1:]  # The first is the playhead.
        assert marked[[0, -1]] == pytest.approx(np.array([0.3, 0.6]) * len(row), abs=1.5)
        tab.go_to(4)
        expect(tab["#phase-note"]).to_have_text("Outside the body.")


def test_a_key_goes_to_each_doubtful_moment(serve, visit, tmp_path):
    red, green = colour_frame("red"), colour_frame("green")
    between = red // 2 + green // 2
    frames = [red] * 20 + [between] * 3 + [green] * 30 + [between] * 3 + [red] * 24
    video = write_video(tmp_path / "doubtful.mp4", frames, fps=1)
    with serve([video], vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        doubts = ["Doubtful, 00:20 to 00:23", "Doubtful, 00:53 to 00:56"]
        tab.wait_for(lambda: tab.bars("#doubts"), doubts)
        heights = np.array(tab["#confidence canvas"].evaluate(FILLED_SHARES))
        sure, unsure = (heights[int(len(heights) * second / 80)] for second in (10, 22.8))
        assert sure > 0.9 > 0.75 > unsure > 0.4

        for key, expected in (("n", "00:2[0-2]"), ("n", "00:5[3-5]"), ("Shift+n", "00:2[0-2]")):
            tab.press(key)
            expect(tab["#clock"]).to_have_text(re.compile(expected))
        tab.press("Shift+n")
        expect(tab["#phase-note"]).to_have_text("There is no doubtful moment before this point.")


def test_play_stops_at_the_end_and_the_usual_keys_work(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*PREDICTED)
        tab.expect_picture()
        tab.click("Forward 10 s")
        tab.press("l", "ArrowRight", "j", "ArrowLeft", "ArrowLeft")
        tab.expect_time(5)
        tab.page.get_by_title("Go to blue").click()
        tab.expect_time(50)
        tab["#speed"].select_option("8×")
        tab.press(">", "m")
        expect(tab["#video"]).to_have_js_property("playbackRate", 16)
        expect(tab["#video"]).to_have_js_property("muted", True)
        tab.press("Space")  # It plays, though a button was clicked last.
        tab.expect_time(80)
        expect(tab["#play"]).to_have_text("Play")
        expect(tab["#video"]).to_have_js_property("paused", True)
        tab.press("Home")
        tab.expect_time(0)
