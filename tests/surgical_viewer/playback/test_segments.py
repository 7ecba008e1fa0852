"""Converted segments, decoded by the `ffmpeg` program and compared with the source."""

import io
import threading

import av
import numpy as np
import psutil
import pytest

from surgical_jax.media.cases import Case
from surgical_jax.media.video import Recording
from surgical_viewer.playback import pictures
from surgical_viewer.playback.encoding import CODECS
from surgical_viewer.playback.playable import playable_case
from surgical_viewer.playback.segments import SEGMENT_MS, AbandonedError, Segments, segment_count
from tests.support.numbered_videos import number_of, write_video
from tests.support.playable_cases import TONE_HZ, without_borders
from tests.support.recordings import ffmpeg, record

RATE = 48_000


def convert(case, numbers=None, codecs="h264", segments=None):
    playable, segments = playable_case(case), segments or Segments()
    numbers = range(segment_count(playable)) if numbers is None else numbers
    return [segments.convert(playable, n, CODECS[codecs], threading.Event()).data for n in numbers]


def frames_of(data):
    with av.open(io.BytesIO(data)) as container:
        return [(1000 * f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def sound_of(segments):
    """As a browser hears them: one decoder runs on from each segment into the next."""
    fragments = [segments[0], *(data[data.index(b"moof") - 4 :] for data in segments[1:])]
    samples = ffmpeg("-i - -vn -af pan=mono|c0=c0 -f f32le -", data=b"".join(fragments))
    return np.frombuffer(samples, np.float32)


def unexplained_by_the_tone(samples):
    """The largest difference from one unbroken sine, as a share of its height."""
    angles = 2 * np.pi * TONE_HZ * np.arange(len(samples)) / RATE
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    weights = np.linalg.lstsq(waves, samples)[0]
    return np.abs(samples - waves @ weights).max() / np.hypot(*weights)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.integration) for value in values]


@pytest.mark.parametrize(
    "name", ["parts", *slow("interlaced.ts", "joined.mpg", "uneven.flv", "damaged.mp4", "frames")]
)
def test_every_frame_is_kept_at_its_own_time(cases, name):
    recording = Recording(cases[name])
    times, frames = zip(*(f for data in convert(cases[name]) for f in frames_of(data)), strict=True)
    numbers = [number_of(without_borders(frame)) for frame in frames]
    assert numbers == [number_of(frame) for frame in recording.frames(times, hold=True)]
    everything = recording.frames(range(0, recording.info.duration_ms, 10), hold=True)
    assert set(numbers) == set(map(number_of, everything))


@pytest.mark.parametrize("name", ["mpeg2.mpg", *slow("plain.mp4", "mjpeg.avi", "old.wmv")])
def test_sound_has_no_click_at_the_joins_of_segments(cases, name):
    samples = sound_of(convert(cases[name]))
    assert abs(len(samples) - playable_case(cases[name]).duration_ms * RATE / 1000) <= 1024
    # A join that is off by three samples would leave 17%.
    assert unexplained_by_the_tone(samples[RATE // 2 : 13 * RATE // 2]) < 0.1


@pytest.mark.parametrize(
    ("name", "sound"),
    [("a.ts", "ac3"), *(pytest.param(*each, marks=pytest.mark.integration) for each in [
        ("a.mpg", "mp2"), ("a.mkv", "flac"), ("a.avi", "pcm_s16le"), ("a.mp4", "aac")])],
)  # fmt: skip
def test_sound_is_in_time_with_the_picture_after_a_seek(tmp_path, name, sound):
    beep = "-f lavfi -i aevalsrc=sin(3000*t)*between(t\\,11\\,11.2):s=44100:d=13"
    path = record(tmp_path / name, range(325), "mpeg2", f"-c:a {sound}", inputs=beep)
    [data] = convert(Case("a", (path,)), [5], "vp9")
    heard_ms = 5 * SEGMENT_MS + 1000 * np.argmax(np.abs(sound_of([data])) > 0.3) / RATE
    seen_ms = next(time for time, frame in frames_of(data) if number_of(frame) == 275)
    # AVI cannot state the delay of B-frames, which is one frame.
    assert heard_ms == pytest.approx(seen_ms, abs=45 if name == "a.avi" else 15)


def loud_tenths(samples):
    tenths = samples[: len(samples) // 4800 * 4800].reshape(-1, 4800)
    return "".join(".x"[int(each.std() > 0.03)] for each in tenths)


def test_a_part_without_sound_is_silent_and_shifts_nothing(cases):
    assert loud_tenths(sound_of(convert(cases["parts"]))) == "x" * 31 + "." * 13 + "x" * 26


@pytest.mark.parametrize("name", slow("joined.ts", "joined.mpg"))
def test_sound_goes_on_where_the_clock_of_a_joined_file_restarts(cases, name):
    assert loud_tenths(sound_of(convert(cases[name])))[:69] == "x" * 69
    assert loud_tenths(sound_of(convert(cases[name], [2]))) == "x" * 20


def test_interlaced_motion_is_not_combed(tmp_path):
    path, fields = tmp_path / "a.mpg", "-vf interlace=lowpass=0 -flags +ilme+ildct"
    moving = "color=s=128x96:r=50:d=1,geq=lum=16+200*lt(mod(X+8*N\\,64)\\,32):cb=128:cr=128"
    ffmpeg("-f lavfi -i", moving, fields, "-c:v mpeg2video -q:v 2", path)

    def combing(frame):
        return np.abs(np.diff(frame.astype(int), axis=0)).mean()

    converted = frames_of(convert(Case("a", (path,)))[0])[10][1]
    assert combing(converted) < combing(Recording(path).frame_at(400)) / 10


def test_a_large_picture_is_shrunk_and_keeps_its_colours(tmp_path):
    path = write_video(tmp_path / "a.avi", [np.full((800, 1600, 3), (40, 190, 60), np.uint8)])
    [(_, frame)] = frames_of(convert(Case("a", (path,)))[0])
    assert frame.shape == (640, 1280, 3)
    assert np.abs(frame[300, 600].astype(int) - Recording(path).frame_at(0)[300, 600]).max() <= 3


def test_consecutive_segments_seek_once_and_open_files_are_few(cases, tmp_path, monkeypatch):
    starts, playback, segments = [], pictures.Playback, Segments()
    monkeypatch.setattr(pictures, "Playback", lambda *how: starts.append(how) or playback(*how))
    convert(cases["mpeg2.mpg"], [1, 2, 3], segments=segments)
    assert len(starts) == 1
    for number in range(6):
        convert(Case("a", (write_video(tmp_path / f"{number}.avi", 2),)), segments=segments)
    assert sum(str(tmp_path) in file.path for file in psutil.Process().open_files()) == 3


def test_an_abandoned_segment_stops_and_spoils_no_later_one(cases):
    class LeavesSoon:
        asked = 0

        def is_set(self):
            self.asked += 1
            return self.asked > 5

    case, segments, abandoned = cases["mpeg2.mpg"], Segments(), LeavesSoon()
    with pytest.raises(AbandonedError):
        segments.convert(playable_case(case), 1, CODECS["h264"], abandoned)
    assert abandoned.asked == 6
    again = frames_of(convert(case, [1], segments=segments)[0])
    assert [number_of(frame) for _, frame in again] == list(range(51, 103))
