"""Where XLA must stop fusing on a CPU.

It copies a cheap operation into each of its users, however long the chain. A transformer's residual
stream is one chain of additions, so each layer's gradient would be summed anew from all the layers
above it. Constants are copied in too, so layers that differ in one cannot share a compiled kernel.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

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
