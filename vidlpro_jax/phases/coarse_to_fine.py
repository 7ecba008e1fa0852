"""Which ticks of a recording to read, where labels last for minutes.

A first pass is coarse. Each further one halves the gaps in which a label changes, or is in doubt.
A tick that is never read takes the scores of the nearest that is.
"""

from collections.abc import Iterable

import numpy as np

from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.recogniser import PARTIAL_SHARE, Recogniser, decode

_LOOKS_AT_SHORTEST_LABEL, _COARSEST_SECONDS = 4, 16
# A label is in doubt if it falls below this probability once the pictures are trusted less.
_SURE, _LESS_TRUST = 0.8, 0.3
_MOST_BY_OFFSET = 1 / 3
_FINER = 4  # Doubt brings frames up to this many times closer, and a change to every tick.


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


def _without_offset(recogniser: Recogniser) -> Recogniser:
    mode, zero = recogniser.offline, np.zeros(())
    appearance = mode.appearance._replace(offset_variance=zero)
    projection = mode.projection._replace(offset_share=zero)
    return recogniser._replace(offline=mode._replace(appearance=appearance, projection=projection))


def open_gaps(
    recogniser: Recogniser, scores: np.ndarray, step: float, read: np.ndarray, stride: int
) -> np.ndarray:
    """Whether to look between each two ticks that were `read`. `scores` has a row for every tick.

    A label that holds only thanks to the patient's offset is in doubt too, because a few more
    frames can change that offset. Where many labels do so, the whole recording is in doubt.
    """
    (found, evidence), finer = decode(recogniser, scores, step, False), max(stride // _FINER, 1)
    best = found.phases[read].argmax(axis=1)
    model = hmm.from_anywhere(recogniser.workflow, PARTIAL_SHARE)
    pooled = np.add.reduceat(evidence, np.arange(0, len(evidence), finer))
    wary, _ = hmm.forward_backward(model, finer * step, _LESS_TRUST * pooled)
    plain, _ = decode(_without_offset(recogniser), scores[::finer], finer * step, False)
    by_offset = plain.phases.argmax(axis=1) != found.phases[::finer].argmax(axis=1)
    doubt = (wary[read // finer, best] < _SURE) | by_offset[read // finer]
    doubt |= by_offset.mean() > _MOST_BY_OFFSET
    changes = (np.diff(best) != 0) | np.diff(np.isnan(scores[read, 0]))
    return changes | (doubt[1:] | doubt[:-1]) & (np.diff(read) >= 2 * finer)


def bisected(read: np.ndarray, is_open: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
    """`read`, and a tick in the middle of each open gap."""
    middles = _at_keyframes((read[1:] + read[:-1]) // 2, np.diff(read), keyframes)
    return np.union1d(read, middles[is_open])
