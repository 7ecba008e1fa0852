"""Rematerialisation that also saves memory on a CPU.

There XLA merges `jax.checkpoint`'s second forward pass with the first, and so keeps every
activation after all. It cannot merge what runs inside a conditional.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import lift
from flax.linen.transforms import lift_transform

from surgical_jax.nn.layers import Compute


def _backward(pull_back: Callable[[Any], Any], cotangents: Any) -> Any:
    def gradients() -> Any:
        found = pull_back(cotangents)
        return jax.tree.map(lambda x: None if x.dtype == jax.dtypes.float0 else x, found)

    def never() -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(gradients))

    # On a CPU the barrier hides that the condition is always true. On accelerators the compiler
    # can see it, and removes the conditional.
    always = jax.lax.platform_dependent(
        cpu=lambda: jax.lax.optimization_barrier(jnp.array(True)), default=lambda: jnp.array(True)
    )
    return jax.lax.cond(always, gradients, never)


def _recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda *args: jax.vjp(jax.checkpoint(function), *args), _backward)
    return wrapped


def _lifted(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(make_scope: Any, repack: Any, variables: Any, rngs: Any, *args: Any) -> Any:
        def pure(variables: Any, rngs: Any, *args: Any) -> Any:
            scope = make_scope(variables, rngs)
            return method(scope, *args), repack(scope)

        return _recomputed(pure)(variables, rngs, *args)

    return lift.pack(call, (True,), (True,), (True,), name="remat")


def rematerialised(module: type[nn.Module], compute: Compute) -> Any:
    """The module, with its activations recomputed in the backward pass if `compute` asks."""
    return lift_transform(_lifted, module) if compute.remat else module
