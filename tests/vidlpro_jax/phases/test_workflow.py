import itertools

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from vidlpro_jax.phases.hmm import (
    STATES_PER_PHASE,
    Appearance,
    Visits,
    fit_hmm,
    forward_backward,
    from_anywhere,
    infer,
    plain_evidence,
    time_in_states,
    transitions,
    visits_of,
)

IN_ORDER = [Visits(np.arange(3), np.array([200.0, 600, 100]) * pace) for pace in (0.8, 1, 1.3)]


def decoded(workflow, step, evidence):
    ones = np.ones((len(evidence), 1))
    plain = workflow, step, plain_evidence(evidence.shape[1]), evidence, ones
    return infer(*plain, causal=True)[0], infer(*plain, causal=False)[0]


def test_forward_backward_equals_the_sum_over_every_path():
    workflow = fit_hmm([Visits(np.array([0, 1, 0]), np.array([20.0, 30, 10]))], 2)
    evidence, step = np.random.default_rng(0).normal(size=(3, 2)), transitions(workflow, 10)[0]
    so_far, overall = np.zeros((2, 2)), np.zeros((3, 2))
    for path in itertools.product(range(2 * STATES_PER_PHASE), repeat=3):
        phases = np.array(path) // STATES_PER_PHASE
        seen = np.exp(evidence[range(3), phases])
        two = workflow.first[path[0]] * seen[0] * step[path[:2]] * seen[1]
        so_far[1, phases[1]] += two
        overall[range(3), phases] += two * step[path[1:]] * seen[2] * workflow.last[path[2]]
    found = decoded(workflow, 10, evidence)
    np.testing.assert_allclose(found[0][1], so_far[1] / so_far[1].sum())
    np.testing.assert_allclose(found[1], overall / overall.sum(axis=1, keepdims=True))
    assert forward_backward(workflow, 10, evidence)[1] == pytest.approx(np.log(overall[0].sum()))


@pytest.mark.parametrize("order", [(0, 2), (0, 1, 0, 1, 2), (2, 1, 0), (1,)], ids=str)
def test_an_order_that_training_never_saw_stays_possible(order):
    truth = np.repeat(order, 40)
    _, overall = decoded(fit_hmm(IN_ORDER, 3), 4, 0.7 * np.eye(3)[truth])
    assert tuple(visits_of(overall.argmax(axis=1), 4).phases) == order


def test_a_flicker_is_ignored_and_the_frame_rate_hardly_matters():
    truth = np.repeat([0, 1, 2], [200, 600, 100])
    seen = np.where((np.arange(900) // 8 == 50), 2, truth)
    workflow = fit_hmm(IN_ORDER, 3)
    fine, coarse = (
        decoded(workflow, step, 0.1 * step * np.eye(3)[seen[::step]])[1] for step in (1, 4)
    )
    assert np.mean(fine.argmax(axis=1) == truth) > 0.99
    np.testing.assert_allclose(fine[1::4], coarse, atol=0.05)


def test_an_unlabelled_stretch_continues_its_phase():
    phases, seconds = visits_of(np.array([-1, 2, -1, 2, 0, -1, 1, -1]), 4)
    assert (phases.tolist(), seconds.tolist()) == ([2, 0, 1], [12, 8, 4])


def test_the_inferred_offset_gives_the_likelihood_of_a_gaussian_with_a_shared_term():
    rng, count, weight, variance = np.random.default_rng(0), 6, 0.5, 0.4
    workflow = from_anywhere(fit_hmm(IN_ORDER, 3), 1)
    means, looks = rng.normal(size=(3, 3)), rng.normal(size=(count, 3))
    appearance = Appearance(means, np.array(variance), np.array(100))
    # Steps are so short that the phase cannot change.
    found = infer(workflow, 1e-9, appearance, looks, np.full((count, 1), weight), True)[0]
    oracle = multivariate_normal(cov=np.eye(count) / weight + variance)
    logs = [oracle.logpdf((looks - mean).T).sum() for mean in means]
    prior = workflow.first.reshape(3, -1).sum(axis=1)
    np.testing.assert_allclose(found[-1], softmax(logs + np.log(prior)), atol=1e-6)


def test_an_operation_is_expected_to_last_as_those_of_training():
    seconds = time_in_states(fit_hmm(IN_ORDER * 10, 3)).reshape(3, -1).sum(axis=1)
    np.testing.assert_allclose(seconds, [200, 600, 100], rtol=0.35)
