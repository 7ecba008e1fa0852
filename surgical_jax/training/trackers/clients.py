"""Weights & Biases and MLflow behind one interface. Their own variables say where to send."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from surgical_jax.errors import UserError, import_extra, unknown

log = logging.getLogger(__name__)
Ending = Literal["finished", "stopped", "failed"]
Point = tuple[int, Mapping[str, float]]  # A step, and the curves' values there.
_DEFAULT_PROJECT = "surgical-jax"


@dataclasses.dataclass(frozen=True)
class RunIdentity:
    id: str  # The same after every resume.
    name: str
    config: dict[str, Any]  # Flat, with dotted keys.
    folder: Path  # For a client's own files.


class Tracker(Protocol):
    """Making one checks its installation and settings, and sends nothing."""

    def open(self, run: RunIdentity) -> int:
        """Starts or continues the tracker's run, and returns the last step that it has, or 0."""

    def log(self, points: Sequence[Point]) -> None: ...

    def close(self, ending: Ending, step: int, results: Mapping[str, float]) -> None: ...


class WeightsAndBiases:
    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._wandb = import_extra("wandb", "wandb")
        self._run: Any = None
        # Unless it is silent, logging in asks the server for the user's name.
        mode = self._wandb.setup(self._wandb.Settings(silent=True)).settings.mode
        if mode == "online" and not self._has_key():
            raise UserError(
                "train.report_to names wandb, which has no valid key. Run `wandb login` or set "
                "WANDB_API_KEY. On a machine with no network, set WANDB_MODE=offline."
            )

    def _has_key(self) -> bool:
        try:
            return bool(self._wandb.run or self._wandb.login(prompt=False, verify=False))
        except self._wandb.Error:
            return False

    def open(self, run: RunIdentity) -> int:
        if self._run is not None:
            # The client's helper process has died: a scheduler's SIGTERM reaches it too.
            self._run = None
            with contextlib.suppress(Exception):
                self._wandb.teardown()
        settings = self._wandb.Settings(
            # By default it also uploads the terminal's output, the command and Git's state.
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_save_requirements=False,
            silent=True,
            finish_timeout=30,
            finish_timeout_raises=True,
        )
        self._run = self._wandb.init(
            id=run.id,
            name=os.environ.get("WANDB_NAME") or run.name,
            project=os.environ.get("WANDB_PROJECT") or _DEFAULT_PROJECT,
            dir=os.environ.get("WANDB_DIR") or run.folder,
            resume="allow",
            reinit="create_new",
            settings=settings,
        )
        log.info("Reporting to wandb as the run %s.", run.id)
        self._run.config.update(run.config, allow_val_change=True)
        return self._run.summary.get("_step", 0)  # After a resume, `step` is 0 until a log.

    def log(self, points: Sequence[Point]) -> None:
        for step, values in points:
            self._run.log(dict(values), step=step, commit=True)

    def close(self, ending: Ending, step: int, results: Mapping[str, float]) -> None:
        self._run.summary.update(dict(results))
        if ending == "stopped":
            self._run.mark_preempting()
        self._run.finish(exit_code=int(ending != "finished"))


class MLflow:
    _ID_TAG = "surgical_jax_run"

    def __init__(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = import_extra("mlflow", "mlflow")
        if not self._mlflow.is_tracking_uri_set():
            raise UserError(
                "train.report_to names mlflow, so set MLFLOW_TRACKING_URI to your MLflow server."
            )

    def _experiment_id(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return number
        name = name or _DEFAULT_PROJECT
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    def _find_or_create(self, run: RunIdentity) -> Any:
        experiment = self._experiment_id()
        # MLflow picks its own ids, so ours is a tag.
        earlier = self._client.search_runs([experiment], f"tags.{self._ID_TAG} = '{run.id}'")
        if earlier:
            return earlier[0]
        return self._client.create_run(experiment, tags={self._ID_TAG: run.id}, run_name=run.name)

    def open(self, run: RunIdentity) -> int:
        self._client = self._mlflow.MlflowClient()
        stored = self._find_or_create(run)
        self._id, entities = stored.info.run_id, self._mlflow.entities
        config, first = {key: str(value) for key, value in run.config.items()}, stored.data.params
        # A parameter can be set only once, so what a resume has changed becomes a tag.
        self._client.log_batch(
            self._id,
            params=[entities.Param(key, config[key]) for key in config.keys() - first.keys()],
            tags=[
                entities.RunTag(key, value)
                for key, value in config.items()
                if value != stored.data.tags.get(key, first.get(key, value))
            ],
        )
        self._client.update_run(self._id, status="RUNNING")
        log.info("Reporting to mlflow as the run %s.", self._id)
        return max((x.step for x in self._client.get_metric_history(self._id, "loss")), default=0)

    def log(self, points: Sequence[Point]) -> None:
        now, metric = int(1000 * time.time()), self._mlflow.entities.Metric
        # The client cuts a long list into several requests. `open` takes a step's loss as proof
        # that the whole step has arrived, so the loss goes last.
        metrics = [
            metric(name, values[name], now, step)
            for step, values in points
            for name in sorted(values, key="loss".__eq__)
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def close(self, ending: Ending, step: int, results: Mapping[str, float]) -> None:
        self.log([(step, results)])
        status = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}[ending]
        self._client.set_terminated(self._id, status)


TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


def named_trackers(report_to: str) -> dict[str, Tracker]:
    """The trackers of train.report_to, such as "wandb" or "wandb,mlflow"."""
    names = report_to.lower().replace(",", " ").split()
    for name in names:
        if name not in (*TRACKERS, "none"):
            raise unknown("train.report_to", name, TRACKERS)
    return {name: TRACKERS[name]() for name in names if name != "none"}
