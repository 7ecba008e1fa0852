import itertools

import numpy as np
import pytest
import scipy.linalg

from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.fitting.durations import duration_scores
from vidlpro_jax.phases.intervals import duration_intervals


def workflow(*seconds):
    return hmm.fit_hmm([hmm.Visits(np.arange(len(seconds)), np.array(seconds))] * 4, len(seconds))


def test_paths_come_as_often_as_enumerating_them_says():
    model, evidence = workflow(2.0, 2.0), np.random.default_rng(0).normal(size=(4, 2))
    step, phase = scipy.linalg.expm(model.rates), np.arange(18) // 9
    chances = []
    for path in itertools.product(range(2), repeat=4):
        states = model.first * (phase == path[0])
        for each in path[1:]:
            states = states @ step * (phase == each)
        chances.append(states @ model.last * np.exp(evidence[range(4), path].sum()))
    alternatives = np.stack([-evidence, evidence], axis=1)
    paths = hmm.sample_paths(model, 1, alternatives, np.ones(20_000, int))
    found = np.bincount([8, 4, 2, 1] @ paths, minlength=16) / 20_000
    np.testing.assert_allclose(found, chances / np.sum(chances), atol=0.01)


@pytest.mark.parametrize("step", [1, 0.1], ids=["each tick", "pooled"])
def test_an_interval_is_wide_only_where_the_pictures_say_nothing(step):
    phases = np.repeat([0, 1, 2], round(100 / step))
    evidence, seconds = 5 * step * np.eye(3)[phases], np.full(len(phases), step)
    evidence[round(160 / step) : round(240 / step)] = 0
    seconds[: round(20 / step)] = 0
    first, *others = duration_intervals(workflow(100.0, 100, 100), step, evidence, seconds, phases)
    assert 70 < first[0] < 80 < first[1] < 90
    for low, high in others:
        assert 50 < low < 75 and 125 < high < 150


def test_errors_bias_and_coverage_leave_out_a_phase_that_nobody_saw():
    durations = [[[10, 14, 9, 20], [0, 0, 0, 1]], [[20, 18, 15, 19], [0, 6, 0, 8]]]
    found = duration_scores(np.array(durations, float), ["a", "b"])
    a, b = found["durations"]["by_label"].values()
    assert (a["error_seconds"], a["bias_seconds"], a["coverage"]) == (3, 1, 0.5)
    assert (b["count"], b["bias_seconds"], b["deviation_seconds"]) == (1, 6, None)
    assert (found["duration_error_seconds"], found["durations"]["width_seconds"]) == (4, 8)
