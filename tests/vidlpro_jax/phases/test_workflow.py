import itertools

import numpy as np
import pytest

from vidlpro_jax.phases.hmm import (
    STATES_PER_PHASE,
    Visits,
    fit_hmm,
    forward_backward,
    transitions,
    visits_of,
)

IN_ORDER = [Visits(np.arange(3), np.array([200.0, 600, 100]) * pace) for pace in (0.8, 1, 1.3)]


def test_forward_backward_equals_the_sum_over_every_path():
    workflow = fit_hmm([Visits(np.array([0, 1, 0]), np.array([20.0, 30, 10]))], 2)
    evidence, step = np.random.default_rng(0).normal(size=(3, 2)), transitions(workflow, 10)
    so_far, overall = np.zeros((2, 2)), np.zeros((3, 2))
    for path in itertools.product(range(2 * STATES_PER_PHASE), repeat=3):
        phases = np.array(path) // STATES_PER_PHASE
        seen = np.exp(evidence[range(3), phases])
        two = workflow.first[path[0]] * seen[0] * step[path[:2]] * seen[1]
        so_far[1, phases[1]] += two
        overall[range(3), phases] += two * step[path[1:]] * seen[2] * workflow.last[path[2]]
    found = forward_backward(workflow, 10, evidence)
    np.testing.assert_allclose(found[0][1], so_far[1] / so_far[1].sum())
    np.testing.assert_allclose(found[1], overall / overall.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("order", [(0, 2), (0, 1, 0, 1, 2), (2, 1, 0), (1,)], ids=str)
def test_an_order_that_training_never_saw_stays_possible(order):
    truth = np.repeat(order, 40)
    _, overall = forward_backward(fit_hmm(IN_ORDER, 3), 4, 0.7 * np.eye(3)[truth])
    assert tuple(visits_of(overall.argmax(axis=1), 4).phases) == order


def test_a_flicker_is_ignored_and_the_frame_rate_hardly_matters():
    truth = np.repeat([0, 1, 2], [200, 600, 100])
    seen = np.where((np.arange(900) // 8 == 50), 2, truth)
    workflow = fit_hmm(IN_ORDER, 3)
    fine, coarse = (
        forward_backward(workflow, step, 0.1 * step * np.eye(3)[seen[::step]])[1] for step in (1, 4)
    )
    assert np.mean(fine.argmax(axis=1) == truth) > 0.99
    np.testing.assert_allclose(fine[1::4], coarse, atol=0.05)


def test_an_unlabelled_stretch_continues_its_phase():
    phases, seconds = visits_of(np.array([-1, 2, -1, 2, 0, -1, 1, -1]), 4)
    assert (phases.tolist(), seconds.tolist()) == ([2, 0, 1], [12, 8, 4])
