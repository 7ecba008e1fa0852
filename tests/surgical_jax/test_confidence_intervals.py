import numpy as np
import pytest
import scipy.stats

from surgical_jax.reports.confidence_intervals import score_intervals


def interval_of_mean(values, sizes=None):
    sizes = np.ones(len(values)) if sizes is None else sizes

    def score(counts):
        return {"mean": counts @ (values * sizes) / (counts @ sizes), "none": None}

    found = score_intervals(score, len(values))
    assert list(found) == ["mean"]
    return found["mean"]


@pytest.mark.parametrize("count", [5, 40])
def test_a_mean_gets_student_s_interval(count):
    values = np.random.default_rng(0).normal(5, size=count)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert interval_of_mean(values) == pytest.approx(list(expected))


@pytest.mark.parametrize("count", [40, 3000])
def test_many_groups_agree_with_scipy_s_bootstrap(count):
    values = np.random.default_rng(0).exponential(size=count)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", n_resamples=999, rng=1)
    tolerance = 0.05 * np.sqrt(40 / count)
    assert interval_of_mean(values) == pytest.approx(expected.confidence_interval, abs=tolerance)


@pytest.mark.parametrize("operations", [5, 7, 32])
@pytest.mark.parametrize("shape", [(8, 2), (4, 6)])
def test_95_percent_intervals_cover_the_truth_that_often(operations, shape):
    """Operations differ in length and in accuracy, which is skewed for a good model."""
    rng, truth = np.random.default_rng(0), shape[0] / sum(shape)
    ends = np.array(
        [
            interval_of_mean(rng.beta(*shape, operations), rng.lognormal(0, 0.4, operations))
            for _ in range(1000)
        ]
    )
    assert 0.92 <= np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) <= 0.98
    assert ends.min() >= 0 and ends.max() <= 1


def test_equal_scores_and_too_few_groups():
    assert interval_of_mean(np.ones(6)) == [1, 1]
    assert score_intervals(lambda counts: {"mean": 0.5}, 4) is None
