"""Live sources, on a clock that moves only when a test or a pause moves it."""

import types

import numpy as np
import pytest

from surgical_jax.errors import UserError
from surgical_jax.media import live
from surgical_jax.media.live import LiveVideo
from surgical_jax.media.video import Recording
from tests.support.camera import camera
from tests.support.numbered_videos import number_of, numbered_frame, write_video

FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    def sleep(seconds):
        clock.now += seconds
        clock.meanwhile()

    clock = types.SimpleNamespace(now=1.0, sleep=sleep, time=live.time.time, meanwhile=bool)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(live, "time", clock)
    return clock


def numbers(frames):
    return [None if frame is None else number_of(frame) for frame in frames]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("step", [0.1, 0.7, 3])
def test_a_finished_file_gives_the_frames_of_a_recording(tmp_path, name, step):
    path = write_video(tmp_path / name, 40)
    video = LiveVideo(str(path), step)
    expected = Recording(path).frames(np.arange(0, 8000, round(1000 * step)))
    assert numbers(video) == numbers(expected)
    assert video.seconds == pytest.approx(8)


@pytest.mark.parametrize(("name", "muxer"), [("a.ts", {}), ("a.mkv", {}), ("a.mp4", FRAGMENTS)])
def test_a_growing_file_is_followed_through_a_pause_to_its_end(tmp_path, clock, name, muxer):
    whole = write_video(tmp_path / name, 200, options={"g": "10"}, muxer=muxer).read_bytes()
    (tmp_path / name).write_bytes(whole[:1000])

    def grow():  # It takes longer in all than the wait.
        (tmp_path / name).write_bytes(whole[: 1000 + int(clock.now // 9) * len(whole) // 5])

    clock.meanwhile = grow
    assert numbers(LiveVideo(str(tmp_path / name), 1, wait=10)) == list(range(0, 200, 5))


def test_an_unfinished_mp4_is_refused_with_what_to_record_instead(tmp_path):
    path = write_video(tmp_path / "a.mp4", 200)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="Record to MPEG-TS"):
        list(LiveVideo(str(path), 1))


def test_frames_are_dropped_until_a_slow_reader_has_caught_up(tmp_path, clock):
    video, found = LiveVideo(str(write_video(tmp_path / "a.mp4", 40)), 1), []
    for frame in video:
        found += numbers([frame])
        clock.now += {None: 0, 10: 3.2}.get(found[-1], 0.9)
    assert (found, video.dropped) == ([0, 5, 10, None, None, 25, 30, 35], 2)


def test_a_picture_that_froze_counts_as_lost(tmp_path):
    path = write_video(tmp_path / "a.mkv", 4, times_ms=[0, 1000, 6000, 7000])
    assert numbers(LiveVideo(str(path), 1)) == [0, 1, 1, None, None, None, 2, 3]


def test_a_stream_goes_on_after_a_lost_connection_and_keeps_its_time(tmp_path, clock, caplog):
    parts = [
        write_video(tmp_path / f"{first}.ts", map(numbered_frame, range(first, first + 20)))
        for first in (0, 100)
    ]

    def outage():
        clock.now, clock.meanwhile = clock.now + 5.5, bool

    clock.meanwhile = outage
    with camera(*parts) as address:
        video = LiveVideo(address, 1, wait=10)
        found = numbers(video)
    assert found[:14] == [0, 5, 10, 15, *[None] * 6, 100, 105, 110, 115]
    assert set(found[14:]) == {None} and video.seconds == pytest.approx(14)
    assert "No signal from rtsp://127.0.0.1:" in caplog.text and "secret" not in caplog.text


def test_a_source_that_is_not_there_is_named_without_its_password(tmp_path):
    with camera() as address, pytest.raises(UserError, match="Cannot read rtsp://127") as raised:
        list(LiveVideo(address, 1))
    assert "secret" not in str(raised.value)
    with pytest.raises(UserError, match="not a file, a capture device or an address"):
        LiveVideo(str(tmp_path / "missing.ts"), 1)
    with pytest.raises(UserError, match="Cannot read /dev/null"):
        list(LiveVideo("/dev/null", 1))
