"""What the train step needs from a model. It involves no data library."""

import dataclasses
from collections.abc import Callable
from typing import Any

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
