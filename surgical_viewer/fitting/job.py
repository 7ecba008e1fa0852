"""One fit at a time, in the background, and the model that it leaves in the labels' folder."""

import collections
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import Case, safe_name
from surgical_jax.storage.files import read_json, whole_directory, write_text
from surgical_jax.tables.quantities import counted
from surgical_jax.tables.reader import write_csv
from surgical_viewer.catalogue import ListedCase
from vidlpro_jax.labels.folder import MODEL, REPLACED, LabelFolder
from vidlpro_jax.labels.stored import CASE_COLUMNS, LabelledCase, table_text
from vidlpro_jax.phases.model import PhaseModel, load

Reviewed = Sequence[tuple[ListedCase, LabelledCase]]


def write_tables(folder: Path, reviewed: Reviewed) -> dict[str, Path]:
    """The arguments of `prepare_clips`. Unlike the user's table, these say where uploads are."""
    uses = collections.Counter(listed.case.name.casefold() for listed, _ in reviewed)
    labelled, parts = [], []
    for listed, labels in reviewed:
        name = listed.case.name if uses[listed.case.name.casefold()] == 1 else listed.name
        case = Case(safe_name(name), listed.case.parts)
        stated = {key: cell for key in CASE_COLUMNS if (cell := labels.cells.get(key))}
        cells = {"operation": name, **stated}
        labelled.append(LabelledCase(str(case.path), labels.corrections, cells=cells))
        if len(case.parts) > 1:
            parts += [[case.name, str(part), number] for number, part in enumerate(case, 1)]
    write_text(folder / "labels.csv", table_text(labelled))
    if not parts:
        return {"source": folder / "labels.csv"}
    write_csv(folder / "cases.csv", ["operation", "video", "part"], parts)
    return {"source": folder / "labels.csv", "cases": folder / "cases.csv"}


logger = logging.getLogger(__name__)

_CONTROLS = {
    "order_only": "Order alone",
    "elapsed_share": "Elapsed share alone",
    "elapsed_time": "Elapsed time alone",
    "majority": "Always the commonest phase",
}


def _scores(results: Mapping[str, Any]) -> dict[str, float]:
    return {"accuracy": results["video_accuracy"], "f1": results["video_f1"]}


def read_fitted(folder: Path) -> tuple[PhaseModel, dict[str, Any]]:
    """The model, and its cross-validated scores beside the best of the image-free controls."""
    model, results = load(folder), read_json(folder / "results.json")
    controls = [{"name": n, **_scores(results["baselines"][key])} for key, n in _CONTROLS.items()]
    return model, {
        **_scores(results),
        "control": max(controls, key=lambda control: control["accuracy"]),  # type: ignore[arg-type,return-value]
        **{key: results[key] for key in ("tested", "operations", "warnings", "synthetic")},
    }


class FitJob:
    """`state` is idle, running, done, failed or cancelled. `result` is that of the kept model."""

    def __init__(
        self, labels: LabelFolder, scratch: Path, fitted: Callable[[PhaseModel], None]
    ) -> None:
        self._labels, self._scratch, self._fitted = labels, scratch, fitted
        self.state, self.stage, self.problem = "idle", "", ""
        self.progress: float | None = None
        self.result: dict[str, Any] | None = None
        self._lock = threading.RLock()
        self._process: subprocess.Popen[str] | None = None
        self._watcher: threading.Thread | None = None

    def kept_model(self) -> PhaseModel | None:
        if not (self._labels.path / MODEL).exists():
            return None
        with self._labels.writing():  # Another viewer may be replacing it.
            try:
                model, self.result = read_fitted(self._labels.path / MODEL)
            except UserError as error:  # The labels are still there, and can give another.
                logger.warning("The fitted model is not used. %s", error)
                return None
        return model

    def start(self, reviewed: Reviewed, **options: Any) -> None:
        """`options` are the worker's: the backbone, the cache and how frames are stored."""
        if len(reviewed) < 2:
            raise UserError(
                "A fit needs two reviewed cases or more, so that one can test what another "
                f"teaches. You have {counted(len(reviewed), 'reviewed case')}."
            )
        with self._lock:
            if self.state == "running":
                return
            folder = Path(tempfile.mkdtemp(prefix="fit-", dir=self._scratch))
            order = {"tables": write_tables(folder, reviewed), "out": folder / MODEL, **options}
            self._process = process = subprocess.Popen(
                [sys.executable, "-m", "surgical_viewer.fitting.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                # The viewer's own models already hold most of a GPU's memory.
                env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                start_new_session=True,  # Ctrl-C is for the viewer, which then ends this.
            )
            print(json.dumps(order, default=str), file=process.stdin, flush=True)
            self.state, self.stage, self.progress = "running", "Reading the reviewed cases", None
            self.problem = ""
            watched = process, folder, len(self._labels.naming.renames)
            self._watcher = threading.Thread(target=self._watch, args=watched, name="fit")
            self._watcher.start()

    def _follow(self, process: "subprocess.Popen[str]") -> list[str]:
        """Returns its warnings once it has ended well."""
        problem, warnings = "", []
        with process:
            assert process.stdout
            for message in (json.loads(line) for line in process.stdout if line.endswith("}\n")):
                problem = message.get("problem", problem)
                warnings += message.get("warnings", [])
                if "stage" in message and process is self._process:
                    self.stage, self.progress = message["stage"], message.get("progress")
            process.wait()  # Closing its input first would end it.
        if process.returncode:
            raise UserError(
                problem or f"The fit ended with code {process.returncode}. See the terminal."
            )
        return warnings

    def _install(self, fitted: Path) -> None:
        """The model before is kept, as the labels that it learnt from may have changed since."""
        model = self._labels.path / MODEL
        with self._labels.writing():
            for source, place in ((model, self._labels.path / REPLACED / MODEL), (fitted, model)):
                if source.exists():
                    with whole_directory(place, True) as draft:
                        shutil.copytree(source, draft, dirs_exist_ok=True)

    def _watch(self, process: "subprocess.Popen[str]", folder: Path, renames: int) -> None:
        try:
            warnings = self._follow(process)
            model, result = read_fitted(folder / MODEL)
            with self._lock:
                if process is self._process:
                    self._install(folder / MODEL)
                    self._labels.note_fit(model.predictor().settings["weights"], renames)
                    self._fitted(model)
                    self.result = result | {"warnings": warnings + result["warnings"]}
                    self.state, self._process = "done", None
        except Exception as error:
            if not isinstance(error, UserError | OSError):
                logger.exception("The fit failed.")
            with self._lock:
                if process is self._process:
                    self.problem = str(error).replace(f"{folder}/", "")
                    self.state, self._process = "failed", None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def cancel(self) -> None:
        """The earlier model stays, and so do the features of every case that was finished."""
        with self._lock:
            process, watcher, self._process = self._process, self._watcher, None
            if process:
                process.kill()
                self.state = "cancelled"
        if watcher:
            watcher.join()
