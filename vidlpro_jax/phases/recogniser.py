"""From frame features to the probabilities of phases and instruments.

1. A linear readout gives each frame a score for every phase and instrument.
2. The operation's own mean score is taken off, which removes much of the patient and the camera.
3. The phase scores become evidence for a hidden Markov model of their order and durations.
4. An instrument's probability comes from its score, its neighbours' in time, and the phase.

`causal_step` does all this for one frame, as a pure function. `decode` does it for a recording.
vidlpro_jax/export/phase_step.py repeats `causal_step` for ONNX, and a test holds the two together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, logit, softmax

from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track
from vidlpro_jax.phases.hmm import PhaseHmm, by_phase, forward_backward, observe, transitions

# An operation's mean score starts as if this much of an average operation had been seen.
PRIOR_SECONDS = 240
# An instrument's score is averaged with its neighbours', whose weight decays at this scale.
NEIGHBOUR_SECONDS = 6
_FRAMES_AT_ONCE = 256


class Readout(NamedTuple):
    """Scores are `features @ weights + bias`: a column for each phase, then for each instrument."""

    weights: np.ndarray
    bias: np.ndarray


class Classifier(NamedTuple):
    """The phases' log-likelihoods are `(scores - offset_share * offset) @ weights + bias`."""

    offset_share: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


class Confidence(NamedTuple):
    """Frames that follow each other are not independent, which two corrections allow for.

    It takes `evidence_seconds` of video to count as one observation. And the HMM's beliefs
    are softened to `(belief + floor) ** power`, which keeps their order.
    """

    evidence_seconds: np.ndarray
    floor: np.ndarray
    power: np.ndarray


class Mode(NamedTuple):
    """What differs between offline and causal use. `cue_weights` is [instruments, cues]."""

    classifier: Classifier
    confidence: Confidence
    cue_weights: np.ndarray


class Recogniser(NamedTuple):
    """`usual_scores` are an average operation's means, and `alone` judges a frame by itself.

    `instrument_shares` [phases, instruments] is how much of each phase an instrument is in view.
    """

    readout: Readout
    usual_scores: np.ndarray
    workflow: PhaseHmm  # A field's name is its stored weights' name.
    instrument_shares: np.ndarray
    offline: Mode
    causal: Mode
    alone: Classifier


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


class Decoded(NamedTuple):
    offline: Probabilities
    causal: Probabilities
    each_frame: Probabilities


class Context(NamedTuple):
    """Each tick's `scores`, their operation's `offset` and their average `nearby`, all [..., n].

    All are 0 for an average operation's mean. Where a frame is not `seen`, its scores are 0.
    """

    seen: np.ndarray
    scores: np.ndarray
    offset: np.ndarray
    nearby: np.ndarray


class State(NamedTuple):
    """All that is remembered of the frames so far.

    `expected` is the belief about the next frame. `total` and `recent` are a plain and a decaying
    sum of the scores, and end with the same sum of the frames seen.
    """

    expected: np.ndarray
    total: np.ndarray
    recent: np.ndarray


class Stepper(NamedTuple):
    """A recogniser at one frame rate."""

    recogniser: Recogniser
    step_seconds: float
    transitions: np.ndarray


