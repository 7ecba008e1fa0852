import jax
import numpy as np
from scipy import stats

from surgical_jax.nn.noise import example_seeds, random_bits, split_seeds


def draws(step, purpose="a"):
    seeds = split_seeds(example_seeds(jax.random.key(step), np.arange(16)), 4)
    return np.asarray(random_bits(seeds, purpose, (32, 64))) / 2**32


def test_draws_are_uniform():
    assert stats.kstest(draws(0).ravel(), "uniform").pvalue > 0.01


def test_rows_places_steps_and_purposes_are_unrelated():
    first = draws(0) < 0.1
    others = [np.roll(first, 1, axis) for axis in range(3)]
    for other in (*others, draws(1) < 0.1, draws(0, "b") < 0.1):
        assert stats.binomtest(int(np.sum(first & other)), first.size, 0.01).pvalue > 0.001
