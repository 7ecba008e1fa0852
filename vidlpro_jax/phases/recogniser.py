"""From frame features to the probabilities of phases and instruments.

1. A readout gives each frame a score for every phase and instrument. An unfamiliar frame gets none.
2. The scores become the frame's look, in which a hidden Markov model finds the phases.
3. An instrument's probability comes from its score, its neighbours' in time, and the phase.

`causal_step` does all this for one frame, as a pure function. `decode` does it for a recording.
vidlpro_jax/export/phase_step.py repeats `causal_step` for ONNX, and a test holds the two together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, logit, softmax

from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track
from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.frame_scores import (
    Familiar,
    Layout,
    Readout,
    are_unfamiliar,
    frame_scores,
    lag_ticks,
)

# An operation's mean score starts as if this much of an average operation had been seen.
PRIOR_SECONDS = 240
# An instrument's score is averaged with its neighbours', whose weight decays at this scale.
NEIGHBOUR_SECONDS = 6
# Beforehand, a recording is as likely to start, or to stop, in the middle of an operation as not.
PARTIAL_SHARE = 0.5
_LONGEST_EXCERPT, _LEAST_FITTING_END = 0.7, 0.3


class Projection(NamedTuple):
    """A frame's look is `(scores - offset_share * offset) @ weights + bias`.

    Only a bundle of version 1 takes off that offset, the recording's mean.
    """

    offset_share: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


class Confidence(NamedTuple):
    """Frames that follow each other are not independent, which two corrections allow for.

    It takes `evidence_seconds` of video to count as one observation. And the HMM's beliefs
    are softened to `(belief + floor) ** power`, which keeps their order. An excerpt deserves more
    doubt, so the floor has a second part, which fades over `fading_seconds` of video.
    """

    evidence_seconds: np.ndarray
    floor: np.ndarray
    power: np.ndarray
    excerpt_floor: np.ndarray
    fading_seconds: np.ndarray

    def floor_after(self, seconds: np.ndarray) -> np.ndarray:
        return self.floor + self.excerpt_floor * np.exp(-seconds / self.fading_seconds)


class Mode(NamedTuple):
    """What differs between offline and causal use. `cue_weights` is [instruments, cues]."""

    readout: Readout
    projection: Projection
    appearance: hmm.Appearance
    partial_share: np.ndarray
    confidence: Confidence
    cue_weights: np.ndarray


class Recogniser(NamedTuple):
    """`alone` turns the scores of `readout` into log-probabilities, with no model of time.

    `instrument_shares` [phases, instruments] is how much of each phase an instrument is in view.
    """

    layout: Layout
    familiar: Familiar
    workflow: hmm.PhaseHmm  # A field's name is its stored weights' name.
    instrument_shares: np.ndarray
    offline: Mode
    causal: Mode
    readout: Readout
    alone: Projection


class Probabilities(NamedTuple):
    phases: np.ndarray
    instruments: np.ndarray

    def tracks(
        self, labels: Sequence[str], instruments: Sequence[str], edges: np.ndarray
    ) -> dict[str, Track]:
        return {
            PHASES: Track(labels, edges, self.phases, exclusive=True),
            INSTRUMENTS: Track(instruments, edges, self.instruments),
        }


class Context(NamedTuple):
    """Each tick's `scores`, their operation's `offset` and their average `nearby`, all [..., n].

    All are 0 for an average operation's mean. Where a frame is not `seen`, its scores are 0.
    `seconds` is how much video the offset rests on.
    """

    seen: np.ndarray
    scores: np.ndarray
    offset: np.ndarray
    nearby: np.ndarray
    seconds: np.ndarray


class State(NamedTuple):
    """All that is remembered of the frames so far.

    `expected` is the belief about the next frame. `total` and `recent` are a plain and a decaying
    sum of the scores, and end with the same sum of the frames seen. `earlier` are the last few
    frames' features, for motion.
    """

    expected: hmm.Belief
    total: np.ndarray
    recent: np.ndarray
    earlier: tuple[np.ndarray, ...]


class Stepper(NamedTuple):
    """A recogniser at one frame rate. Motion looks `frames_back`."""

    recogniser: Recogniser
    step_seconds: float
    transitions: hmm.Transitions
    frames_back: int


def _counted(scores: np.ndarray) -> np.ndarray:
    """The scores with a last column of 1, so that a sum of rows counts them. Zeros for NaN."""
    rows = np.concatenate([scores, np.ones_like(scores[..., :1])], axis=-1)
    return np.where(np.isnan(scores[..., :1]), 0, rows)


def _context(rows: np.ndarray, total: np.ndarray, recent: np.ndarray, step: float) -> Context:
    offset = total[..., :-1] / (total[..., -1:] + PRIOR_SECONDS / step)
    nearby = recent[..., :-1] / np.maximum(recent[..., -1:], 1e-9)
    seen, offset = rows[..., -1:], np.broadcast_to(offset, nearby.shape)
    return Context(seen, rows[..., :-1], offset, nearby, step * total[..., -1:] + 0 * seen)


def context_of(scores: np.ndarray, step_seconds: float, causal: bool) -> Context:
    """For [ticks, n] scores."""
    rows, decay = _counted(scores), [1, -np.exp(-step_seconds / NEIGHBOUR_SECONDS)]
    before = lfilter([1], decay, rows, axis=0)
    if causal:
        return _context(rows, rows.cumsum(axis=0), before, step_seconds)
    after = lfilter([1], decay, rows[::-1], axis=0)[::-1]
    return _context(rows, rows.sum(axis=0), before + after - rows, step_seconds)


def looks_of(projection: Projection, context: Context) -> np.ndarray:
    own = context.scores - projection.offset_share * context.offset
    return own @ projection.weights + projection.bias


def evidence_weight(evidence_seconds: np.ndarray, step_seconds: float) -> np.ndarray:
    return np.minimum(step_seconds / evidence_seconds, 1)


def _observed(mode: Mode, context: Context, step_seconds: float) -> tuple[np.ndarray, np.ndarray]:
    weight = evidence_weight(mode.confidence.evidence_seconds, step_seconds)
    return looks_of(mode.projection, context), weight * context.seen


def softened(confidence: Confidence, beliefs: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    return softmax(confidence.power * np.log(beliefs + confidence.floor_after(seconds)), axis=-1)


def instrument_cues(context: Context, phases: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[..., instruments, 5]: its score, those nearby, their offset, the phase's odds, and 1."""
    own, nearby, offset = (
        part[..., len(shares) :] for part in (context.scores, context.nearby, context.offset)
    )
    return np.stack([own, nearby, offset, logit(phases @ shares), np.ones_like(own)], axis=-1)


