"""Lets JAX's cuDNN attention run on CPU devices.

Only the two innermost kernels are replaced, by the equation. JAX's own checks of shapes and types,
its gradient rule and its partitioning run as they do on a GPU. On a GPU nothing is replaced.
"""

import functools

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.interpreters import mlir


def _attention(query, key, value, bias, key_lengths, *, scale, variadic_args, mask_type, **_):
    """The output, and each query's log of the sum of exponentials."""
    assert mask_type in (cudnn.MaskType.NO_MASK, cudnn.MaskType.PADDING)
    assert len(query) == len(key) == len(value)
    wide_query, wide_key, wide_value = (x.astype(jnp.float32) for x in (query, key, value))
    scores = scale * jnp.einsum("btnh,bsnh->bnts", wide_query, wide_key)
    if variadic_args[0]:
        # cuDNN gives the gradient of a bias that all rows share, with a table for each head.
        assert bias.shape == (1, *scores.shape[1:]) and bias.dtype == query.dtype
        scores += bias
    if mask_type == cudnn.MaskType.PADDING:
        assert key_lengths.shape == (len(key),)
        real = jnp.arange(key.shape[1]) < key_lengths[:, None, None, None]
        scores = jnp.where(real, scores, -jnp.inf)
    output = jnp.einsum("bnts,bsnh->btnh", jax.nn.softmax(scores), wide_value)
    return output.astype(query.dtype), jax.nn.logsumexp(scores, -1)


def _forward(query, key, value, bias, _, key_lengths, *unused, is_training, **settings):
    return _attention(query, key, value, bias, key_lengths, **settings)[: 1 + is_training]


def _backward(query, key, value, bias, _, key_lengths, *others, **settings):
    def output(*inputs):
        return _attention(*inputs, key_lengths, **settings)[0]

    gradients = jax.vjp(output, query, key, value, bias)[1](others[-1])
    return gradients[: 3 + settings["variadic_args"][1]]


@functools.cache
def _register_kernels():
    for primitive, kernel in [
        (cudnn._dot_product_attention_fwd_p, _forward),
        (cudnn._dot_product_attention_bwd_p, _backward),
    ]:
        mlir.register_lowering(primitive, mlir.lower_fun(kernel), platform="cpu")


def stand_in(replace=setattr):
    """A test passes `monkeypatch.setattr`, so that the next one finds no cuDNN again."""
    if jax.default_backend() == "cpu":
        _register_kernels()
        replace(cudnn, "check_cudnn_version", lambda: 91000)
