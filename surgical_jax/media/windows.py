"""Which frames stand for a window of time, in a video that may lack some of them."""

import numpy as np

from surgical_jax.media.sampling import sample_frames


def window_frames(present: np.ndarray, first: int, length: int, count: int) -> np.ndarray:
    """Positions in `present`, the sorted numbers of the usable frames, for `count` even samples.

    The window is `length` frames from `first`, and must hold a usable one. A sample that falls
    before the start, after the end or in a gap takes the nearest frame within the window, so the
    middle sample of a centred window is always its centre.
    """
    low, high = np.searchsorted(present, [first, first + length])
    wanted = first + sample_frames(length, count)
    return low + np.abs(present[low:high] - wanted[:, None]).argmin(axis=1)
