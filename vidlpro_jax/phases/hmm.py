"""The order and durations of phases, as a hidden Markov model in continuous time.

Its rates are per second, so one model serves every frame rate. A phase is several hidden states:
it runs at a quick, a usual or a slow pace, and passes through a few stages at that pace. Its
duration is then a mixture of Erlang distributions, which unlike one state's exponential makes a
phase of a few seconds unlikely, and still allows one that lasts six times as long as usual.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

STAGES = 3
_PACES = np.array([0.25, 1.0, 4.0])  # Multiples of the phase's usual duration.
_PACE_PRIOR = np.array([0.5, 4.0, 0.5])  # Counts, added to those of the training operations.
STATES_PER_PHASE = STAGES * len(_PACES)
# The chance that a recording starts or stops at an arbitrary moment of the operation.
_PARTIAL_RECORDING = 0.02


class Visits(NamedTuple):
    """One operation's phases in order, and how many seconds each lasted."""

    phases: np.ndarray
    seconds: np.ndarray


class PhaseHmm(NamedTuple):
    """State `s` belongs to phase `s // STATES_PER_PHASE`.

    `rates` [states, states] is the generator, per second. What a row lacks of summing to zero is
    the rate at which the operation ends. `first` and `last` [states] weigh the states at the two
    ends of a recording.
    """

    rates: np.ndarray
    first: np.ndarray
    last: np.ndarray


def visits_of(phases: np.ndarray, step_seconds: float) -> Visits:
    """From a label for each tick. An unlabelled tick, -1, continues the phase before it."""
    ticks = np.flatnonzero(phases >= 0)
    starts = ticks[np.flatnonzero(np.diff(phases[ticks], prepend=-1))]
    return Visits(phases[starts], np.diff(starts, append=ticks[-1] + 1) * step_seconds)


def _successors(operations: Sequence[Visits], count: int) -> np.ndarray:
    """The chance of each next phase. The extra row is the start, and the extra column the end."""
    counts, position = np.zeros((count + 1, count + 1)), np.zeros((2, count))
    for phases, _ in operations:
        np.add.at(counts, (np.append(count, phases), np.append(phases, count)), 1)
        np.add.at(position[0], phases, (np.arange(len(phases)) + 0.5) / len(phases))
        np.add.at(position[1], phases, 1)
    # An unseen change is likelier between phases that are near each other in the usual order.
    usual = np.where(position[1] > 0, position[0] / np.maximum(position[1], 1), 0.5)
    rank = usual.argsort(kind="stable").argsort()
    distance = np.abs(np.append(rank, count) - np.append(rank, -1)[:, None] - 0.5)
    unseen = 0.5**distance
    np.fill_diagonal(unseen, 0)
    unseen /= unseen.sum(axis=1, keepdims=True)
    # Good and Turing: the changes seen only once tell how often a new one will come.
    novelty = ((counts == 1).sum() + 1) / (counts.sum() + 2)
    seen = counts.sum(axis=1, keepdims=True)
    smoothed = counts + unseen * novelty * len(operations)
    return np.where(seen > 0, smoothed / smoothed.sum(axis=1, keepdims=True), unseen)


def _durations(seconds: np.ndarray, of_any_phase: float) -> tuple[np.ndarray, np.ndarray]:
    """One phase's mean duration at each pace, and the chance of that pace."""
    typical = np.exp(np.log(seconds).mean()) if len(seconds) else of_any_phase
    # An Erlang distribution's mean lies this far above its geometric mean.
    means = _PACES * typical * STAGES / np.exp(scipy.special.digamma(STAGES))
    log_density = -STAGES * (np.log(means) + seconds[:, None] / means)
    chances = _PACE_PRIOR / _PACE_PRIOR.sum()
    for _ in range(10):
        counts = _PACE_PRIOR + scipy.special.softmax(log_density + np.log(chances), 1).sum(axis=0)
        chances = counts / counts.sum()
    return means, chances


def fit_hmm(operations: Sequence[Visits], count: int) -> PhaseHmm:
    """Counts the changes and durations of `count` phases. Every order stays possible."""
    phases, seconds = map(np.concatenate, zip(*operations, strict=True))
    successors, typical = _successors(operations, count), float(np.median(seconds))
    fitted = [_durations(seconds[phases == phase], typical) for phase in range(count)]
    means, chances = map(np.array, zip(*fitted, strict=True))

    speed = np.repeat(STAGES / means, STAGES)
    phase = np.arange(len(speed)) // STATES_PER_PHASE
    stage = np.arange(len(speed)) % STAGES
    entering = np.repeat(chances, STAGES) * (stage == 0)
    leaving = speed * (stage == STAGES - 1)
    rates = np.diag((speed - leaving)[:-1], 1) - np.diag(speed)
    rates += leaving[:, None] * successors[phase][:, phase] * entering

    anywhere = np.repeat(chances, STAGES) / (STAGES * count)
    first = (1 - _PARTIAL_RECORDING) * successors[count, phase] * entering
    ending = leaving * successors[phase, count]
    usual_length = seconds.sum() / len(operations)
    return PhaseHmm(
        rates, first + _PARTIAL_RECORDING * anywhere, ending + _PARTIAL_RECORDING / usual_length
    )


def transitions(hmm: PhaseHmm, step_seconds: float) -> np.ndarray:
    """[from, to]: the chance of each state one step later. None is quite impossible."""
    return np.maximum(scipy.linalg.expm(hmm.rates * step_seconds), 1e-30)


def _likelihoods(evidence: np.ndarray) -> np.ndarray:
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=-1, keepdims=True), -100))
    return np.repeat(likelihood, STATES_PER_PHASE, axis=-1)


def observe(expected: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Bayes's rule: a belief over states [..., states], after log-likelihoods [..., phases]."""
    belief = expected * _likelihoods(evidence)
    return belief / belief.sum(axis=-1, keepdims=True)


def by_phase(belief: np.ndarray) -> np.ndarray:
    return belief.reshape(*belief.shape[:-1], -1, STATES_PER_PHASE).sum(axis=-1)


def forward_backward(
    hmm: PhaseHmm, step_seconds: float, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each tick's phase probabilities given the ticks so far, and given them all.

    `evidence` [ticks, ..., phases] holds log-likelihoods. Its middle axes are decoded side by side.
    """
    step, likelihood = transitions(hmm, step_seconds), _likelihoods(evidence)
    beliefs, expected = np.empty_like(likelihood), hmm.first
    for belief, seen in zip(beliefs, likelihood, strict=True):
        np.multiply(expected, seen, out=belief)
        belief /= belief.sum(axis=-1, keepdims=True)
        expected = belief @ step
    so_far, later = by_phase(beliefs), hmm.last
    for belief, seen in zip(beliefs[::-1], likelihood[::-1], strict=True):
        belief *= later
        later = (later * seen) @ step.T
        later /= later.sum(axis=-1, keepdims=True)
    overall = by_phase(beliefs)
    return so_far, overall / overall.sum(axis=-1, keepdims=True)