def frame_scores(readout: Readout, features: np.ndarray) -> np.ndarray:
    """For [frames, width]. A blank frame's features are NaN, and so are its scores."""
    parts = np.array_split(features, len(features) // _FRAMES_AT_ONCE + 1)
    return np.concatenate([part.astype(float) @ readout.weights for part in parts]) + readout.bias


def _counted(scores: np.ndarray) -> np.ndarray:
    """The scores with a last column of 1, so that a sum of rows counts them. Zeros for NaN."""
    rows = np.concatenate([scores, np.ones_like(scores[..., :1])], axis=-1)
    return np.where(np.isnan(scores[..., :1]), 0, rows)


def _context(rows: np.ndarray, total: np.ndarray, recent: np.ndarray, step: float) -> Context:
    offset = total[..., :-1] / (total[..., -1:] + PRIOR_SECONDS / step)
    nearby = recent[..., :-1] / np.maximum(recent[..., -1:], 1e-9)
    return Context(rows[..., -1:], rows[..., :-1], np.broadcast_to(offset, nearby.shape), nearby)


def contexts(scores: np.ndarray, step_seconds: float) -> tuple[Context, Context]:
    """The offline and the causal one, for [ticks, n] scores less the usual ones."""
    rows, decay = _counted(scores), [1, -np.exp(-step_seconds / NEIGHBOUR_SECONDS)]
    before, after = lfilter([1], decay, rows, axis=0), lfilter([1], decay, rows[::-1], axis=0)[::-1]
    return (
        _context(rows, rows.sum(axis=0), before + after - rows, step_seconds),
        _context(rows, rows.cumsum(axis=0), before, step_seconds),
    )


def log_likelihoods(classifier: Classifier, context: Context) -> np.ndarray:
    own = context.scores - classifier.offset_share * context.offset
    return context.seen * (own @ classifier.weights + classifier.bias)


def evidence_weight(evidence_seconds: np.ndarray, step_seconds: float) -> np.ndarray:
    return np.minimum(step_seconds / evidence_seconds, 1)


def _evidence(mode: Mode, context: Context, step_seconds: float) -> np.ndarray:
    weight = evidence_weight(mode.confidence.evidence_seconds, step_seconds)
    return weight * log_likelihoods(mode.classifier, context)


def softened(confidence: Confidence, beliefs: np.ndarray) -> np.ndarray:
    return softmax(confidence.power * np.log(beliefs + confidence.floor), axis=-1)


def instrument_cues(context: Context, phases: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[..., instruments, 5]: its score, those nearby, their offset, the phase's odds, and 1."""
    own, nearby, offset = (
        part[..., len(shares) :] for part in (context.scores, context.nearby, context.offset)
    )
    return np.stack([own, nearby, offset, logit(phases @ shares), np.ones_like(own)], axis=-1)


def _probabilities(
    recogniser: Recogniser, mode: Mode, context: Context, beliefs: np.ndarray
) -> Probabilities:
    phases = softened(mode.confidence, beliefs)
    cues = instrument_cues(context, phases, recogniser.instrument_shares)
    return Probabilities(phases, context.seen * expit((cues * mode.cue_weights).sum(axis=-1)))


def at_step(recogniser: Recogniser, step_seconds: float) -> Stepper:
    return Stepper(recogniser, step_seconds, transitions(recogniser.workflow, step_seconds))


def first_state(recogniser: Recogniser) -> State:
    nothing = np.zeros(len(recogniser.usual_scores) + 1)
    return State(recogniser.workflow.first, nothing, nothing)


def causal_step(model: Stepper, state: State, features: np.ndarray) -> tuple[State, Probabilities]:
    """Takes one frame's features, which are NaN for a frame that is blank or lost."""
    recogniser, step = model.recogniser, model.step_seconds
    row = _counted(frame_scores(recogniser.readout, features[None])[0] - recogniser.usual_scores)
    total, recent = state.total + row, state.recent * np.exp(-step / NEIGHBOUR_SECONDS) + row
    context = _context(row, total, recent, step)
    belief = observe(state.expected, _evidence(recogniser.causal, context, step))
    found = _probabilities(recogniser, recogniser.causal, context, by_phase(belief))
    return State(belief @ model.transitions, total, recent), found


def decode(recogniser: Recogniser, scores: np.ndarray, step_seconds: float) -> Decoded:
    """Every tick of a recording, from its `frame_scores`. `causal` is what `causal_step` gives."""
    offline, causal = contexts(scores - recogniser.usual_scores, step_seconds)
    evidence = [
        _evidence(recogniser.offline, offline, step_seconds),
        _evidence(recogniser.causal, causal, step_seconds),
    ]
    so_far, overall = forward_backward(recogniser.workflow, step_seconds, np.stack(evidence, 1))
    alone = offline.scores @ recogniser.alone.weights + recogniser.alone.bias
    in_view = offline.seen * expit(offline.scores[:, alone.shape[1] :])
    return Decoded(
        _probabilities(recogniser, recogniser.offline, offline, overall[:, 0]),
        _probabilities(recogniser, recogniser.causal, causal, so_far[:, 1]),
        Probabilities(softmax(alone, axis=-1), in_view),
    )
