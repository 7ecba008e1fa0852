"""95% intervals by resampling whole groups: the frames of one operation are not independent."""

from collections.abc import Callable, Mapping

import numpy as np

FEWEST_GROUPS = 5
RESAMPLES = 1000


def bootstrap_intervals(
    score: Callable[[np.ndarray], Mapping[str, float | None]], groups: int, seed: int = 0
) -> dict[str, list[float]] | None:
    """The percentile interval [low, high] of each score, or None with too few groups.

    `score` is given how many times each group was drawn, so with all ones it gives the plain
    scores. A score that is None in a resample is left out of that one.
    """
    if groups < FEWEST_GROUPS:
        return None
    rng = np.random.default_rng(seed)
    samples: dict[str, list[float]] = {}
    for _ in range(RESAMPLES):
        draws = np.bincount(rng.integers(groups, size=groups), minlength=groups)
        for name, value in score(draws).items():
            if value is not None:
                samples.setdefault(name, []).append(value)
    return {name: np.percentile(values, [2.5, 97.5]).tolist() for name, values in samples.items()}
