"""What is called float32 must be multiplied as float32, which a CPU does whatever it is told."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import ours
from benchmarks.workload import WORKLOADS
from pitvqa_jax.modeling.adapters import merged_kernel
from surgical_jax.nn import precision
from surgical_jax.nn.layers import Compute, Linear
from tests.support.products import float32_products


def test_a_float32_layer_keeps_all_its_bits_on_this_device():
    x, kernel = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    found = Linear(256, use_bias=False).apply({"params": {"kernel": kernel}}, x)
    np.testing.assert_allclose(found, x.astype(np.float64) @ kernel, atol=2e-4)


def test_only_float32_pays_for_it():
    wide, narrow = jnp.ones((2, 2)), jnp.ones((2, 2), jnp.bfloat16)
    assert float32_products(jnp.matmul, wide, wide)[1]
    assert "HIGHEST" in str(jax.make_jaxpr(precision.matmul)(narrow, wide))
    assert "HIGHEST" not in str(jax.make_jaxpr(precision.matmul)(narrow, narrow))


def test_adapters_merge_at_full_precision():
    weights = {"lora_a": jnp.ones((4, 2)), "lora_b": jnp.ones((2, 6)), "mora": jnp.ones((2, 2))}
    exact, rounded = float32_products(merged_kernel, jnp.ones((4, 6)), weights)
    assert len(exact) == 3 and not rounded


@pytest.mark.integration
@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (ours.vidlpro_objective, "float32"),
        (ours.vidlpro_objective, "bfloat16"),  # Its heads and similarities stay in float32.
        (ours.pitvqa_objective, "float32"),
    ],
)
def test_no_float32_product_of_a_loss_is_rounded(build, dtype):
    objective, batch = build(WORKLOADS["tiny"], Compute(dtype))
    batch["example"], key = np.arange(len(batch["tokens"])), jax.random.key(0)
    params, loss = jax.eval_shape(objective.init, key), functools.partial(objective.loss, key=key)
    exact, rounded = float32_products(loss, params, batch)
    assert exact and not rounded
    assert jax.eval_shape(loss, params, batch)[0].dtype == jnp.float32
