"""The frame or the clip that a question in the viewer is about."""

from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.question_clips import Clip, read_clip
from surgical_jax.media.video import Recording
from surgical_viewer.catalogue import ListedCase


def what_is_seen(
    listed: ListedCase, time: float, seconds: float
) -> tuple[np.ndarray | Clip, dict[str, Any]]:
    """The frame at `time`, or the clip of `seconds` around it, and the keys that say which."""
    length, place = listed.measure(), {"case": listed.id, "time": time}
    if not 0 <= time <= length:
        raise UserError(f"{listed.name} has no frame at {time} s.")
    if seconds < 0:
        raise UserError("A clip's length must be above 0 seconds.")
    if not seconds:
        return Recording(listed.case).frame_at(1000 * time), place
    # Near either end of the video the clip is moved, so that it keeps its length.
    start = max(min(time - seconds / 2, length - seconds), 0)
    start_ms, end_ms = round(1000 * start), round(1000 * min(start + seconds, length))
    clip = read_clip(Recording(listed.case), start_ms, end_ms)
    return clip, place | {"start": start_ms / 1000, "end": end_ms / 1000}
