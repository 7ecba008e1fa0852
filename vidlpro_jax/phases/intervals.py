"""How far off each phase's duration may be.

One tick's confidence cannot say that, since mistakes come in long stretches. So whole courses of
the operation are drawn from the HMM, with a review's degrees of trust in the pictures.
"""

import numpy as np

from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.review import PARTIAL_SHARE, TRUST, TRUST_PRIOR

_PATHS, _MOST_TICKS = 400, 1000  # More ticks are pooled.


def duration_intervals(
    workflow: hmm.PhaseHmm, step: float, evidence: np.ndarray, seconds: np.ndarray, best: np.ndarray
) -> np.ndarray:
    """The ends of a 90% interval for each phase's seconds, [phases, 2].

    Args:
        workflow, step, evidence: As for `hmm.forward_backward`.
        seconds: How much of each tick counts. Time that gets no phase does not.
        best: Each tick's predicted phase. An interval always holds that prediction's duration.
    """
    (pooled_evidence, stride), count = hmm.pool_ticks(evidence, _MOST_TICKS), evidence.shape[1]
    paths = hmm.sample_paths(
        hmm.from_anywhere(workflow, PARTIAL_SHARE),
        stride * step,
        pooled_evidence[:, None] * TRUST[:, None],
        np.repeat(np.arange(len(TRUST)), np.rint(_PATHS * TRUST_PRIOR).astype(int)),
    )
    pooled, _ = hmm.pool_ticks(seconds, _MOST_TICKS)
    low, high = np.quantile([pooled @ (paths == x) for x in range(count)], [0.05, 0.95], axis=1)
    margin = stride * step / 2  # A phase changes somewhere between two ticks.
    predicted = np.bincount(best, seconds, count)
    ends = np.minimum(low - margin, predicted), np.maximum(high + margin, predicted)
    return np.column_stack(ends).clip(0, seconds.sum()).round(3)
