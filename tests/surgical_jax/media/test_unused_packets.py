"""Packets that no wanted frame needs are not decoded, and that changes no pixel."""

import av
import numpy as np
import pytest

from surgical_jax.media.decoding import decoder, playback
from surgical_jax.media.video import Recording
from tests.support.numbered_videos import number_of, numbered_frame, write_video
from tests.support.recordings import break_frame

FRAMES, STEP_MS = 120, 40
X264 = "keyint=30:scenecut=0:b-adapt=0:bframes=3"
X265 = "keyint=30:min-keyint=30:scenecut=0:log-level=none"
# The codec, its settings, and whether its keyframes are IDR pictures.
ENCODINGS = {
    "h264.mp4": ("x264", X264, True),
    "h264.mkv": ("x264", f"{X264}:slices=3:aud=1", True),
    "h264-open.mp4": ("x264", f"{X264}:open-gop=1", False),
    "h264-refreshed.mp4": ("x264", "keyint=30:scenecut=0:intra-refresh=1", False),
    "hevc.mp4": ("x265", f"{X265}:open-gop=0", True),
    "hevc-leading.mp4": ("x265", f"{X265}:open-gop=0:radl=2", True),
    "hevc-open.mp4": ("x265", X265, False),
}


@pytest.fixture
def decoded(monkeypatch):
    """The packets that reach the decoder."""
    sent, send = [], decoder._Run.send
    monkeypatch.setattr(decoder._Run, "send", lambda run, p: sent.append(p) or send(run, p))
    return sent


@pytest.mark.parametrize("name", ENCODINGS)
def test_frames_equal_those_of_decoding_everything(tmp_path, name, decoded):
    codec, settings, has_idr = ENCODINGS[name]
    moving = (np.roll(numbered_frame(n), n, (0, 1)) for n in range(FRAMES))
    options = {f"{codec}-params": settings}
    video = write_video(tmp_path / name, moving, 25, f"lib{codec}", options=options)
    with av.open(str(video)) as container:
        every = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    rng = np.random.default_rng(0)
    drawn = [np.sort(rng.choice(FRAMES, count)) for count in (1, 2, 3, 5, 5, 8, 8, 40)]
    for wanted in [*drawn, [29, 58, 90], [28, 60, 89], [0, 30, 60, 90, 119]]:
        decoded.clear()
        recording = Recording(video)
        frames = recording.frames([STEP_MS * (n + rng.choice([0, 0.9])) for n in wanted])
        np.testing.assert_array_equal(list(frames), [every[n] for n in wanted])
        assert not recording.gaps
    assert len(decoded) < FRAMES / 2 if has_idr else len(decoded) == FRAMES


def test_no_keyframe_is_decoded_between_two_wanted_frames(tmp_path, decoded):
    video = write_video(tmp_path / "a.mp4", FRAMES, 25, options={"x264-params": X264})
    assert list(map(number_of, Recording(video).frames([0, 90 * STEP_MS]))) == [0, 90]
    assert [p.start_ms / STEP_MS for p in decoded if p.data.is_keyframe] == [0, 90]


def test_a_long_way_to_the_next_keyframe_is_not_held_in_memory(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(playback, "_MOST_HELD_BYTES", 200)
    video = write_video(tmp_path / "a.mp4", FRAMES, 25, options={"x264-params": X264})
    wanted = [0, 31, 75, 119]
    assert list(map(number_of, Recording(video).frames([STEP_MS * n for n in wanted]))) == wanted
    assert len(decoded) > 0.8 * FRAMES


@pytest.mark.parametrize(("broken", "numbers"), [(9, [None, 30]), (11, [None, 30]), (20, [10, 30])])
def test_damage_counts_up_to_the_packet_after_a_wanted_frame(tmp_path, broken, numbers):
    options = {"x264-params": "keyint=30:scenecut=0:bframes=0"}
    video = break_frame(write_video(tmp_path / "a.mp4", FRAMES, 25, options=options), broken)
    frames = Recording(video).frames([10 * STEP_MS, 30 * STEP_MS])
    assert [None if frame is None else number_of(frame) for frame in frames] == numbers
