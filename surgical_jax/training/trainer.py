"""One run from start to finish: claim the workdir, start or resume, train, write the results."""

import contextlib
import dataclasses
import logging
import math
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from surgical_jax.errors import StoppedError, UserError
from surgical_jax.jobs.stopping import stop_requests
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.storage import files
from surgical_jax.storage.permissions import protect
from surgical_jax.training import distributed, recipe
from surgical_jax.training.loop import Loop
from surgical_jax.training.optimizer import make_optimizer, make_schedule, plateau_factor
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.sharding import Placement, make_mesh
from surgical_jax.training.step import (
    TrainState,
    abstract_state,
    describe_parameters,
    initial_state,
    make_step,
    with_values,
)
from surgical_jax.training.storage.checkpoints import Checkpoints, NotFiniteError
from surgical_jax.training.storage.history import History
from surgical_jax.training.storage.run_record import (
    check_recipe,
    claim,
    earlier_settings,
    with_settings,
)
from surgical_jax.training.storage.workdir import Workdir, open_workdir
from surgical_jax.training.task import RunOutputs, Task
from surgical_jax.training.trackers.reporter import Reporter
from surgical_jax.weights.bundle import write_bundle

log = logging.getLogger(__name__)

# Given the config and the workdir, where it may keep generated data.
TaskBuilder = Callable[[Any, Path], Task]


@dataclasses.dataclass(frozen=True)
class Finished:
    results: dict[str, Any]
    summary: str


class _BestWeights:
    """The trained weights that have scored highest on validation."""

    def __init__(self, checkpoints: Checkpoints, abstract: TrainState) -> None:
        self._checkpoints, self._abstract = checkpoints, abstract.trained
        kept = checkpoints.restore(self._abstract)
        self._step = kept.step if kept else 0
        self._score: float = kept.notes["score"] if kept else -math.inf

    def offer(self, step: int, score: float, state: TrainState) -> None:
        # A later tie wins: it has trained longer. A resumed run meets some steps again.
        if step > self._step and score >= self._score:
            self._step, self._score = step, score
            self._checkpoints.save(step, state.trained, score=score)
            self._checkpoints.wait()

    def choose(self, last: TrainState) -> TrainState:
        if self._step in (0, int(last.step)):
            return last
        log.info("Keeping the weights of step %d, the best on validation.", self._step)
        kept = self._checkpoints.restore(self._abstract)
        return last._replace(step=kept.step, trained=kept.tree) if kept else last


def train(config: RunConfig, location: files.PathLike, build_task: TaskBuilder) -> Finished:
    """Runs the config in the workdir at `location`, resuming what is there.

    Raises:
        StoppedError: After saving, if SIGTERM or Ctrl-C arrived.
    """
    workdir = open_workdir(location)
    distributed.warn_of_waste()
    placement = Placement(make_mesh(config.mesh.to_dict()))
    recipe.check_config(config, placement)
    use_compilation_cache()
    with contextlib.ExitStack() as stack:
        distributed.on_first_host(lambda: stack.enter_context(workdir.locked()))
        earlier = distributed.on_first_host(lambda: earlier_settings(workdir, config.to_dict()))
        config = with_settings(config, earlier)
        distributed.on_first_host(lambda: check_recipe(workdir, config.to_dict()))
        reporter = stack.enter_context(Reporter(config, workdir))
        task = build_task(config, workdir.local)
        protect(workdir.local)  # Other libraries write its checkpoints and logs.
        steps = recipe.total_steps(config, task.steps_per_epoch)
        results = distributed.on_first_host(
            lambda: claim(workdir, config.to_dict(), task.data_fingerprint, steps)
        )
        if results is not None:
            reporter.finish(results)
            return Finished(results, f"This run has already finished.\n{_output_paths(workdir)}")
        try:
            outputs = _fit(config, workdir, task, placement, reporter)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
                raise
            advice = "\n".join(f"  {line}" for line in recipe.memory_advice(config, placement))
            raise UserError(f"Training ran out of device memory. Try:\n{advice}") from error
        distributed.on_first_host(lambda: _write(outputs, workdir))
        reporter.finish(outputs.results)
    return Finished(outputs.results, f"{outputs.summary}\n{_output_paths(workdir)}")


