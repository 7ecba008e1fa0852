"""The order and durations of phases, as a hidden Markov model in continuous time.

Its rates are per second, so one model serves every frame rate. A phase is several hidden states:
it runs at a quick, a usual or a slow pace, and passes through a few stages at that pace. Its
duration is then a mixture of Erlang distributions, which unlike one state's exponential makes a
phase of a few seconds unlikely, and still allows one that lasts six times as long as usual.

What a frame shows is its phase's usual look, plus an offset that comes from the patient and the
camera, plus noise. The offset is inferred along with the phases. It is not the recording's mean,
which in an excerpt or a very long phase would be that phase's own look.
"""

import math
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
_NEVER = 1e4  # Only a phase that was never learnt has more evidence than this against it.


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


class Appearance(NamedTuple):
    """Each phase's usual look, [phases, phases], in units of the noise; and how offsets vary.

    Offline, no independent frame lowers a phase's log-likelihood by more than `most_evidence`. With
    `plain_evidence`, a frame's look is simply its log-likelihoods.
    """

    means: np.ndarray
    offset_variance: np.ndarray
    most_evidence: np.ndarray


class Belief(NamedTuple):
    """The chance of each state, and for each phase the offset, if this is the phase.

    `weight` is how many independent frames that offset rests on.
    """

    states: np.ndarray
    offsets: np.ndarray
    weight: np.ndarray


def plain_evidence(count: int) -> Appearance:
    return Appearance(np.eye(count), np.zeros(()), np.array(_NEVER))


def visits_of(phases: np.ndarray, step_seconds: float) -> Visits:
    """From a label for each tick. An unlabelled tick, -1, continues the phase before it."""
    ticks = np.flatnonzero(phases >= 0)
    starts = ticks[np.flatnonzero(np.diff(phases[ticks], prepend=-1))]
    return Visits(phases[starts], np.diff(starts, append=ticks[-1] + 1) * step_seconds)


def joined_visits(phases: np.ndarray, seconds: np.ndarray) -> Visits:
    """Neighbours of one phase become one visit."""
    starts = np.flatnonzero(np.diff(phases, prepend=-1))
    return Visits(phases[starts], np.add.reduceat(seconds, starts))


