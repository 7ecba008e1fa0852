import itertools
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitvqa_jax.evaluation.benchmark import Scored
from pitvqa_jax.referral.calibration import (
    Target,
    apply_threshold,
    calibrate,
    fit_threshold,
    quality_at_coverage,
    risk_coverage,
)
from surgical_jax.errors import UserError

qualities = st.sampled_from([0, 0.5, 1])


@given(st.lists(st.tuples(st.integers(0, 3), qualities), min_size=1, max_size=5))
def test_the_curve_is_the_mean_over_every_order_of_tied_answers(answers):
    uncertainty, quality = np.array(answers).T
    orders = [list(order) for order in itertools.permutations(range(len(answers)))]
    risks = np.array(
        [[1 - quality[order[: n + 1]].mean() for n in range(len(order))] for order in orders]
    )
    ranked = risks[[(np.diff(uncertainty[order]) >= 0).all() for order in orders]]
    curve = risk_coverage(uncertainty, quality)
    assert curve["risk"] == pytest.approx(ranked.mean(0))
    assert curve["area"] == pytest.approx(ranked.mean())
    assert curve["random_area"] == pytest.approx(risks.mean())
    assert curve["best_area"] == pytest.approx(risks.mean(1).min())


def test_a_long_curve_is_thinned_but_its_area_is_not():
    quality = np.r_[np.ones(700), np.zeros(300)]
    curve = risk_coverage(np.arange(1000), quality, points=4)
    assert curve["coverage"] == [0.25, 0.5, 0.75, 1]
    assert curve["area"] == pytest.approx(sum((n - 700) / n for n in range(701, 1001)) / 1000)
    assert quality_at_coverage(np.arange(1000), quality, 0.8) == pytest.approx(7 / 8)


@given(
    st.lists(st.tuples(st.integers(0, 20), qualities), min_size=10, max_size=60),
    st.sampled_from([0, 0.25, 0.5]),
)
def test_the_threshold_is_the_highest_that_keeps_to_the_error_rate(answers, target):
    uncertainty, quality = np.array(answers).T
    allowed = [
        level
        for level in uncertainty
        if (uncertainty <= level).sum() >= 10 and 1 - quality[uncertainty <= level].mean() <= target
    ]
    fitted = fit_threshold(uncertainty, quality, error_rate=target)
    assert fitted.value == max(allowed, default=None)
    assert ("cannot be reached" in fitted.note) == (not allowed)
    if allowed:
        applied = apply_threshold(fitted.value, uncertainty, quality)
        assert (applied["coverage"], applied["error_rate"]) == pytest.approx(
            (fitted.coverage, fitted.error_rate)
        )


def test_a_threshold_for_a_coverage_holds_on_fresh_answers():
    rng = np.random.default_rng(0)
    uncertainty = rng.random((2, 5000))
    right = rng.random((2, 5000)) > uncertainty
    fitted = fit_threshold(uncertainty[0], right[0], coverage=0.7)
    fresh = apply_threshold(fitted.value, uncertainty[1], right[1])
    assert fitted.coverage == 0.7
    assert (fresh["coverage"], fresh["error_rate"]) == pytest.approx((0.7, 0.35), abs=0.03)
    assert apply_threshold(-1, uncertainty[1], right[1])["error_rate"] is None


def test_equal_uncertainties_cannot_give_a_coverage():
    fitted = fit_threshold(np.zeros(50), np.ones(50), coverage=0.8)
    assert fitted.value is None and "80.0% cannot be reached" in fitted.note


@pytest.mark.parametrize(
    ("uncertainty", "target", "message"),
    [
        ([1], {}, "one referral target"),
        ([1], {"coverage": 0.5, "error_rate": 0.1}, "one referral target"),
        ([1], {"coverage": 80}, "as 0.8"),
        ([1], {"error_rate": np.nan}, "as 0.1"),
        ([np.nan], {"coverage": 1}, "not finite"),
        ([1, 2], {"coverage": 1}, "each with an uncertainty"),
    ],
)
def test_bad_input_is_refused(uncertainty, target, message):
    with pytest.raises(UserError, match=message):
        fit_threshold(uncertainty, [1], **target)


def test_a_threshold_of_zero_is_a_threshold():
    entropies, right = [0.0] * 8 + [0.5] * 2, [1.0] * 8 + [0.0] * 2
    outcomes = {
        "entropy": entropies,
        "max_entropy": entropies,
        "exact_match": right,
        "rouge_l": right,
        "probability": [0.5] * 10,
        "kind": [""] * 10,
    }
    calibration = calibrate(Target("entropy", coverage=0.8), outcomes, ["a"])
    assert calibration.threshold == 0.0
    scored = Scored({"operations": ["a"], "notes": []}, outcomes, [])
    results = scored.with_referral(calibration).results
    assert "fitted on these operations" in results["notes"][0]
    assert results["referral"]["applied"]["coverage"] == 0.8
    answers = [types.SimpleNamespace(entropy=value) for value in (0.0, 1e-6)]
    assert [calibration.refers(answer) for answer in answers] == [False, True]
