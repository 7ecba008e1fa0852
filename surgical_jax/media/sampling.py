"""Which frames a clip holds, and which of them a model sees, in training and prediction alike."""

import math

import numpy as np


def clip_frame_times(start_ms: int, end_ms: int, fps: float, max_frames: int) -> list[int]:
    """From the clip's start at `fps`, or more sparsely where `max_frames` would not cover it."""
    step = max(1000 / fps, (end_ms - start_ms) / max_frames)
    # Half a millisecond is taken off so that no time is rounded up to the clip's end.
    count = max(math.ceil((end_ms - start_ms - 0.5) / step), 1)
    return [start_ms + round(index * step) for index in range(count)]


def sample_frames(
    available: int, wanted: int, rng: np.random.Generator | None = None
) -> np.ndarray:
    """One index from each of `wanted` equal parts: at random with `rng`, else the middles.

    A clip with too few frames repeats some.
    """
    if rng is None or available < wanted:
        return (2 * np.arange(wanted) + 1) * available // (2 * wanted)
    edges = np.arange(wanted + 1) * available // wanted
    return rng.integers(edges[:-1], edges[1:])


def window_frames(present: np.ndarray, first: int, length: int, count: int) -> np.ndarray:
    """Positions in `present`, the sorted numbers of the usable frames, for `count` even samples.

    The window is `length` frames from `first`, and must hold a usable one. A sample that falls
    before the start, after the end or in a gap takes the nearest frame within the window, so the
    middle sample of a centred window is always its centre.
    """
    low, high = np.searchsorted(present, [first, first + length])
    wanted = first + sample_frames(length, count)
    return low + np.abs(present[low:high] - wanted[:, None]).argmin(axis=1)
