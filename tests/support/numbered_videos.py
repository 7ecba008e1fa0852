"""Videos and pictures in which every frame shows its own number, so tests can tell which it is."""

import os
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from surgical_jax.media.images import decode_jpeg

BITS, WIDTH, HEIGHT = 12, 96, 64


def numbered_frame(number):
    """The number in binary, as bars across the top half. The bottom half is red."""
    frame = np.full((HEIGHT, WIDTH, 3), (200, 30, 30), np.uint8)
    bits = (number >> np.arange(BITS)) & 1
    frame[: HEIGHT // 2] = np.repeat(60 + 170 * bits, WIDTH // BITS)[:, None]
    return frame


def number_of(frame):
    frame = decode_jpeg(frame) if isinstance(frame, bytes) else frame
    height, width = frame.shape[:2]
    bars = frame[height // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1]
    return int(((bars > 145) << np.arange(BITS)).sum())


def write_video(
    path, frames, fps=5, codec="libx264", times_ms=None, rotation=0, options=None, muxer=None
):
    """`frames` is a count of numbered frames, or the pictures themselves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = map(numbered_frame, range(frames)) if isinstance(frames, int) else frames
    speed = {"libx264": {"preset": "veryfast"}, "libvpx-vp9": {"deadline": "realtime"}}
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, fps, options=speed.get(codec, {}) | (options or {}))
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, picture in enumerate(frames):
            if not index:
                stream.height, stream.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            if times_ms:
                frame.pts, frame.time_base = times_ms[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if codec == "libsvtav1":  # Run as root, it leaves this thread at real-time priority.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def write_frames(folder, names):
    """Writes {file name: the number that it shows}."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, number in names.items():
        Image.fromarray(numbered_frame(number)).save(folder / name)
    return folder


def write_truncated_video(path, frames, fps=5):
    """The header promises every frame, and the last 40% of the data is missing."""
    write_video(path, frames, fps, options={"g": "1"}, muxer={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: int(0.6 * path.stat().st_size)])
    return path
