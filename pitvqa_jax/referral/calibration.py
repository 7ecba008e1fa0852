"""Referring uncertain answers to a clinician: the risk-coverage curve, and a threshold on it.

Coverage is the share of questions that the model answers itself, and risk its error among those.
`quality` holds each answer's score from 0 to 1: exact match, or ROUGE-L as in the paper's figure.
A bundle keeps the threshold as a `Calibration`.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pitvqa_jax.referral.familiar import EXPLANATIONS, Reason
from surgical_jax.errors import UserError, unknown
from surgical_jax.operations import hashed_names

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


# Both uncertainties, "exact_match", "rouge_l" and each reason that `Familiar` objects with (as 0
# or 1), each with a value for every answer.
Outcomes = Mapping[str, Sequence[float]]
UNCALIBRATED = (
    "This model is uncalibrated: it has no referral threshold, so it refers no answer for being "
    "uncertain. Fit one with `pitvqa calibrate`."
)


@dataclasses.dataclass(frozen=True)
class Target:
    """What to fit: a coverage or an error rate, by the mean or the largest token entropy."""

    uncertainty: str = "entropy"
    coverage: float | None = None
    error_rate: float | None = None

    def __post_init__(self) -> None:
        if self.uncertainty not in UNCERTAINTIES:
            raise unknown("uncertainty", self.uncertainty, UNCERTAINTIES)
        check_target(coverage=self.coverage, error_rate=self.error_rate)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """`threshold` is None where none was fitted or the target was out of reach: see `note`."""

    target: Target = Target(coverage=1.0)
    threshold: float | None = None
    operations: tuple[str, ...] = ()
    note: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "operations", hashed_names(self.operations))  # It gets shared.

    def refers(self, answer: Any) -> bool | None:
        """Whether an answer, which has both entropies, goes to a clinician."""
        if self.threshold is None:
            return None
        return bool(getattr(answer, self.target.uncertainty) > self.threshold)

    def verdict(self, answer: Any, objection: Reason | None) -> tuple[bool | None, Reason | None]:
        """Whether it is referred and why, given what `Familiar` objects to."""
        if objection:
            return True, objection
        referred = self.refers(answer)
        return referred, "uncertain" if referred else None

    def describe(self) -> str:
        if self.threshold is None:
            return f"{self.note} {UNCALIBRATED}".strip()
        name = self.target.uncertainty.replace("_", " ")
        return (
            f"Answers whose {name} is above {self.threshold:.3g} are referred. "
            f"On the validation operations, where that was fitted: {self.note}"
        )


def calibrate(target: Target, outcomes: Outcomes, operations: Sequence[str]) -> Calibration:
    """Guessed questions are referred whatever their entropy, so they do not set the threshold."""
    judged = ~_flags(outcomes, "uncertain")
    if judged.size and not judged.any():
        return Calibration(note="The model only guesses at the validation questions.")
    fitted = fit_threshold(
        np.asarray(outcomes[target.uncertainty])[judged],
        np.asarray(outcomes["exact_match"])[judged],
        coverage=target.coverage,
        error_rate=target.error_rate,
    )
    guessed = int((~judged).sum())
    note = fitted.note + f" Another {guessed:,} are guesses, and always referred." * bool(guessed)
    return Calibration(target, fitted.value, tuple(operations), note)


def referral_results(outcomes: Outcomes, calibration: Calibration) -> dict[str, Any]:
    """Each uncertainty's risk-coverage curve, and what the stored checks do to the answers.

    Risk is the share of wrong answers, and under `rouge_l` one less ROUGE-L, as in the paper.
    """

    def curve(uncertainty: str, quality: str) -> dict[str, Any]:
        both = outcomes[uncertainty], outcomes[quality]
        at_80 = quality_at_coverage(*both, 0.8)
        return risk_coverage(*both) | {f"{quality}_at_80": at_80}

    results: dict[str, Any] = {
        name: curve(name, "exact_match") | {"rouge_l": curve(name, "rouge_l")}
        for name in UNCERTAINTIES
    }
    applied, reasons = None, _reasons(outcomes, calibration)
    if calibration.threshold is not None:
        # Referral for any reason, as an uncertainty of 1 against a threshold of 0.
        referred = np.any(list(reasons.values()), axis=0)
        applied = apply_threshold(0, referred, outcomes["exact_match"])
    return results | {
        "calibration": dataclasses.asdict(calibration),
        "applied": applied,
        "reasons": {reason: float(given.mean()) for reason, given in reasons.items()},
    }


def _flags(outcomes: Outcomes, reason: Reason) -> np.ndarray:
    return np.array(outcomes.get(reason, np.zeros(len(outcomes["exact_match"]))), bool)


def _reasons(outcomes: Outcomes, calibration: Calibration) -> dict[Reason, np.ndarray]:
    """For each reason, which answers are given it."""
    uncertainty = np.asarray(outcomes[calibration.target.uncertainty])
    reasons = {reason: _flags(outcomes, reason) for reason in EXPLANATIONS}
    if calibration.threshold is not None:
        objected = np.any(list(reasons.values()), axis=0)
        reasons["uncertain"] |= (uncertainty > calibration.threshold) & ~objected
    return reasons
