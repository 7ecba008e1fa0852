"""Rank tests with their effects' 95% intervals, over units that are independent.

A unit, such as a surgeon, counts once however many cases it has. It is either compared with itself
or with the others, whichever lets more units take part.
"""

import bisect
import collections
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.05


class Point(NamedTuple):
    """One case. `x` is its group, or its number."""

    unit: Hashable
    x: Any
    value: float


class Effect(NamedTuple):
    """`used` are the units that took part. What too few of them cannot give is None."""

    test: str
    used: Sequence[Hashable]
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None


def _pairwise(*samples: np.ndarray) -> np.ndarray:
    """Sorted: the differences between two samples, or the means of two values of one."""
    if len(samples) == 2:
        return np.sort(np.subtract.outer(*samples), axis=None)
    [values] = samples
    return np.sort(np.add.outer(values, values)[np.triu_indices(len(values))] / 2)


@functools.cache
def _rejected(*sizes: int) -> int:
    """How many values at each end of `_pairwise` SciPy's test rejects, in samples with no ties."""
    first, *others = samples = np.split(np.random.default_rng(0).random(sum(sizes)), sizes[:-1])
    test = stats.mannwhitneyu if others else stats.wilcoxon
    shifts = _pairwise(*samples) - 1e-14

    def accepted(shift: float) -> bool:
        return bool(test(first - shift, *others).pvalue >= LEVEL)

    return bisect.bisect_left(shifts, True, hi=len(shifts) // 2, key=accepted)


def _estimate(*samples: np.ndarray) -> tuple[float, float | None, float | None]:
    """Hodges and Lehmann's, with its interval."""
    ordered, rank = _pairwise(*samples).tolist(), _rejected(*map(len, samples))
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (None, None)
    return float(np.median(ordered)), low, high


def _within_units(changes: dict[Hashable, float]) -> Effect:
    values, n = np.array(list(changes.values())), len(changes)
    if n < 2:
        return Effect("Wilcoxon signed-rank", list(changes))
    p = stats.wilcoxon(values).pvalue if np.count_nonzero(values) > 1 else 1
    return Effect("Wilcoxon signed-rank", list(changes), *_estimate(values), float(p))


def _by_unit(points: Iterable[Point]) -> dict[Hashable, list[Point]]:
    found = collections.defaultdict(list)
    for point in points:
        found[point.unit].append(point)
    return found


def unit_medians(points: Iterable[Point]) -> dict[Hashable, float]:
    return {k: float(np.median([x.value for x in its])) for k, its in _by_unit(points).items()}


def group_difference(first: Iterable[Point], second: Iterable[Point]) -> Effect:
    """How much larger the first group's values are."""
    one, other = unit_medians(first), unit_medians(second)
    changes = {unit: one[unit] - other[unit] for unit in one if unit in other}
    one, other = ({k: x for k, x in its.items() if k not in changes} for its in (one, other))
    n, m = len(one), len(other)
    if changes and len(changes) >= min(n, m):
        return _within_units(changes)
    if not (n and m):
        return Effect("Mann-Whitney U", [*one, *other])
    a, b = np.array(list(one.values())), np.array(list(other.values()))
    p = stats.mannwhitneyu(a, b).pvalue if len({*a, *b}) > 1 else 1
    return Effect("Mann-Whitney U", [*one, *other], *_estimate(a, b), float(p))


def trend(points: Iterable[Point]) -> Effect:
    """Theil and Sen's slope: the change of the value for each 1 of `x`."""
    units = {k: np.array([x[1:] for x in its], float).T for k, its in _by_unit(points).items()}
    varying = {unit: its for unit, its in units.items() if np.ptp(its[0])}
    if 2 * len(varying) > len(units):
        with np.errstate(invalid="ignore"):  # Of an interval that is not used.
            slopes = {k: float(stats.theilslopes(y, x).slope) for k, (x, y) in varying.items()}
        return _within_units(slopes)
    x, y = np.reshape([np.median(its, axis=1) for its in units.values()], (-1, 2)).T
    if len(x) < 3 or not np.ptp(x):
        return Effect("Kendall tau", list(units))
    if not np.ptp(y):
        return Effect("Kendall tau", list(units), 0.0, None, None, 1.0)
    with np.errstate(invalid="ignore"):
        slope, _, *ends = map(float, stats.theilslopes(y, x, 1 - LEVEL))
    # With under five points, not even the most extreme slopes make a 95% interval.
    low, high = ends if len(x) >= 5 and np.isfinite(ends).all() else (None, None)
    return Effect("Kendall tau", list(units), slope, low, high, float(stats.kendalltau(x, y)[1]))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them stays within the level."""
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()
