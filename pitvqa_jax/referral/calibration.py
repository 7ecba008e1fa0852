"""Referring uncertain answers to a clinician: the risk-coverage curve, and a threshold on it.

Coverage is the share of questions that the model answers itself, and risk its error among those.
`quality` holds each answer's score from 0 to 1: exact match, or ROUGE-L as in the paper's figure.
A bundle keeps the threshold as a `Calibration`.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pitvqa_jax.referral.confidence import Scale, Trial, fit_scale
from pitvqa_jax.referral.familiar import EXPLANATIONS, Reason
from surgical_jax.errors import UserError, unknown
from surgical_jax.meanings import ABSENT
from surgical_jax.operations import hashed_names

ENTROPIES = ("entropy", "max_entropy")
UNCERTAINTIES = ("confidence", *ENTROPIES)
DEFAULT_ERROR_RATE = 0.1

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
    allows: Callable[[np.ndarray], np.ndarray] = np.isfinite,
) -> Threshold:
    """The lowest threshold that gives `coverage`, or the highest that keeps to `error_rate`.

    The latter must also be one that `allows` passes.
    """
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
    within = candidates[(risks[candidates] - _ROUNDING <= error_rate) & allows(levels[candidates])]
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


# With a value for every answer: both entropies, its "probability" and "kind", "exact_match",
# "rouge_l", and as 0 or 1, each reason that `Familiar` objects with and whether the question is
# about an "absent" thing.
Outcomes = Mapping[str, Sequence[Any]]
UNCALIBRATED = (
    "This model is uncalibrated: it has no referral threshold, so it refers no answer for being "
    "uncertain. Fit one with `pitvqa calibrate`."
)


def as_uncertainty(measure: str, values: ArrayLike) -> np.ndarray:
    """So that higher is always less sure."""
    return np.asarray(values, float) * (-1 if measure == "confidence" else 1)


@dataclasses.dataclass(frozen=True)
class Target:
    """What to fit: a coverage or an error rate, by confidence or by either token entropy."""

    uncertainty: str = "confidence"
    coverage: float | None = None
    error_rate: float | None = None

    def __post_init__(self) -> None:
        if self.uncertainty not in UNCERTAINTIES:
            raise unknown("uncertainty", self.uncertainty, UNCERTAINTIES)
        check_target(coverage=self.coverage, error_rate=self.error_rate)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """An answer is referred if its confidence is below `threshold`, or its entropy above.

    That is None where none was fitted, or a coverage was out of reach: see `note`. Where an error
    rate was, the threshold lets no answer through.
    """

    target: Target = Target(coverage=1.0)
    threshold: float | None = None
    operations: tuple[str, ...] = ()
    note: str = ""
    scale: Scale = dataclasses.field(default_factory=Scale)

    def __post_init__(self) -> None:
        object.__setattr__(self, "operations", hashed_names(self.operations))  # It gets shared.

    @property
    def refers_all(self) -> bool:
        return self.threshold == _UNREACHABLE[self.target.uncertainty]

    def too_unsure(self, values: ArrayLike) -> np.ndarray:
        measure = self.target.uncertainty
        return as_uncertainty(measure, values) > as_uncertainty(measure, self.threshold or 0)

    def refers(self, answer: Any) -> bool | None:
        """Whether an answer, which has a confidence and both entropies, goes to a clinician."""
        if self.threshold is None:
            return None
        return bool(self.too_unsure(getattr(answer, self.target.uncertainty)))

    def verdict(self, answer: Any, objection: Reason | None) -> tuple[bool | None, Reason | None]:
        """Whether it is referred and why, given what `Familiar` objects to."""
        if objection:
            return True, objection
        referred = self.refers(answer)
        return referred, "uncertain" if referred else None

    def describe(self) -> str:
        if self.threshold is None:
            return f"{self.note} {UNCALIBRATED}".strip()
        if self.refers_all:
            return (
                f"This model refers every answer. {self.note} Train it on more operations, or "
                "accept more errors with `pitvqa calibrate`."
            )
        name = self.target.uncertainty.replace("_", " ")
        side = "below" if name == "confidence" else "above"
        return (
            f"Answers whose {name} is {side} {self.threshold:.3g} are referred. "
            f"On the validation operations, where that was fitted: {self.note}"
        )


_UNREACHABLE = {"confidence": 2.0, "entropy": -1.0, "max_entropy": -1.0}
_LEAST_CONFIDENCE = 0.5  # To keep to an error rate is no reason to give a likely error.


def calibrate(
    target: Target, outcomes: Outcomes, operations: Sequence[str], trials: Sequence[Trial] = ()
) -> Calibration:
    """Answers that are referred for another reason do not set the threshold.

    The target is met on the questions whose premise holds. The others are often easy, and their
    number is our own choice. But they must keep to an error rate too.

    `trials` on other operations join in fitting the confidence, which then carries over better.
    """
    judged = ~np.any([_flags(outcomes, reason) for reason in EXPLANATIONS], axis=0)
    absent, measure = _flags(outcomes, ABSENT), target.uncertainty
    if judged.size and not (judged & ~absent).any():
        note = "No validation question is one that the model can vouch for."
        threshold = None if target.error_rate is None else _UNREACHABLE[measure]
        return Calibration(target, threshold, tuple(operations), note)
    right = np.asarray(outcomes["exact_match"])
    own = zip(outcomes["probability"], outcomes["kind"], right, strict=True)
    scale = fit_scale(*zip(*itertools.compress(own, judged), *trials, strict=True))
    doubts = as_uncertainty(measure, _measures(outcomes, scale)[measure])

    def allows(levels: np.ndarray) -> np.ndarray:
        def answered(among: np.ndarray) -> np.ndarray:
            return np.searchsorted(np.sort(doubts[judged & among]), levels, side="right")

        rate = (target.error_rate or 0) + _ROUNDING
        overall = answered(right == 0) <= rate * answered(judged)
        invented = answered(absent & (right == 0)) <= rate * absent.sum()
        return overall & invented & (measure != "confidence" or levels <= -_LEAST_CONFIDENCE)

    fitted = fit_threshold(
        doubts[judged & ~absent],
        right[judged & ~absent],
        coverage=target.coverage,
        error_rate=target.error_rate,
        allows=allows,
    )
    threshold = None if fitted.value is None else float(as_uncertainty(measure, fitted.value))
    if threshold is None and target.error_rate is not None:
        threshold = _UNREACHABLE[measure]
    others = int((~judged & ~absent).sum())
    note = fitted.note + f" Another {others:,} are referred for other reasons." * bool(others)
    return Calibration(target, threshold, tuple(operations), note, scale)


def referral_results(outcomes: Outcomes, calibration: Calibration) -> dict[str, Any]:
    """Each uncertainty's risk-coverage curve, and what the stored checks do to the answers.

    Risk is the share of wrong answers, and under `rouge_l` one less ROUGE-L, as in the paper.
    Questions about absent things count only under `absent`, unless there are no others.
    """
    measures, absent = _measures(outcomes, calibration.scale), _flags(outcomes, ABSENT)
    main, right = ~absent | absent.all(), np.asarray(outcomes["exact_match"])

    def curve(measure: str, quality: str) -> dict[str, Any]:
        both = as_uncertainty(measure, measures[measure])[main], np.asarray(outcomes[quality])[main]
        at_80 = quality_at_coverage(*both, 0.8)
        return risk_coverage(*both) | {f"{quality}_at_80": at_80}

    results: dict[str, Any] = {
        name: curve(name, "exact_match") | {"rouge_l": curve(name, "rouge_l")}
        for name in UNCERTAINTIES
    }
    reasons = {reason: _flags(outcomes, reason) for reason in EXPLANATIONS}
    referred, applied = np.any(list(reasons.values()), axis=0), None
    if calibration.threshold is not None:
        unsure = calibration.too_unsure(measures[calibration.target.uncertainty]) & ~referred
        reasons["uncertain"] |= unsure
        referred |= unsure
        # Referral for any reason, as an uncertainty of 1 against a threshold of 0.
        applied = apply_threshold(0, referred[main], right[main])
    if absent.any():
        invented = ~referred & (np.asarray(outcomes["kind"]) != ABSENT) & (right == 0)
        results[ABSENT] = apply_threshold(0, referred[absent], right[absent])
        results[ABSENT]["invented"] = float(invented[absent].mean())
    return results | {
        "calibration": dataclasses.asdict(calibration),
        "applied": applied,
        "reasons": {reason: float(given[main].mean()) for reason, given in reasons.items()},
    }


def _flags(outcomes: Outcomes, name: str) -> np.ndarray:
    return np.array(outcomes.get(name, np.zeros(len(outcomes["exact_match"]))), bool)


def _measures(outcomes: Outcomes, scale: Scale) -> Outcomes:
    confidence = scale.confidences(outcomes["probability"], outcomes["kind"]).tolist()
    return {"confidence": confidence} | {name: outcomes[name] for name in ENTROPIES}
