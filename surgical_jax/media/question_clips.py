"""The frames that stand for a clip in a question, in training and in asking alike."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.sampling import sample_frames
from surgical_jax.tables.quantities import clock_time

if TYPE_CHECKING:  # It imports the video decoder, which a question about a picture never needs.
    from surgical_jax.media.video import Recording

CLIP_FRAMES = 8


@dataclasses.dataclass(frozen=True)
class Clip:
    """Evenly spaced uint8 frames, and the length of video that they span."""

    frames: Sequence[np.ndarray]
    seconds: float


def read_clip(
    recording: "Recording", start_ms: int, end_ms: int, short_side: int | None = None
) -> Clip:
    if not 0 <= start_ms < end_ms:
        raise UserError(
            f"A clip must end after it starts, at 0 or later. This one is from "
            f"{start_ms / 1000:g} s to {end_ms / 1000:g} s."
        )
    times = start_ms + sample_frames(end_ms - start_ms, CLIP_FRAMES)
    frames = [frame for frame in recording.frames(times, short_side) if frame is not None]
    if len(frames) < CLIP_FRAMES:
        raise UserError(
            f"{recording.source} is damaged between {clock_time(start_ms)} and "
            f"{clock_time(end_ms)}. Name another stretch."
        )
    return Clip(frames, (end_ms - start_ms) / 1000)
