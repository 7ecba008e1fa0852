"""Keeps the trackers up to date from background threads, so that training never waits for one.

Each thread asks its tracker how far it has got, and sends the later lines of metrics.jsonl. That
one rule covers a resume, an outage, and a tracker that is named only halfway through a run.
"""

import logging
import numbers
import os
import re
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

from surgical_jax.errors import StoppedError
from surgical_jax.storage.files import check_format_version, read_json, write_json
from surgical_jax.training import distributed
from surgical_jax.training.config import dotted
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.storage.history import Line, logged_lines
from surgical_jax.training.storage.workdir import TRACKING_FILE, Workdir
from surgical_jax.training.trackers.clients import (
    Ending,
    Point,
    RunIdentity,
    Tracker,
    named_trackers,
)

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
SEND_SECONDS = 5.0
RETRY_SECONDS = 60.0
LAST_WAIT_SECONDS = 60.0  # Well inside the three minutes that the SLURM example allows.
_TRIES_AT_THE_END = 2  # The first may only reveal that the connection was lost.
_LONGEST_KEY = 60


def _without_secrets(error: Exception) -> str:
    text = re.sub(r"://\S*@", "://", f"{type(error).__name__}: {error}")
    for name, value in os.environ.items():
        if value and re.fullmatch(r"(WANDB|MLFLOW|DATABRICKS)\w*(KEY|TOKEN|PASSWORD|SECRET)", name):
            text = text.replace(value, "***")
    return text.partition("\n")[0][:300]


def _scores(results: Mapping[str, Any], prefix: str = "results") -> dict[str, float]:
    """The numbers of results.json. Users' labels are among its keys, and MLflow refuses some."""
    found: dict[str, float] = {}
    for key, value in results.items():
        name = f"{prefix}/" + (re.sub(r"[^\w -]", "_", str(key))[:_LONGEST_KEY] or "_")
        if isinstance(value, Mapping):
            found |= _scores(value, name)
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            found[name] = float(value)
    return found


def _point(line: Line) -> Point:
    return line["step"], {k: v for k, v in line.items() if k != "step" and v is not None}


class _Sender(threading.Thread):
    def __init__(self, name: str, tracker: Tracker, run: RunIdentity, lines: list[Line]) -> None:
        super().__init__(name=name, daemon=True)
        self._tracker, self._run, self._lines = tracker, run, lines
        self._sent: int | None = None  # The tracker's last step, or None if it must be asked.
        self._ended = threading.Event()
        self.has_everything = False

    def end(self, ending: Ending, scores: dict[str, float]) -> None:
        self._ending, self._scores = ending, scores
        self._ended.set()

    def _catch_up(self, ended: bool) -> None:
        if self._sent is None:
            self._sent = self._tracker.open(self._run)
        if points := [_point(line) for line in list(self._lines) if line["step"] > self._sent]:
            self._tracker.log(points)
            self._sent = points[-1][0]
        if ended:
            self._tracker.close(self._ending, self._sent, self._scores)
            self.has_everything = True

    def run(self) -> None:
        failing, tries_left = False, _TRIES_AT_THE_END
        while tries_left and not self.has_everything:
            ended = self._ended.is_set()
            tries_left -= ended
            try:
                self._catch_up(ended)
                failing = False
            except Exception as error:  # Whatever a tracker raises, training goes on.
                if not failing:
                    log.warning(
                        "Could not report to %s (%s). It will be tried again.",
                        self.name,
                        _without_secrets(error),
                    )
                self._sent, failing = None, True
            self._ended.wait(RETRY_SECONDS if failing else SEND_SECONDS)


class Reporter:
    """A context for a whole run. Only the first host sends anything.

    Raises:
        UserError: When it is made, if a tracker is unknown, not installed or not set up.
    """

    def __init__(self, config: RunConfig, workdir: Workdir) -> None:
        self._config, self._workdir = config, workdir
        self._trackers: dict[str, Tracker] = {}
        self._senders: list[_Sender] = []
        self._results: Mapping[str, Any] = {}
        distributed.on_first_host(
            lambda: self._trackers.update(named_trackers(config.train.report_to))
        )

    def _stored(self) -> dict[str, Any]:
        """The run's id, and the trackers that have its results."""
        path = self._workdir.local / TRACKING_FILE
        if not path.exists():
            return {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex, "complete": []}
        stored = read_json(path)
        check_format_version(stored, FORMAT_VERSION, path)
        return stored

    def _store(self, stored: dict[str, Any]) -> None:
        write_json(self._workdir.local / TRACKING_FILE, stored)
        self._workdir.publish(TRACKING_FILE)

    def _start(self, stored: dict[str, Any], lines: list[Line]) -> None:
        self._store(stored)
        folder_name = str(self._workdir).rpartition("/")[2]
        config = dotted(self._config.to_dict())
        run = RunIdentity(stored["id"], folder_name, config, self._workdir.local)
        for name in sorted(self._trackers.keys() - stored["complete"]):
            self._senders.append(_Sender(name, self._trackers[name], run, lines))
            self._senders[-1].start()

    def follow(self, lines: list[Line], resumed: bool) -> None:
        """Sends `lines`, and those that training appends to it."""

        def start() -> None:
            known = (self._workdir.local / TRACKING_FILE).exists()
            if known and not resumed:  # What was tracked here ended before its first checkpoint.
                self._workdir.remove(TRACKING_FILE)
            if self._trackers or (known and resumed):
                self._start(self._stored() | {"complete": []}, lines)

        distributed.on_first_host(start)

    def finish(self, results: Mapping[str, Any]) -> None:
        """Also sends a run that finished earlier to the trackers that lack it."""
        self._results = results
        if self._trackers and not self._senders:
            stored = self._stored()
            if self._trackers.keys() - stored["complete"]:
                self._start(stored, logged_lines(self._workdir.local))

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, StoppedError):
            # All hosts get here together. One that left early would time out at JAX's shutdown.
            distributed.on_first_host(lambda: self._end("stopped" if error else "finished"))
        else:
            self._end("stopped" if isinstance(error, KeyboardInterrupt) else "failed")

    def _end(self, ending: Ending) -> None:
        deadline = time.monotonic() + LAST_WAIT_SECONDS
        for sender in self._senders:
            sender.end(ending, _scores(self._results))
        for sender in self._senders:
            sender.join(max(deadline - time.monotonic(), 0))
            if not sender.has_everything:
                log.warning(
                    "%s lacks some of this run. The same command sends the rest.", sender.name
                )
        if ending == "finished" and (done := [s.name for s in self._senders if s.has_everything]):
            stored = self._stored()
            self._store(stored | {"complete": stored["complete"] + done})
