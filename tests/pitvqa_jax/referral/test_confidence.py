import types

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

from pitvqa_jax.referral.calibration import Calibration, Target, calibrate, referral_results
from pitvqa_jax.referral.confidence import Scale, fit_scale
from surgical_jax.weights.bundle import restore_dataclass

DEFAULT = Target(error_rate=0.1)


def answers(seed, count=4000, skill=1.0):
    """An overconfident model, which is worse at phases than it is at places."""
    rng = np.random.default_rng(seed)
    odds, kinds = rng.normal(3, 3, count), rng.choice(["phase", "where"], count)
    right = rng.random(count) < expit(skill * odds / 2 - (kinds == "phase"))
    scores = dict.fromkeys(("entropy", "max_entropy"), -odds)
    scores |= dict.fromkeys(("exact_match", "rouge_l"), right.astype(float))
    return scores | {"probability": expit(odds), "kind": kinds}


def test_the_scale_is_the_penalised_logistic_regression():
    given = answers(0, 200)
    odds, right = logit(given["probability"].clip(1e-4, 1 - 1e-4)), given["exact_match"]

    def loss(x):
        own = np.where(given["kind"] == "phase", x[2] * odds + x[3], x[4] * odds + x[5])
        scores, penalty = x[0] * odds + x[1] + own, (x[0] - 1) ** 2 + np.sum(x[1:] ** 2)
        return np.sum(np.logaddexp(0, scores) - right * scores) + penalty / 2

    scale = fit_scale(given["probability"], given["kind"], right)
    found = scale.slope, scale.offset, *scale.kinds["phase"], *scale.kinds["where"]
    assert found == pytest.approx(minimize(loss, np.zeros(6)).x, abs=1e-3)
    assert Scale().confidence(0.7, "Why?", "So.") == pytest.approx(0.7)


def test_the_default_bounds_the_error_of_new_answers_and_confidence_is_their_chance():
    calibration, new = calibrate(DEFAULT, answers(0), ["a"]), answers(1)
    results = referral_results(new, calibration)
    assert results["applied"]["error_rate"] == pytest.approx(0.1, abs=0.025)
    assert results["confidence"]["area"] < results["entropy"]["area"]
    confidence = calibration.scale.confidences(new["probability"], new["kind"])
    for kind in ("phase", "where"):
        its = new["kind"] == kind
        assert confidence[its].mean() == pytest.approx(new["exact_match"][its].mean(), abs=0.03)


def test_a_model_that_cannot_reach_it_says_so_and_refers_everything():
    calibration = calibrate(DEFAULT, answers(0, skill=0), ["a"])
    assert calibration.refers(types.SimpleNamespace(confidence=1.0))
    assert "refers every answer. An error rate of 10.0% cannot" in calibration.describe()


def test_invented_answers_are_bounded_too_and_scored_apart():
    present = answers(0)
    invented = {name: values[:300] for name, values in answers(1).items()}
    invented["exact_match"] = np.zeros(300)
    both = {name: np.r_[present[name], invented[name]] for name in present}
    both["absent"] = np.arange(4300) >= 4000
    lax = referral_results(both, calibrate(DEFAULT, present, ["a"]))
    results = referral_results(both, calibrate(DEFAULT, both, ["a"]))
    assert results["absent"]["invented"] <= 0.1 < lax["absent"]["invented"]
    assert (results["applied"]["count"], results["absent"]["count"]) == (4000, 300)


def test_a_released_calibration_still_refers_by_entropy():
    stored = {"target": {"uncertainty": "entropy", "coverage": 0.8}, "threshold": 0.2}
    calibration = restore_dataclass(Calibration, stored)
    replies = (types.SimpleNamespace(entropy=x, confidence=0) for x in (0.1, 0.3))
    assert list(map(calibration.refers, replies)) == [False, True]


def test_trials_on_other_operations_temper_a_kind_that_validation_found_easy():
    hard = [(0.99, "phase", n % 2 == 0) for n in range(2000)]
    scales = (calibrate(DEFAULT, answers(0), ["a"], trials).scale for trials in ([], hard))
    alone, pooled = (scale.confidences([0.99] * 2, ["phase", "where"]) for scale in scales)
    assert pooled[0] < alone[0] - 0.1 and pooled[1] == pytest.approx(alone[1], abs=0.01)
