"""Which of a clip's frames a model sees."""

import numpy as np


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
