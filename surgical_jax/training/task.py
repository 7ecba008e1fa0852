"""What the trainer needs from a model and its data."""

import dataclasses
from collections.abc import Generator
from typing import Any, Protocol

import numpy as np

from surgical_jax.training.objective import Batch, Objective
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.bundle import Bundle
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.trees import Params


@dataclasses.dataclass(frozen=True)
class RunOutputs:
    """What a finished run leaves behind. The trainer writes it, on the first host."""

    bundle: Bundle
    results: dict[str, Any]
    report: str  # HTML
    summary: str  # A few lines for the terminal.


class Task(Protocol):
    """Building one checks the config and the data, and compiles nothing.

    Every host calls every method, in the same order.
    """

    objective: Objective
    unit: str  # What throughput counts: "clips" or "pairs".
    steps_per_epoch: float
    data_fingerprint: str
    # The key of `evaluate` whose highest value picks the final weights. None keeps the last.
    best_by: str | None

    def pretrained(self) -> LazyParams:
        """The parameters that do not start at random. Not called when resuming."""

    def init_from_data(self, params: Params, placement: Placement) -> Params:
        """Flat parameters that start from the training data instead. Not called when resuming."""

    def prepare(self, params: Params, placement: Placement) -> None:
        """Work to do once before the first batch, such as encoding frames with frozen weights."""

    def batches(self, first_step: int, rows: np.ndarray) -> Generator[Batch, None, None]:
        """This host's `rows` of every global batch from `first_step` on, as NumPy arrays.

        An optional "count" array says how many units each row holds. The trainer adds "example".
        """

    def evaluate(self, params: Params, placement: Placement) -> dict[str, float]:
        """Held-out scores to log during training, the same on every host."""

    def finish(
        self, params: Params, placement: Placement, history: list[dict[str, Any]]
    ) -> RunOutputs:
        """Scores the final weights. `history` holds the lines of metrics.jsonl."""
