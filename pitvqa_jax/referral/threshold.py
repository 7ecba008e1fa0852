"""Referring uncertain answers to a clinician: the risk-coverage curve, and a threshold on it.

Coverage is the share of questions that the model answers itself, and risk its error among those.
`quality` holds each answer's score from 0 to 1: exact match, or ROUGE-L as in the paper's figure.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from surgical_jax.errors import UserError

UNCERTAINTIES = ("entropy", "max_entropy")

# An error rate met on a handful of answers would be luck.
_LEAST_COVERAGE = 0.05
_LEAST_ANSWERS = 10
_COVERAGE_TOLERANCE = 0.05
_ROUNDING = 1e-9


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Answers more uncertain than `value` are referred. It is None if the target is out of reach.

    `coverage` and `error_rate` are those on the fitted answers; `note` says so in a sentence.
    """

    value: float | None
    coverage: float
    error_rate: float
    note: str


def risk_coverage(uncertainty: ArrayLike, quality: ArrayLike, points: int = 100) -> dict[str, Any]:
    """The curve at up to `points` coverages, and its area over all of them; lower is better.

    `random_area` is the area of referring at random, and `best_area` of referring the worst first.
    """
    risks = _risks(uncertainty, quality)
    answered = np.unique(np.ceil(np.arange(1, points + 1) * len(risks) / points).astype(int))
    return {
        "coverage": (answered / len(risks)).tolist(),
        "risk": risks[answered - 1].tolist(),
        "area": float(risks.mean()),
        "random_area": float(risks[-1]),
        "best_area": float(_risks(-np.asarray(quality, float), quality).mean()),
    }


def quality_at_coverage(uncertainty: ArrayLike, quality: ArrayLike, coverage: float) -> float:
    """The mean quality of the most certain answers: 0.8 refers the most uncertain 20%."""
    check_target(coverage=coverage)
    risks = _risks(uncertainty, quality)
    return float(1 - risks[_answers_for(coverage, len(risks)) - 1])


def apply_threshold(value: float, uncertainty: ArrayLike, quality: ArrayLike) -> dict[str, Any]:
    """What a threshold does to these answers. `error_rate` is None if it refers them all."""
    uncertainty, errors = _checked(uncertainty, quality)
    answered = uncertainty <= value
    return {
        "count": len(errors),
        "coverage": float(answered.mean()),
        "error_rate": float(errors[answered].mean()) if answered.any() else None,
        "error_rate_without_referral": float(errors.mean()),
    }


def check_target(*, coverage: float | None = None, error_rate: float | None = None) -> None:
    if (coverage is None) == (error_rate is None):
        raise UserError("Give one referral target: either a coverage or an error rate.")
    if coverage is not None and not 0 < coverage <= 1:
        raise UserError(f"The coverage is {coverage}. Give a share above 0 and up to 1, as 0.8.")
    if error_rate is not None and not 0 <= error_rate < 1:
        raise UserError(f"The error rate is {error_rate}. Give a share from 0 to under 1, as 0.1.")


def fit_threshold(
    uncertainty: ArrayLike,
    quality: ArrayLike,
    *,
    coverage: float | None = None,
    error_rate: float | None = None,
) -> Threshold:
    """The lowest threshold that gives `coverage`, or the highest that keeps to `error_rate`."""
    check_target(coverage=coverage, error_rate=error_rate)
    levels, answered, errors = _levels(uncertainty, quality)
    total, risks = int(answered[-1]), errors / answered

    def at(index: int, shortfall: str = "") -> Threshold:
        share, risk = float(answered[index] / total), float(risks[index])
        note = f"{share:.1%} of {total:,} questions answered, with {risk:.1%} of those wrong."
        return Threshold(None if shortfall else float(levels[index]), share, risk, shortfall + note)

    if coverage is not None:
        wanted = _answers_for(coverage, total)
        index = int(np.searchsorted(answered, wanted))
        if answered[index] - wanted <= _COVERAGE_TOLERANCE * total:
            return at(index)
        reason = "too many answers are equally uncertain"
        return at(index, f"A coverage of {coverage:.1%} cannot be reached: {reason}. Nearest: ")
    least = min(total, max(_LEAST_ANSWERS, _answers_for(_LEAST_COVERAGE, total)))
    candidates = np.flatnonzero(answered >= least)
    within = candidates[risks[candidates] - _ROUNDING <= error_rate]
    if within.size:
        return at(within[-1])
    best = candidates[risks[candidates].argmin()]
    return at(best, f"An error rate of {error_rate:.1%} cannot be reached. Nearest: ")


def _answers_for(coverage: float, total: int) -> int:
    return max(1, math.ceil(coverage * total - _ROUNDING))


def _checked(uncertainty: ArrayLike, quality: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    uncertainty, errors = np.asarray(uncertainty, float), 1 - np.asarray(quality, float)
    if uncertainty.ndim != 1 or uncertainty.shape != errors.shape or not errors.size:
        raise UserError("Referral needs at least one answer, each with an uncertainty and a score.")
    if not np.isfinite(uncertainty).all():
        raise UserError("Some uncertainties are not finite numbers, so they cannot be ranked.")
    return uncertainty, errors


def _levels(uncertainty: ArrayLike, quality: ArrayLike) -> tuple[np.ndarray, ...]:
    """Each distinct uncertainty, with the count and the summed error of the answers up to it."""
    uncertainty, errors = _checked(uncertainty, quality)
    levels, level_of, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    return levels, counts.cumsum(), np.bincount(level_of, errors).cumsum()


def _risks(uncertainty: ArrayLike, quality: ArrayLike) -> np.ndarray:
    """The risk after 1, 2, ... answers. Ties share their errors, so row order does not matter."""
    _, answered, errors = _levels(uncertainty, quality)
    counts = np.arange(1, answered[-1] + 1)
    return np.interp(counts, np.r_[0, answered], np.r_[0, errors]) / counts
