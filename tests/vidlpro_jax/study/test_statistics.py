import numpy as np
import pytest
from scipy import stats

from vidlpro_jax.study.statistics import Point, group_difference, holm, trend


def points(values, name):
    return [Point((name, number), name, value) for number, value in enumerate(values)]


@pytest.mark.parametrize("sizes", [(4, 4), (5, 7), (19, 10)])
def test_an_interval_holds_the_shifts_that_scipys_test_accepts(sizes):
    a, b = (np.random.default_rng(size + n).lognormal(size=size) for n, size in enumerate(sizes))
    effect = group_difference(points(a, "a"), points(b, "b"))
    assert effect.p == stats.mannwhitneyu(a, b).pvalue
    assert stats.mannwhitneyu(a - effect.difference + 1e-9, b).pvalue > 0.9
    for end, outwards in ((effect.low, -1e-9), (effect.high, 1e-9)):
        assert stats.mannwhitneyu(a - end - outwards, b).pvalue < 0.05
        assert stats.mannwhitneyu(a - end + outwards, b).pvalue > 0.05


def test_too_few_units_give_no_interval():
    effect = group_difference(points([5, 6, 7, 8], "a"), points([1, 2], "b"))
    assert (effect.difference, effect.low, effect.high) == (5, None, None)


def test_units_in_both_groups_are_compared_with_themselves():
    before = 100.0 * np.arange(8)
    after = before + np.arange(1, 9)
    sides = ([Point(unit, "", x) for unit, x in enumerate(its)] for its in (after, before))
    effect = group_difference(*sides)
    assert (effect.difference, effect.p) == (4.5, stats.wilcoxon(after, before).pvalue)
    assert 0 < effect.low < 4.5 < effect.high


def test_a_trend_is_scipys_and_within_units_ignores_their_levels():
    x, y = np.arange(12), np.random.default_rng(0).normal(np.arange(12))
    effect, slope = trend(map(Point, x, x, y)), stats.theilslopes(y, x)
    assert effect[2:] == (slope[0], *slope[2:], stats.kendalltau(x, y).pvalue)
    # Each surgeon gets quicker, though those who came later are slower.
    learning = [Point(unit, 9 * unit + n, 99 * unit - n) for unit in range(6) for n in range(3)]
    assert trend(learning).difference == -1


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.6])


def test_surgeons_who_differ_give_few_false_findings_only_as_units():
    random, found = np.random.default_rng(0), {"unit": [], "case": []}
    for _ in range(200):
        values = np.exp(random.normal(0, 0.4, (2, 6, 1)) + random.normal(0, 0.2, (2, 6, 5)))
        for kind, depth in (("unit", 2), ("case", 3)):
            cases = [Point(place[:depth], "", x) for place, x in np.ndenumerate(values)]
            found[kind].append(group_difference(cases[:30], cases[30:]).p < 0.05)
    assert np.mean(found["unit"]) <= 0.07 < 0.2 < np.mean(found["case"])
