"""From an answer's probability to the chance that it is right.

A model is too sure of new operations, and more so about some kinds of question than others. So
this is Platt scaling with a slope and an offset for each kind, fitted on validation.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from surgical_jax.meanings import ABSENT, meaning_of, says_absent

_SUREST = 1 - 1e-4  # Beyond this, a probability is mostly rounding.
_PENALTY = 1.0  # On each weight's distance from no change, so that a rare kind follows the others.
_NEWTON_STEPS = 30
Trial = tuple[float, str, bool]  # An answer's probability and kind, and whether it was right.


def kind_of(question: str, answer: str) -> str:
    """Such as "where" or "phase". To say that a thing is absent is a kind of its own."""
    topics = " ".join(sorted(meaning_of(question).topics)).lower()
    return ABSENT if says_absent(answer) else topics


def _log_odds(probability: ArrayLike) -> np.ndarray:
    clipped = np.clip(np.asarray(probability, float), 1 - _SUREST, _SUREST)
    return np.log(clipped / (1 - clipped))


def _chance(log_odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(log_odds / 2)) / 2


@dataclasses.dataclass(frozen=True)
class Scale:
    """By default it leaves a probability as it is. `kinds` add to its slope and its offset."""

    slope: float = 1.0
    offset: float = 0.0
    kinds: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def confidences(self, probabilities: ArrayLike, kinds: Sequence[str]) -> np.ndarray:
        own = np.reshape([self.kinds.get(kind, (0, 0)) for kind in kinds], (-1, 2))
        slopes, offsets = np.transpose(own + np.array([self.slope, self.offset]))
        return _chance(slopes * _log_odds(probabilities) + offsets)

    def confidence(self, probability: float, question: str, answer: str) -> float:
        return float(self.confidences([probability], [kind_of(question, answer)])[0])


def fit_scale(probabilities: ArrayLike, kinds: Sequence[str], right: ArrayLike) -> Scale:
    """Penalised logistic regression, drawn towards the scale that changes nothing."""
    names, which = np.unique(kinds, return_inverse=True)
    line = np.column_stack([_log_odds(probabilities), np.ones(len(which))])
    inputs = np.hstack([line, *(line * (which == n)[:, None] for n in range(len(names)))])
    start = np.eye(inputs.shape[1])[0]
    weights = np.zeros_like(start)  # Newton's steps are safe from here, and not from far out.
    for _ in range(_NEWTON_STEPS):
        chances = _chance(inputs @ weights)
        slopes = inputs.T @ (chances - np.asarray(right)) + _PENALTY * (weights - start)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + _PENALTY * np.eye(len(start))
        weights -= np.linalg.solve(curvature, slopes)
    (slope, offset), *own = weights.reshape(-1, 2).tolist()
    return Scale(slope, offset, dict(zip(names.tolist(), own, strict=True)))
