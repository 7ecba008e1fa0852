"""player.js in headless Chromium. What the browser draws is compared with `Recording.frame_at`."""

import base64
import random
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from surgical_jax.media.cases import Case
from surgical_jax.media.decoding import layout
from surgical_jax.media.images import read_image, resize
from surgical_jax.media.video import Recording
from surgical_viewer.playback import playable
from tests.support.numbered_videos import number_of
from tests.support.playable_cases import CONVERTED, NATIVE, without_borders
from tests.support.player_page import CHROMIUM, player_app, player_page, served

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH"),
]
UPRIGHT = {"turned.mp4": lambda a: np.rot90(a, -1), "mirrored.mp4": lambda a: a.swapaxes(0, 1)}


@pytest.fixture(scope="module")
def browser_page(cases):
    with served(player_app(cases)) as port, player_page(port) as page:
        yield page


@pytest.fixture
def page(browser_page):
    faults = []
    browser_page.on("pageerror", lambda error: faults.append(error))
    yield browser_page
    browser_page.unroute_all(behavior="ignoreErrors")
    run(browser_page, "player.close(); player.speed = 1; errors.length = 0")
    assert not faults


def run(page, script):
    """The limit only keeps a fault from hanging the tests."""
    limit = "new Promise((_, fail) => setTimeout(() => fail(new Error('It hangs.')), 60_000))"
    return page.evaluate(f"Promise.race([(async () => {{ {script} }})(), {limit}])")


def open_case(page, cases, name):
    assert cases[name]
    assert run(page, f"return player.open({name!r})"), run(page, "return errors")


def shown_number(page, case):
    """The number on the screen, after checking that the server finds that frame at `frameTime`."""
    time, picture = run(page, "return [await player.settledFrameTime(), screenshot()]")
    drawn, expected = read_image(base64.b64decode(picture)), Recording(case).frame_at(1000 * time)
    upright = UPRIGHT.get(case.name, np.asarray)
    if not case.parts[1:]:
        assert np.abs(resize(drawn, *expected.shape[1::-1]).astype(int) - expected).mean() < 12
        assert drawn.shape == pytest.approx(expected.shape, abs=1)
    else:
        drawn = without_borders(drawn)
    assert number_of(upright(drawn)) == number_of(upright(expected)), time
    return number_of(upright(drawn))


@pytest.mark.parametrize("name", [*NATIVE, *CONVERTED, "parts", "hevc.mp4"])
def test_a_question_is_about_the_frame_on_the_screen(page, cases, name):
    open_case(page, cases, name)
    case, rng = cases[name], random.Random(name)
    recording, upright = Recording(case), UPRIGHT.get(name, np.asarray)
    duration = recording.info.duration_ms / 1000
    assert run(page, "return player.duration") == duration
    if name != "hevc.mp4":  # Some builds of Chromium play it as it is.
        assert run(page, "return player.converted") == (name not in NATIVE)
    assert shown_number(page, case) == number_of(upright(recording.frame_at(0)))
    for time in [min(4.096, duration / 2), rng.uniform(0, duration), duration - 0.01, 0.28]:
        assert run(page, f"player.seek({time}); return player.time") == time
        [expected] = recording.frames([1000 * time], hold=True)
        assert shown_number(page, case) == number_of(upright(expected))
    run(page, "player.play(); await until(() => player.time > 0.45)")
    shown_number(page, case)
    assert run(page, "return errors") == []


@pytest.mark.parametrize("name", ["plain.mp4", "ntsc.mov", "mpeg2.mpg", "parts"])
def test_steps_pass_over_no_frame(page, cases, name):
    open_case(page, cases, name)
    run(page, "player.seek(1.97)")
    first, numbers = shown_number(page, cases[name]), []
    for frames in (1, 1, 1, -1, -1, -1):
        run(page, f"await player.step({frames})")
        numbers.append(shown_number(page, cases[name]) - first)
    assert numbers == [1, 2, 3, 2, 1, 0]
    run(page, "player.step(1); player.step(1); await player.step(1)")
    assert shown_number(page, cases[name]) == first + 3


@pytest.mark.parametrize("name", ["plain.mp4", "parts", "frames", "one.png"])
def test_it_plays_through_stops_at_the_end_and_starts_again(page, cases, name):
    run(page, "player.speed = 8")
    open_case(page, cases, name)
    run(page, "player.play(); await until(() => !player.playing)")
    state = run(page, "return [player.time / player.duration, video.paused, video.playbackRate]")
    assert state == [1, True, 8]
    recording = Recording(cases[name])
    last = number_of(recording.frame_at(recording.info.duration_ms - 1))
    assert shown_number(page, cases[name]) == last
    assert run(page, "player.play(); return [player.time, player.playing]") == [0, True]


def test_converted_sound_is_decoded_and_its_segments_leave_no_gap(page, cases):
    open_case(page, cases, "parts")
    run(page, "player.speed = 2; player.play(); await until(() => video.buffered.end(0) > 6.9)")
    assert run(page, "return [video.buffered.length, video.buffered.start(0)]") == [1, 0]
    assert run(page, "return player.hasSound && video.webkitAudioDecodedByteCount > 0")


