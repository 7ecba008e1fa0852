"""Working through a batch in parts, so that only one part's activations are in memory."""

from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp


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
