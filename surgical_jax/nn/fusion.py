"""The forms that XLA needs to be fast on a CPU. Most tell it where to stop fusing.

It copies a cheap operation into each of its users, however long the chain. A transformer's residual
stream is one chain of additions, so each layer's gradient would be summed anew from all the layers
above it. Constants are copied in too, so layers that differ in one cannot share a compiled kernel.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from surgical_jax.nn import precision

Values = TypeVar("Values")


@jax.jit
def unfused(values: Values) -> Values:
    """The same values, written to memory once. So are their gradients.

    It needs `compilation.compiler_options`, without which XLA drops the barrier before it fuses.
    """
    return jax.lax.platform_dependent(values, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def recomputed(function: Callable[..., Values]) -> Callable[..., Values]:
    """On a CPU, keeps only its inputs for the backward pass. It suits cheap work on large arrays.

    Computing that again saves memory, and takes about as long as Linux needs to hand that over.
    """
    return functools.partial(
        jax.lax.platform_dependent, cpu=jax.checkpoint(function), default=function
    )


def for_each_row(shared: jax.Array, rows: int) -> jax.Array:
    """`shared`, to be added to each of a batch's rows.

    On a CPU it is repeated by a product with ones, so that its gradient is a product too. As a sum
    over the rows, the gradient is fused with the work before it, and takes several times as long.
    """
    shape = (rows, *shared.shape)

    def by_product(x: jax.Array) -> jax.Array:
        return precision.matmul(jnp.ones((rows, 1), x.dtype), x.reshape(1, -1)).reshape(shape)

    return jax.lax.platform_dependent(
        shared, cpu=by_product, default=lambda x: jnp.broadcast_to(x, shape)
    )


def _summed_in_float32(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _gradients(factors: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array, ...]:
    (x, kernel), g = factors, g.astype(jnp.bfloat16)
    by_x = jnp.inner(g, kernel, preferred_element_type=jnp.float32)
    return by_x.astype(x.dtype), _summed_in_float32(unfused(x.T), g).astype(kernel.dtype)


_on_a_cpu = jax.custom_vjp(_summed_in_float32)
_on_a_cpu.defvjp(lambda *factors: (_summed_in_float32(*factors), factors), _gradients)


def dense_product(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """The `dot_general` of a Flax layer whose input has two axes. The result is float32.

    A CPU uses its bfloat16 instructions only for such a result, and only if the left factor is not
    transposed, so there the gradients are written in that form too. It also sums a bias's gradient
    many times faster in float32.
    """
    if x.dtype != jnp.bfloat16:
        return precision.matmul(x, kernel)
    return jax.lax.platform_dependent(
        x, kernel, cpu=_on_a_cpu, default=lambda a, b: (a @ b).astype(jnp.float32)
    )
