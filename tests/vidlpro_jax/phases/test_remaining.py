import numpy as np

from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.remaining import Survival


def test_the_remaining_time_is_that_of_operations_drawn_from_the_model():
    visits = [hmm.Visits(np.arange(3), np.array(x)) for x in ([90.0, 300, 60], [60.0, 500, 90])]
    workflow, rng, start = hmm.fit_hmm(visits, 3), np.random.default_rng(0), 12
    leaving = -np.diag(workflow.rates)
    jumps = (workflow.rates / leaving[:, None] + np.eye(27)).cumsum(axis=1)
    states, seconds = np.full(20_000, start), np.zeros(20_000)
    while (going := states < 27).any():
        seconds[going] += rng.exponential(1 / leaving[states[going]])
        states[going] = (jumps[states[going]] < rng.random((going.sum(), 1))).sum(axis=1)
    # The states favour the first phase, but the calibrated phases decide.
    belief = np.eye(27)[0] + 0.01 * np.eye(27)[start] + 1e-12
    found = Survival.of(workflow).remaining(belief, np.array([0.0, 1, 0]))
    np.testing.assert_allclose(found, np.quantile(seconds, [0.5, 0.05, 0.95]), rtol=0.04)