def test_a_browser_without_h264_gets_vp9(page, cases):
    run(
        page,
        """window.supported = MediaSource.isTypeSupported;
        MediaSource.isTypeSupported = (type) => !type.includes("avc1") && supported(type);
        video.canPlayType = () => "";""",
    )
    with page.expect_request("**/segments/2?codecs=vp9"):
        open_case(page, cases, "plain.mp4")
        run(page, "player.seek(5.01)")
    assert shown_number(page, cases["plain.mp4"]) == 125
    open_case(page, cases, "frames")
    run(page, "MediaSource.isTypeSupported = supported; delete video.canPlayType")
    run(page, "player.speed = 8; player.play(); await until(() => !player.playing)")
    assert run(page, "return [video.buffered.length, video.buffered.end(0), errors]") == [1, 8, []]


def test_a_file_that_fails_midway_plays_on_converted(page, cases):
    open_case(page, cases, "damaged.mp4")
    assert not run(page, "return player.converted")
    run(page, "player.speed = 4; player.play(); await until(() => !player.playing)")
    assert run(page, "return [player.converted, player.time, errors]") == [True, 7, []]
    # The last intact frame stays on the screen, and a question is about that one.
    run(page, "player.seek(4.2)")
    assert 96 <= shown_number(page, cases["damaged.mp4"]) < 100


def test_a_file_whose_sound_alone_plays_is_converted(page, cases):
    run(page, "video.canPlayType = () => 'probably'")
    open_case(page, cases, "hevc.mp4")
    run(page, "delete video.canPlayType; player.seek(1)")
    assert shown_number(page, cases["hevc.mp4"]) == 25


@pytest.mark.parametrize(
    ("first", "held"), [("plain.mp4", "plan"), ("plain.mp4", "file"), ("mpeg2.mpg", "segments/*")]
)
def test_a_second_case_cancels_the_first(page, cases, first, held):
    page.route(f"**/media/{first}/{held}", lambda route: None)
    with page.expect_request(f"**/media/{first}/{held}"):
        run(page, f"window.first = player.open({first!r}); window.asked = null; player.play()")
    run(page, "asked = player.settledFrameTime()")
    with page.expect_event("requestfailed", lambda request: first in request.url):
        open_case(page, cases, "one.png")
    assert run(page, "return [await first, await asked, errors]") == [False, None, []]
    assert shown_number(page, cases["one.png"]) == 77


def test_a_seek_abandons_the_segment_that_is_on_its_way(page, cases):
    open_case(page, cases, "long.ts")
    page.route("**/segments/100?*", lambda route: None)
    with page.expect_request("**/segments/100?*"):
        run(page, "player.seek(205)")
    assert run(page, "return [player.waiting, player.frameTime]") == [True, None]
    with page.expect_event("requestfailed", lambda request: "/100?" in request.url):
        run(page, "for (const time of [10, 590, 20, 400.2]) player.seek(time)")
    assert shown_number(page, cases["long.ts"]) == 800


def test_the_browser_holds_only_the_video_near_the_playhead(page, cases):
    assert cases["long.ts"]
    assert run(page, "return player.open('long.ts', { time: 500 })")
    assert shown_number(page, cases["long.ts"]) == 1000
    run(page, "player.seek(100); player.speed = 16; player.play()")
    run(page, "await until(() => player.time > 150); player.pause()")
    held = run(page, "return [video.buffered.length, video.buffered.start(0), player.time]")
    assert held[0] == 1 and held[2] - 45 < held[1] < held[2]


def test_a_stream_plays_while_it_is_still_being_surveyed(page, cases, tmp_path, monkeypatch):
    cases["new"] = Case("new", (Path(shutil.copy(cases["long.ts"].path, tmp_path)),))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(layout, "_KEEP_SURVEY_FROM_BYTES", 0)
    monkeypatch.setattr(playable, "_OPENING_PACKETS", 40)
    may_survey, survey = threading.Event(), layout.survey
    monkeypatch.setattr(layout, "survey", lambda *file: may_survey.wait() and survey(*file))
    try:
        open_case(page, cases, "new")
        run(page, "player.speed = 8; player.play(); await until(() => player.frameTime > 3)")
        state = run(page, "player.pause(); player.seek(300); return [player.duration, player.time]")
        assert state == [0, 300]
    finally:
        may_survey.set()
    assert shown_number(page, cases["new"]) == 600
    assert run(page, "return [player.duration, video.duration, errors]") == [600, 600, []]


def test_failures_are_told_and_can_be_retried(page, cases, tmp_path):
    (tmp_path / "notes.mp4").write_text("These are notes. " * 100)
    cases["notes"] = Case("notes", (tmp_path / "notes.mp4",))
    assert run(page, "return [await player.open('notes'), player.waiting]") == [False, False]
    assert "notes.mp4 is damaged or not a video" in run(page, "return errors.pop()")

    page.route("**/segments/1?*", lambda route: route.abort())
    open_case(page, cases, "mpeg2.mpg")
    run(page, "player.speed = 4; player.play(); await until(() => !player.playing)")
    assert run(page, "return errors") == ["The viewer does not answer. Is it still running?"]
    page.unroute_all()
    run(page, "player.seek(3)")
    assert shown_number(page, cases["mpeg2.mpg"]) == 75