def _probabilities(
    recogniser: Recogniser, mode: Mode, context: Context, beliefs: np.ndarray
) -> Probabilities:
    phases = softened(mode.confidence, beliefs, context.seconds)
    cues = instrument_cues(context, phases, recogniser.instrument_shares)
    return Probabilities(phases, context.seen * expit((cues * mode.cue_weights).sum(axis=-1)))


def at_step(recogniser: Recogniser, step_seconds: float) -> Stepper:
    back = -lag_ticks(recogniser.causal.readout.lags, step_seconds).min(initial=0)
    return Stepper(
        recogniser, step_seconds, hmm.transitions(recogniser.workflow, step_seconds), back
    )


def first_state(recogniser: Recogniser) -> State:
    mode = recogniser.causal
    workflow = hmm.from_anywhere(recogniser.workflow, mode.partial_share)
    nothing = np.zeros(len(mode.readout.bias) + 1)
    return State(hmm.first_belief(workflow, mode.appearance), nothing, nothing, ())


def usable_scores(
    recogniser: Recogniser,
    readout: Readout,
    features: np.ndarray,
    step_seconds: float,
    ticks: np.ndarray | None = None,
) -> np.ndarray:
    """`frame_scores`, which are NaN for unfamiliar frames too."""
    scores = frame_scores(readout, recogniser.layout, features, step_seconds, ticks)
    scores[are_unfamiliar(recogniser.familiar, recogniser.layout, features)] = np.nan
    return scores


def causal_step(model: Stepper, state: State, features: np.ndarray) -> tuple[State, Probabilities]:
    """Takes one frame's features, which are NaN for a frame that is blank or lost."""
    recogniser, mode, step = model.recogniser, model.recogniser.causal, model.step_seconds
    frames = (*state.earlier, features)
    row = _counted(usable_scores(recogniser, mode.readout, np.stack(frames), step)[-1])
    total, recent = state.total + row, state.recent * np.exp(-step / NEIGHBOUR_SECONDS) + row
    context = _context(row, total, recent, step)
    belief, _ = hmm.observe(mode.appearance, state.expected, *_observed(mode, context, step))
    found = _probabilities(recogniser, mode, context, hmm.by_phase(belief.states))
    earlier = frames[1:] if len(frames) > model.frames_back else frames
    return State(hmm.advance(model.transitions, belief), total, recent, earlier), found


def decode(
    recogniser: Recogniser, scores: np.ndarray, step_seconds: float, causal: bool
) -> tuple[Probabilities, np.ndarray]:
    """Every tick of a recording, from the scores of that mode's readout, and the HMM's evidence.

    If `causal`, it is what `causal_step` gives.
    """
    context, workflow = context_of(scores, step_seconds, causal), recogniser.workflow

    def decoded(mode: Mode) -> tuple[Probabilities, np.ndarray]:
        model = hmm.from_anywhere(workflow, mode.partial_share), step_seconds, mode.appearance
        beliefs, evidence = hmm.infer(*model, *_observed(mode, context, step_seconds), causal)
        return _probabilities(recogniser, mode, context, beliefs), evidence

    mode = recogniser.causal if causal else recogniser.offline
    is_short = len(scores) * step_seconds < _LONGEST_EXCERPT * hmm.time_in_states(workflow).sum()
    # A bundle of version 1 expects a whole operation, and takes off its mean. It is spared both
    # where a recording is short, and does not start and end as operations do.
    if is_short and not (causal or mode.partial_share):
        as_it_is = mode.projection._replace(offset_share=np.zeros(()))
        found = decoded(mode._replace(projection=as_it_is, partial_share=np.array(PARTIAL_SHARE)))
        ends = hmm.by_phase(np.stack([workflow.first, workflow.last]))
        if ((found[0].phases[[0, -1]] * ends).sum(1) < _LEAST_FITTING_END * ends.max(1)).any():
            return found
    return decoded(mode)


def each_frame(recogniser: Recogniser, scores: np.ndarray) -> Probabilities:
    """A control with no model of time, from the scores of `recogniser.readout`."""
    rows = _counted(scores)
    logs = rows[:, :-1] @ recogniser.alone.weights + recogniser.alone.bias
    return Probabilities(softmax(logs, axis=-1), rows[:, -1:] * expit(rows[:, logs.shape[1] : -1]))


def order_only(recogniser: Recogniser, ticks: int, step_seconds: float) -> Probabilities:
    """A control with no picture: what the HMM expects of a whole operation of this length."""
    nothing = np.zeros((ticks, len(recogniser.instrument_shares)))
    phases, _ = hmm.forward_backward(recogniser.workflow, step_seconds, nothing)
    return Probabilities(phases, phases @ recogniser.instrument_shares)
