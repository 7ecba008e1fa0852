"""What the train step needs from a model. It involves no data library.

A batch may be worked through in parts, so that only one part's activations are in memory.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array

from surgical_jax.weights.trees import Params

# Arrays whose first axis is the batch. "example" numbers the rows within the global batch.
Batch = dict[str, Any]
Metrics = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Objective:
    """A model's random start, its loss and what it trains. Names are flat, as in `trees`."""

    init: Callable[[Array], Params]
    # (parameters, batch, the step's key) -> the loss, and terms to log.
    loss: Callable[[Params, Batch, Array], tuple[Array, Metrics]]
    trains: Callable[[str], bool] = lambda name: True
    # A factor on the learning rate.
    rate_scale: Callable[[str], float] = lambda name: 1.0
    # Whether the loss and its terms are sums over rows, so that the step may accumulate
    # micro-batches. Otherwise the loss does its own micro-batching.
    additive: bool = False
    # Applied to the flat trained parameters after each update, to keep some within bounds.
    constrain: Callable[[Params], Params] = lambda params: params


def lowest_layers(stack: str, count: int) -> tuple[str, ...]:
    """How the parameter names of a stack's lowest layers begin: "text/layer_0/" and so on."""
    return tuple(f"{stack}_{index}/" for index in range(count))


def all_but(frozen: tuple[str, ...]) -> Callable[[str], bool]:
    """An `Objective.trains` that freezes each parameter whose name begins with one of `frozen`."""
    return lambda name: not name.startswith(frozen)


def _split(batch: Any, parts: int) -> Any:
    # Rows are dealt to the parts in turn, so that every part is spread over all devices.
    return jax.tree.map(lambda x: einops.rearrange(x, "(n p) ... -> p n ...", p=parts), batch)


def map_in_parts(function: Callable[[Any], Any], batch: Any, parts: int) -> Any:
    """`function(batch)`, for a function that treats each row on its own.

    Differentiating it runs each part's forward pass again. The loss on top of it sees the whole
    batch, which plain gradient accumulation would not give a contrastive term.
    """
    if parts == 1:
        return function(batch)
    outputs = jax.lax.map(jax.checkpoint(function, prevent_cse=False), _split(batch, parts))
    return jax.tree.map(lambda x: einops.rearrange(x, "p n ... -> (n p) ..."), outputs)


def sum_over_parts(function: Callable[[Any], Any], batch: Any, parts: int) -> Any:
    """`function(batch)`, for a function whose outputs are sums over the rows."""
    if parts == 1:
        return function(batch)
    split = _split(batch, parts)
    function = jax.jit(function)  # Traced once for both uses.
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], split))

    def add(total: Any, part: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(part)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), split)[0]
