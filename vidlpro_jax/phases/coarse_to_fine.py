"""Which ticks of a recording to read, where labels last for minutes.

A first pass is coarse. Each further one halves the gaps in which a label changes, or is in doubt.
A tick that is never read takes the scores of the nearest that is.
"""

from collections.abc import Iterable

import numpy as np

from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.recogniser import PARTIAL_SHARE

_LOOKS_AT_SHORTEST_LABEL, _COARSEST_SECONDS = 4, 16
# A label is in doubt if it falls below this probability once the pictures are trusted less.
_SURE, _LESS_TRUST = 0.8, 0.3
_FINER_IN_DOUBT = 4


def coarse_stride(workflows: Iterable[hmm.PhaseHmm], step: float) -> int:
    """The ticks from one frame of the first pass to the next."""
    shortest = min(hmm.usual_durations(workflow).min() for workflow in workflows)
    return max(int(min(shortest / _LOOKS_AT_SHORTEST_LABEL, _COARSEST_SECONDS) / step), 1)


def nearest(read: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """For each of `ticks`, the index of the nearest of `read`, which ascend."""
    return np.searchsorted((read[1:] + read[:-1]) / 2, ticks)


def _at_keyframes(ticks: np.ndarray, gaps: np.ndarray | int, keyframes: np.ndarray) -> np.ndarray:
    """Each moves by up to a quarter of its gap, if there it is quicker to decode."""
    cheap = keyframes[nearest(keyframes, ticks)] if len(keyframes) else ticks
    return np.where(4 * np.abs(cheap - ticks) <= gaps, cheap, ticks)


def first_ticks(count: int, stride: int, keyframes: np.ndarray) -> np.ndarray:
    """Of `count`. `keyframes` are the ticks at each keyframe, or next after it."""
    coarse = _at_keyframes(np.arange(stride, count, stride), stride, keyframes)
    return np.union1d([0, count - 1], coarse[coarse < count])


def open_gaps(
    read: np.ndarray,
    stride: int,
    workflow: hmm.PhaseHmm,
    step: float,
    probabilities: np.ndarray,
    evidence: np.ndarray,
) -> np.ndarray:
    """Whether to look between each two ticks that were `read`. The arrays have every tick."""
    model, best = hmm.from_anywhere(workflow, PARTIAL_SHARE), probabilities[read].argmax(axis=1)
    doubt = hmm.forward_backward(model, step, _LESS_TRUST * evidence)[0][read, best] < _SURE
    is_wide = np.diff(read) >= 2 * stride / _FINER_IN_DOUBT
    return (np.diff(best) != 0) | (doubt[1:] | doubt[:-1]) & is_wide


def bisected(read: np.ndarray, is_open: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
    """`read`, and a tick in the middle of each open gap."""
    middles = _at_keyframes((read[1:] + read[:-1]) // 2, np.diff(read), keyframes)
    return np.union1d(read, middles[is_open])
