import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surgical_jax.nn import attention
from surgical_jax.nn.attention import KeysValues
from surgical_jax.nn.layers import Dropout


def inputs(queries, keys):
    draw = np.random.default_rng(0).standard_normal
    q, k, v = (draw((2, 3, length, 8), np.float32) for length in (queries, keys, keys))
    return q, KeysValues(k, v), draw((3, queries, keys), np.float32)


@pytest.mark.parametrize(("queries", "keys"), [(4, 4), (5, 7)])
def test_plain_attention_is_the_equation(queries, keys):
    q, (k, v), bias = inputs(queries, keys)
    mask = np.arange(keys) < np.array([keys, 2])[:, None, None]
    weights = np.exp(q @ k.swapaxes(2, 3) / 8**0.5 + bias) * mask[:, None]
    found = jax.jit(attention.plain_attention)(q, KeysValues(k, v), bias, mask)
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)


@pytest.mark.parametrize(("queries", "keys"), [(4, 4), (1, 3), (5, 7)])
def test_plain_attention_has_the_gradients_of_jaxs_own(queries, keys):
    def reference(q, source, bias):
        return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, *source)), bias[None])

    def gradients(kernel):
        return jax.jit(jax.grad(lambda x: jnp.sum(kernel(*x) ** 3)))(inputs(queries, keys))

    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
    jax.tree.map(close, gradients(attention.plain_attention), gradients(reference))


@pytest.mark.parametrize("biased", [True, False])
def test_padding_to_even_lengths_changes_no_output_or_gradient(biased):
    def with_gradients(kernel):
        given = inputs(5, 7)[: 2 + biased]
        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.value_and_grad(lambda x: jnp.sum(kernel(*x) ** 3)))(given)

    found = with_gradients(functools.partial(attention.fused_attention, implementation="xla"))
    expected = with_gradients(attention.plain_attention)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), found, expected
    )


def test_the_check_of_the_fused_kernel(caplog, monkeypatch):
    check, sound = attention.fused_agrees.__wrapped__, attention.fused_attention
    assert jax.jit(lambda: check(2, (5, 5), 8, True, "xla"))()
    assert not check(2, (5, 5), 7, True, "cudnn")  # No cuDNN takes heads of 7.
    assert "in place of cuDNN's" in caplog.text

    def forgets_the_bias_gradient(q, source, bias, implementation):
        return sound(q, source, jax.lax.stop_gradient(bias), implementation)

    monkeypatch.setattr(attention, "fused_attention", forgets_the_bias_gradient)
    assert not check(2, (5, 5), 8, True, "xla")


def test_dropout_follows_the_example_and_not_its_place():
    @jax.jit
    def dropped(examples):
        return Dropout(0.25).apply({}, jnp.ones((3, 4000)), examples)

    first, second = (
        np.asarray(dropped(np.array([0, 1, 2]))),
        np.asarray(dropped(np.array([2, 7, 0]))),
    )
    assert (first[[2, 0]] == second[[0, 2]]).all()
    assert (first[1] != second[1]).any()
    assert [np.mean(first == 0), first.mean()] == pytest.approx([0.25, 1], abs=0.02)