def _fit(
    config: RunConfig, workdir: Workdir, task: Task, placement: Placement, reporter: Reporter
) -> RunOutputs:
    settings = recipe.optimizer_settings(config, task.steps_per_epoch)
    optimizer = make_optimizer(settings, task.objective.rate_scale)
    abstract = abstract_state(task.objective, optimizer, placement)
    mesh = ", ".join(f"{axis} {size}" for axis, size in placement.mesh.shape.items())
    log.info(describe_parameters(abstract))
    log.info(
        f"{settings.steps:,} steps ({settings.steps / task.steps_per_epoch:.3g} epochs) at batch "
        f"{config.train.batch_size}, on {placement.mesh.size} {jax.default_backend()} device(s): "
        f"{mesh}."
    )
    with contextlib.ExitStack() as stack:

        def open_checkpoints(name: str, keep: int) -> Checkpoints:
            return stack.enter_context(contextlib.closing(workdir.checkpoints(name, keep)))

        checkpoints = open_checkpoints("checkpoints", config.train.keep_checkpoints)
        if restored := checkpoints.restore(abstract):
            log.info("Resuming from step %d.", restored.step)
            state = restored.tree
        else:
            state = initial_state(
                task.objective, optimizer, abstract, task.pretrained(), config.seed
            )
            state = with_values(state, task.init_from_data(state.params, placement))
        best = (
            _BestWeights(open_checkpoints("best-checkpoint", 2), abstract) if task.best_by else None
        )
        history = stack.enter_context(contextlib.closing(History(workdir.local, int(state.step))))
        reporter.follow(history.lines, resumed=restored is not None)
        task.prepare(state.params, placement)

        def evaluate(step: int, state: TrainState) -> dict[str, float]:
            scores = task.evaluate(state.params, placement)
            if not all(map(math.isfinite, scores.values())):
                raise NotFiniteError(f"The held-out loss is not finite at step {step}.")
            if scores:
                log.info("Step %d: %s", step, ", ".join(f"{k} {v:.3g}" for k, v in scores.items()))
            if best and task.best_by in scores:
                best.offer(step, scores[task.best_by], state)
            return scores

        def save(step: int, state: TrainState) -> None:
            distributed.on_first_host(lambda: workdir.publish("metrics.jsonl", "tensorboard"))
            checkpoints.save(step, state)

        def after_plateaus() -> float:
            key = task.best_by
            scores = ((line["step"], line[key]) for line in history.lines if key in line)
            return plateau_factor(scores, task.steps_per_epoch)

        loop = Loop(
            make_step(task.objective, optimizer, placement, abstract, config.train.micro_batches),
            placement,
            config,
            settings.steps,
            task.unit,
            make_schedule(settings),
            evaluate,
            history.add,
            save,
            after_plateaus if settings.schedule == "plateau" else None,
        )
        state = _run(loop, state, task, checkpoints)
        state = best.choose(state) if best else state
        jax.tree.map(lambda moment: moment.delete(), state.optimizer)
        outputs = task.finish(state.params, placement, history.lines)
    params = placement.to_host(outputs.bundle.params)
    return dataclasses.replace(
        outputs,
        bundle=dataclasses.replace(outputs.bundle, params=params),
        results={"step": int(state.step)} | outputs.results,
    )


def _run(loop: Loop, state: TrainState, task: Task, checkpoints: Checkpoints) -> TrainState:
    batches = task.batches(int(state.step), loop.placement.local_rows(loop.config.train.batch_size))
    with stop_requests() as stop, contextlib.closing(batches):
        try:
            state = loop.run(state, batches, stop)
        except NotFiniteError as error:
            checkpoints.wait()
            newest = checkpoints.newest
            kept = (
                f"The checkpoint of step {newest} is kept"
                if newest
                else "No checkpoint was saved yet"
            )
            raise UserError(
                f"{error} {kept}. Lower optimizer.learning_rate or set optimizer.clip_norm, "
                "in another --workdir."
            ) from error
        checkpoints.wait()
    if int(state.step) < loop.steps:
        raise StoppedError(
            f"Stopped and saved at step {int(state.step)} of {loop.steps}. "
            "Run the same command again to resume.",
            stop.signal_number or signal.SIGTERM,
        )
    return state


def _write(outputs: RunOutputs, workdir: Workdir) -> None:
    with files.whole_directory(workdir.local / "model", overwrite=True) as folder:
        write_bundle(folder, outputs.bundle)
    files.write_text(workdir.local / "report.html", outputs.report)
    # Last, because it marks the run as finished.
    files.write_json(workdir.local / "results.json", outputs.results)
    workdir.publish("tensorboard", "model", "report.html", "results.json")


def _output_paths(workdir: Workdir) -> str:
    return f"Report: {workdir}/report.html\nModel:  {workdir}/model"
