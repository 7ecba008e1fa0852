"""Which operations differ from the rest of their archive, and why a person should look at them.

A finding can be an unusual operation as well as a mistake of the model.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from surgical_jax.tables.quantities import clock_time
from surgical_jax.timeline.timeline import REVIEWED, SYNTHETIC_MODEL
from vidlpro_jax.archive.summaries import Summary, phases_of

ORDER, LENGTH, CONFIDENCE, RECORDING = "order", "length", "confidence", "recording"
LEAST_COMPARED = 4

_RARE_SHARE = 0.05  # Of the other operations.
_DEVIATIONS = 3
_MAD_TO_DEVIATION = 1.4826
# Few operations give a poor estimate of the spread, so they must differ by more.
_FEW, _LEAST_RATIO, _LEAST_RATIO_OF_FEW = 10, 2, 3
_LOW_CONFIDENCE, _LEAST_CONFIDENCE_DROP = 0.6, 0.1
_MOST_UNPHASED_SHARE = 0.1
_MOST_ORDER_FINDINGS = 3

Step = tuple[str | None, str | None]
"""A change of phase. None stands before the first phase and after the last."""


@dataclasses.dataclass(frozen=True)
class Finding:
    """`severity` is 1 at the threshold, and grows beyond it."""

    operation: str
    kind: str
    reason: str
    severity: float


def whole_seconds(seconds: float) -> str:
    return clock_time(1000 * round(seconds))


def _outliers(values: Mapping[str, float]) -> Iterator[tuple[str, float, float]]:
    """The name, the median and the severity, for each of the positive values that is far out.

    Lengths are skewed, so their logarithms are compared, by the median absolute deviation.
    """
    if len(values) < LEAST_COMPARED:
        return
    logs = np.log(list(values.values()))
    distances, median = np.abs(logs - np.median(logs)), float(np.median(list(values.values())))
    least = math.log(_LEAST_RATIO if len(values) >= _FEW else _LEAST_RATIO_OF_FEW)
    limit = max(_DEVIATIONS * _MAD_TO_DEVIATION * float(np.median(distances)), least)
    for name, distance in zip(values, distances.tolist(), strict=True):
        if distance > limit:
            yield name, median, distance / limit


def _unusual_lengths(summaries: Sequence[Summary]) -> Iterator[Finding]:
    lengths = [("The recording", {each.name: each.seconds for each in summaries})]
    lengths += [
        (label, {each.name: each.phases.get(label, 0) for each in summaries})
        for label in phases_of(summaries)
    ]
    for subject, seconds in lengths:
        for name, median, severity in _outliers({k: v for k, v in seconds.items() if v}):
            own, usual = whole_seconds(seconds[name]), whole_seconds(median)
            reason = f"{subject} lasts {own}, and the median is {usual}."
            yield Finding(name, LENGTH, reason, severity)


def _steps(summary: Summary) -> dict[Step, float]:
    """When each change first comes."""
    visits = [(None, 0.0), *summary.order, (None, summary.seconds)] if summary.order else []
    steps: dict[Step, float] = {}
    for (before, _), (after, time) in itertools.pairwise(visits):
        steps.setdefault((before, after), time)
    return steps


def _rare(name: str, what: str, alike: int, others: int) -> Finding | None:
    """`alike` of the `others` share the trait that `what` describes."""
    if others + 1 < LEAST_COMPARED or alike > _RARE_SHARE * others:
        return None
    company = f"like only {alike:,} of the {others:,} others" if alike else "unlike any other"
    severity = 1 + max(math.log10(_RARE_SHARE * others / max(alike, 0.5)), 0) / 2
    return Finding(name, ORDER, f"{what}, {company}.", severity)


def _unusual_orders(summaries: Sequence[Summary]) -> Iterator[Finding]:
    summaries = [each for each in summaries if each.order]
    # For each operation, a trait that others may share and the words for it.
    traits: list[dict[object, str]] = []
    for summary in summaries:
        absent = [label for label, seconds in summary.phases.items() if not seconds]
        traits.append({label: f"It has no {label}" for label in absent})
        for (before, after), time in _steps(summary).items():
            change = f"It goes from {before} to {after} at {whole_seconds(time)}"
            words = f"It starts with {after}" if before is None else change
            traits[-1][before, after] = f"It ends with {before}" if after is None else words
    counts = collections.Counter(trait for own in traits for trait in own)
    for summary, own in zip(summaries, traits, strict=True):
        rarest = sorted(own, key=counts.__getitem__)[:_MOST_ORDER_FINDINGS]
        found = (_rare(summary.name, own[x], counts[x] - 1, len(summaries) - 1) for x in rarest)
        yield from filter(None, found)
    stretches = {each.name: each.changes + 1.0 for each in summaries}
    for name, median, severity in _outliers(stretches):
        if stretches[name] > median:
            changes = f"{stretches[name] - 1:,.0f} times, and the median is {median - 1:,.0f}"
            yield Finding(name, ORDER, f"Its phase changes {changes}.", severity)


def _low_confidence(summaries: Sequence[Summary], calibrated: bool) -> Iterator[Finding]:
    """A confidence that is not calibrated means something only beside the others."""
    means = {each.name: each.confidence for each in summaries if each.confidence is not None}
    if not means:
        return
    values = np.array(list(means.values()))
    median, floor = float(np.median(values)), _LOW_CONFIDENCE * calibrated
    limit = floor
    if len(means) >= LEAST_COMPARED:
        spread = _DEVIATIONS * _MAD_TO_DEVIATION * float(np.median(np.abs(values - median)))
        limit = max(floor, median - max(spread, _LEAST_CONFIDENCE_DROP))
    for name, mean in means.items():
        if mean < limit:
            # Rounded down, or 59.6% would read as "60%, under 60%".
            why = f"and the median is {median:.0%}" if limit > floor else f"under {floor:.0%}"
            reason = f"Its mean confidence is {math.floor(round(100 * mean, 2))}%, {why}."
            yield Finding(name, CONFIDENCE, reason, 1 + (limit - mean) / _LEAST_CONFIDENCE_DROP)


def _poor_recordings(summaries: Sequence[Summary]) -> Iterator[Finding]:
    for each in summaries:
        for notice in (x for x in each.notices if x != SYNTHETIC_MODEL):  # The page says that once.
            yield Finding(each.name, RECORDING, notice, 1 + min(each.lost / each.seconds, 1))
        if (share := sum(each.unphased.values()) / each.seconds) > _MOST_UNPHASED_SHARE:
            reason = f"{share:.0%} of it has no phase: {' or '.join(each.unphased)}."
            yield Finding(each.name, RECORDING, reason, 1 + 2 * (share - _MOST_UNPHASED_SHARE))


def worth_checking(summaries: Sequence[Summary], calibrated: bool) -> dict[str, list[Finding]]:
    """The findings of each operation that has any: the most severe first, and the reviewed last."""
    findings: dict[str, list[Finding]] = {}
    for finding in itertools.chain(
        _unusual_orders(summaries),
        _unusual_lengths(summaries),
        _low_confidence(summaries, calibrated),
        _poor_recordings(summaries),
    ):
        findings.setdefault(finding.operation, []).append(finding)
    reviewed = {each.name for each in summaries if each.source == REVIEWED}
    order = sorted(findings, key=lambda x: (x in reviewed, -sum(f.severity for f in findings[x])))
    return {name: findings[name] for name in order}
