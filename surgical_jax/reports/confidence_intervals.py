"""95% intervals over whole operations, since the frames of one operation are not independent.

The papers test on 5 to 7 operations. A percentile bootstrap is far too narrow on so few, so the
standard error comes from leaving out one operation at a time (the jackknife), with Student's t.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import expit, logit, stdtrit

FEWEST_GROUPS = 5
RESAMPLES = 1000  # With more groups than this, several are left out at a time.
# Models fail badly on a few long operations, which a small test set often lacks. Without this
# factor, intervals on sets drawn from real Cholec80 predictions cover only 91% to 92%.
_RARE_FAILURES = 1.15


def score_intervals(
    score: Callable[[np.ndarray], Mapping[str, float | None]], groups: int
) -> dict[str, list[float]] | None:
    """The interval [low, high] of each score, or None with too few groups.

    `score` is given how many times to count each group, so with all ones it gives the plain
    scores. A score that is None for some groups is estimated from the others.
    """
    if groups < FEWEST_GROUPS:
        return None
    blocks = min(groups, RESAMPLES)
    block_of = np.random.default_rng(0).permutation(groups) % blocks
    without = [score((block_of != block).astype(int)) for block in range(blocks)]
    alone = [score((block_of == block).astype(int)) for block in range(blocks)]
    intervals = {}
    for name, estimate in score(np.ones(groups, int)).items():
        own = [value for scores in alone if (value := scores.get(name)) is not None]
        others = [value for scores in without if (value := scores.get(name)) is not None]
        if estimate is None or len(own) < 2:
            continue
        margin = stdtrit(len(own) - 1, 0.975) * np.std(others) * np.sqrt(len(others) - 1)
        low, high = estimate - margin, estimate + margin
        if min(own) >= 0 and max(own) <= 1 + 1e-9:
            low, high = _widen_for_skew(estimate, margin)
        intervals[name] = [float(low), float(high)]
    return intervals


def _widen_for_skew(fraction: float, margin: float) -> tuple[float, float]:
    """Scores near 0 or 1 have a long tail towards the middle, which the logit scale allows for."""
    low, high = max(fraction - margin, 0), min(fraction + margin, 1)
    if not 0 < fraction < 1:
        return low, high
    logit_margin = _RARE_FAILURES * margin / (fraction * (1 - fraction))
    return (
        min(low, expit(logit(fraction) - logit_margin)),
        max(high, expit(logit(fraction) + logit_margin)),
    )
