"""The training loop. The host runs one step ahead of the devices and never waits for more."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from surgical_jax.jobs.stopping import StopRequest
from surgical_jax.training import distributed
from surgical_jax.training.objective import Batch
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.sharding import Placement
from surgical_jax.training.step import TrainState
from surgical_jax.training.storage.checkpoints import NotFiniteError
from surgical_jax.training.storage.history import Line


class _Meter:
    """Throughput since the last logged line. Compiling, scoring and saving are left out."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.started, self.units, self.waited = time.perf_counter(), 0.0, 0.0

    def rates(self) -> tuple[float, float]:
        elapsed = time.perf_counter() - self.started
        return self.units / elapsed, min(self.waited / elapsed, 1.0)


@dataclasses.dataclass(frozen=True)
class Loop:
    train_step: Any
    placement: Placement
    config: RunConfig
    steps: int
    unit: str
    learning_rate: Callable[[int], Any]
    evaluate: Callable[[int, TrainState], dict[str, float]]
    log: Callable[[Line], None]
    save: Callable[[int, TrainState], None]
    # A further factor on the learning rate, which is asked for again after each evaluation.
    rate_factor: Callable[[], float] | None = None

    def _due(self, step: int, every: int) -> bool:
        return step == self.steps or (every > 0 and step % every == 0)

    def _on_devices(
        self, batch: Batch, rows: np.ndarray, stop: StopRequest, factor: float
    ) -> Batch:
        extras: Batch = {
            "example": rows.astype(np.int32),
            "stop": np.full(len(rows), bool(stop.signal_number), np.int32),
        }
        if self.rate_factor:
            extras["rate_factor"] = np.full(len(rows), factor, np.float32)
        return self.placement.put_batch(batch | extras, self.config.train.batch_size)

    def run(self, state: TrainState, batches: Iterator[Batch], stop: StopRequest) -> TrainState:
        """Trains to the last step, or saves and returns early when a stop is requested."""
        train, first = self.config.train, int(state.step)
        rows = self.placement.local_rows(train.batch_size)
        meter, stopping = _Meter(), False
        factor = self.rate_factor() if self.rate_factor else 1.0
        in_flight: list[tuple[int, Any]] = []
        bar = tqdm(
            total=self.steps,
            initial=first,
            desc="Training",
            unit="step",
            mininterval=1,
            disable=not distributed.is_first_host(),
        )

        def settle() -> Line:
            """Waits for the oldest running step."""
            nonlocal stopping
            step, running = in_flight.pop(0)
            metrics = {name: float(value) for name, value in jax.device_get(running).items()}
            if not all(map(math.isfinite, metrics.values())):
                part = "loss" if not math.isfinite(metrics["loss"]) else "gradient"
                raise NotFiniteError(f"The {part} is not finite at step {step}.")
            stopping |= metrics.pop("stop") > 0
            meter.units += metrics.pop("count", train.batch_size)
            rate, waiting = meter.rates()
            bar.set_postfix_str(f"loss {metrics['loss']:.3f}, {rate:.3g} {self.unit}/s", False)
            bar.update()
            speed = {f"{self.unit}_per_second": rate, "data_wait": waiting}
            return {"step": step, "loss": metrics["loss"], **metrics, **speed}

        with bar:
            for step in range(first + 1, self.steps + 1):
                asked = time.perf_counter()
                batch = next(batches)
                meter.waited += time.perf_counter() - asked
                batch = self._on_devices(batch, rows, stop, factor)
                state, metrics = self.train_step(state, batch, self.config.seed)
                if step == first + 1:
                    meter.restart()
                    bar.unpause()
                in_flight.append((step, metrics))
                if len(in_flight) > 1:
                    settle()
                stopping |= jax.process_count() == 1 and bool(stop.signal_number)
                logging = self._due(step, train.log_every)
                scoring = self._due(step, train.eval_every)
                saving = self._due(step, train.checkpoint_every)
                if not (logging or scoring or saving or stopping):
                    continue
                line = settle()
                if logging or scoring:
                    line["learning_rate"] = factor * float(self.learning_rate(step - 1))
                    self.log(line | (self.evaluate(step, state) if scoring else {}))
                if scoring and self.rate_factor:
                    factor = self.rate_factor()
                if saving or stopping:
                    self.save(step, state)
                if stopping:
                    break
                meter.restart()
        return state