def sample_visits(hmm: PhaseHmm, rng: np.random.Generator) -> Visits:
    """One whole operation, as the model imagines them."""
    states, speeds, chances = list[int](), -np.diag(hmm.rates), np.append(hmm.first, 0)
    while (state := rng.choice(len(chances), p=chances / chances.sum())) < len(speeds):
        states.append(state)
        chances = np.append(hmm.rates[state], -hmm.rates[state].sum()).clip(min=0)
    return joined_visits(np.array(states) // STATES_PER_PHASE, rng.exponential(1 / speeds[states]))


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


def time_in_states(hmm: PhaseHmm) -> np.ndarray:
    """The seconds that an operation is expected to spend in each. They sum to its length."""
    return np.linalg.solve(-hmm.rates.T, hmm.first)


def usual_durations(hmm: PhaseHmm) -> np.ndarray:
    """The seconds that a visit to each phase lasts, at its usual pace."""
    return -STAGES / np.diag(hmm.rates)[STAGES::STATES_PER_PHASE]


def from_anywhere(hmm: PhaseHmm, share: np.ndarray | float) -> PhaseHmm:
    """For recordings of which this `share` start, and this share stop, in the middle."""
    seconds = time_in_states(hmm)
    first, last = (1 - share) * hmm.first, (1 - share) * hmm.last
    return PhaseHmm(
        hmm.rates, first + share * seconds / seconds.sum(), last + share / seconds.sum()
    )


def by_phase(states: np.ndarray) -> np.ndarray:
    return states.reshape(*states.shape[:-1], -1, STATES_PER_PHASE).sum(axis=-1)


class Transitions(NamedTuple):
    """The chance, one step after a state, of each state and of each phase."""

    to_states: np.ndarray
    to_phases: np.ndarray


def transitions(hmm: PhaseHmm, step_seconds: float) -> Transitions:
    """None is quite impossible."""
    chances = np.maximum(scipy.linalg.expm(hmm.rates * step_seconds), 1e-30)
    return Transitions(chances, by_phase(chances))


def first_belief(hmm: PhaseHmm, appearance: Appearance) -> Belief:
    return Belief(hmm.first, np.zeros_like(appearance.means), np.zeros(1))


def observe(
    appearance: Appearance, expected: Belief, look: np.ndarray, weight: np.ndarray
) -> tuple[Belief, np.ndarray]:
    """Bayes's rule for the states, and a Kalman filter for the offsets.

    `look` is [..., phases], and `weight` [..., 1] is the share of an independent frame that it is
    worth. Also returns its log-likelihood in each phase.
    """
    doubt = appearance.offset_variance / (1 + appearance.offset_variance * expected.weight)
    precision = weight / (1 + weight * doubt)
    errors = look[..., None, :] - appearance.means - expected.offsets
    logs = np.einsum("...pd,...pd->...p", errors, errors) * (-precision / 2)
    logs = np.maximum(logs - logs.max(axis=-1, keepdims=True), -100)
    states = expected.states * np.exp(logs).repeat(STATES_PER_PHASE, axis=-1)
    offsets = expected.offsets + (doubt * precision)[..., None] * errors
    return Belief(states / states.sum(-1, keepdims=True), offsets, expected.weight + weight), logs


def advance(step: Transitions, belief: Belief) -> Belief:
    """One step later. A phase's offset is the mean over the phases that it may have come from."""
    count = step.to_phases.shape[1]
    states = belief.states.reshape(*belief.states.shape[:-1], count, 1, -1)
    flows = (states @ step.to_phases.reshape(count, -1, count))[..., 0, :].swapaxes(-1, -2)
    offsets = flows @ belief.offsets / flows.sum(axis=-1, keepdims=True)
    return Belief(belief.states @ step.to_states, offsets, belief.weight)


def _forward(
    hmm: PhaseHmm, step: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each tick's beliefs so far and likelihoods, by state, and the log-likelihood of all."""
    highest = evidence.max(axis=-1, keepdims=True)
    likelihood = np.exp(np.maximum(evidence - highest, -100)).repeat(STATES_PER_PHASE, axis=-1)
    beliefs, totals, expected = np.empty_like(likelihood), np.empty_like(highest), hmm.first
    for belief, total, seen in zip(beliefs, totals, likelihood, strict=True):
        np.multiply(expected, seen, out=belief)
        belief /= belief.sum(axis=-1, keepdims=True, out=total)
        expected = belief @ step
    overall = (np.log(totals) + highest).sum(axis=(0, -1)) + np.log(beliefs[-1] @ hmm.last)
    return beliefs, likelihood, overall


def pool_ticks(values: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    """Sums neighbouring ticks so that at most `most` remain, and says how many went into each."""
    stride = math.ceil(len(values) / most)
    return np.add.reduceat(values, np.arange(0, len(values), stride)), stride


def forward_backward(
    hmm: PhaseHmm, step_seconds: float, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each tick's phase probabilities given all ticks, and the log-likelihood of them all.

    `evidence` [ticks, ..., phases] holds log-likelihoods. Its middle axes are decoded side by side.
    """
    step = transitions(hmm, step_seconds).to_states
    beliefs, likelihood, overall = _forward(hmm, step, evidence)
    later = hmm.last
    for belief, seen in zip(beliefs[::-1], likelihood[::-1], strict=True):
        belief *= later
        later = (later * seen) @ step.T
        later /= later.sum(axis=-1, keepdims=True)
    phases = by_phase(beliefs)
    return phases / phases.sum(axis=-1, keepdims=True), overall


def sample_paths(
    hmm: PhaseHmm, step_seconds: float, evidence: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Whole courses of the operation, drawn given all ticks: [ticks, paths] of phases.

    `evidence` is [ticks, alternatives, phases], and `members` has each path's alternative.
    """
    step, rng = transitions(hmm, step_seconds).to_states, np.random.default_rng(0)
    beliefs, _, _ = _forward(hmm, step, evidence)
    paths, later = np.empty((len(beliefs), len(members)), int), hmm.last
    for path, belief in zip(paths[::-1], beliefs[::-1], strict=True):
        sums = (belief[members] * later).cumsum(axis=1)
        path[:] = (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)
        later = step.T[path]
    return paths // STATES_PER_PHASE


def infer(
    hmm: PhaseHmm,
    step_seconds: float,
    appearance: Appearance,
    looks: np.ndarray,
    weights: np.ndarray,
    causal: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each tick's phase probabilities and evidence, from its look and weight, as for `observe`."""
    step, expected = transitions(hmm, step_seconds), first_belief(hmm, appearance)
    so_far, evidence = np.empty((2, *np.broadcast_shapes(looks.shape, weights.shape)))
    for tick, (look, weight) in enumerate(zip(looks, weights, strict=True)):
        belief, evidence[tick] = observe(appearance, expected, look, weight)
        so_far[tick], expected = by_phase(belief.states), advance(step, belief)
    if causal:
        return so_far, evidence
    # The first frames were judged before the offset was known, so all are judged again.
    means, variance, most = appearance
    errors = weights * (looks - forward_backward(hmm, step_seconds, evidence)[0] @ means)
    offset = variance * errors.sum(axis=0) / (1 + variance * weights.sum(axis=0))
    logs = (looks - offset) @ means.T - np.square(means).sum(axis=1) / 2
    against = logs.max(axis=-1, keepdims=True) - logs
    evidence = -weights * np.where(against < _NEVER, np.minimum(against, most), against)
    return forward_backward(hmm, step_seconds, evidence)[0], evidence
