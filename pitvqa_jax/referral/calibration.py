"""The referral threshold as a bundle keeps it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pitvqa_jax.referral import threshold as thresholds
from pitvqa_jax.referral.reasons import EXPLANATIONS, Reason
from pitvqa_jax.referral.threshold import UNCERTAINTIES, check_target
from surgical_jax.errors import unknown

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
    fitted = thresholds.fit_threshold(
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
        at_80 = thresholds.quality_at_coverage(*both, 0.8)
        return thresholds.risk_coverage(*both) | {f"{quality}_at_80": at_80}

    results: dict[str, Any] = {
        name: curve(name, "exact_match") | {"rouge_l": curve(name, "rouge_l")}
        for name in UNCERTAINTIES
    }
    applied, reasons = None, _reasons(outcomes, calibration)
    if calibration.threshold is not None:
        # Referral for any reason, as an uncertainty of 1 against a threshold of 0.
        referred = np.any(list(reasons.values()), axis=0)
        applied = thresholds.apply_threshold(0, referred, outcomes["exact_match"])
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
