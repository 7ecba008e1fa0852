"""Screening with known answers: a numbered frame is inside if it is red, and outside if blue."""

import numpy as np

from tests.support.colour_model import ColourModel
from tests.support.numbered_videos import HEIGHT, numbered_frame, write_video
from vidlpro_jax.screening.finding import Screener

PROMPTS = {"inside": "red", "outside": "blue"}
FAST = {"preset": "ultrafast"}


def outside_frame(number):
    frame = numbered_frame(number)
    frame[HEIGHT // 2 :] = (30, 30, 200)
    return frame


def is_blue(frame):
    """However it is turned or framed."""
    frame = frame.astype(int)
    return (frame[..., 2] - frame[..., 0] > 80).mean() > 0.02


def spliced_frames(count, outside=(), black=(), first=0):
    """`outside` and `black` hold frames' numbers."""
    for number in range(first, first + count):
        frame = outside_frame(number) if number in outside else numbered_frame(number)
        yield np.zeros_like(frame) if number in black else frame


def write_spliced(path, count, outside=(), black=(), first=0, **options):
    """At 5 frames a second, unless `fps` or `times_ms` is given."""
    frames = spliced_frames(count, outside, black, first)
    return write_video(path, frames, **{"options": FAST} | options)


def colour_screener(model=None, **options):
    return Screener(model or ColourModel(), prompts=PROMPTS, **options)
