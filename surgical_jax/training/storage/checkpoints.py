"""Asynchronous, checksummed Orbax checkpoints."""

import abc
import contextlib
import json
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from surgical_jax.errors import UserError
from surgical_jax.storage.files import check_format_version
from surgical_jax.storage.literal_paths import LiteralPath
from surgical_jax.training import distributed

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


class Restored(NamedTuple):
    step: int
    tree: Any
    notes: dict[str, Any]


class NotFiniteError(UserError):
    """Training has diverged."""


def _snapshot(x: jax.Array) -> jax.Array:
    """On a CPU the writer would otherwise read the buffer that the next step overwrites."""
    if jax.default_backend() != "cpu":
        return x
    copies = [jax.device_put(np.array(s.data), s.device) for s in x.addressable_shards]
    return jax.make_array_from_single_device_arrays(x.shape, x.sharding, copies)


def _inspect(tree: Any) -> tuple[int, bool]:
    """A checksum that is the same on every mesh, and whether all values are finite."""
    shards = [s for x in jax.tree.leaves(tree) for s in x.addressable_shards if s.replica_id == 0]
    checksum, finite = 0, True
    for shard in shards:
        values = np.asarray(shard.data).reshape(-1)
        checksum += int(values.view(np.uint32).sum(dtype=np.uint32))
        finite &= bool(np.isfinite(values).all())
    checksums = distributed.from_every_host(np.uint32(checksum % 2**32))
    return int(checksums.sum(dtype=np.uint32)), distributed.on_every_host(finite)


def _alone() -> dict[str, Any]:
    """Handler options under which a host waits for no other."""
    host = jax.process_index()
    options = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    return {"multiprocessing_options": options}


def _add_missing_index(state: Path) -> None:
    """Under a name such as `study [2024]`, version 0.1.0 saved every array but not their index."""
    if not (state / "manifest.ocdbt").exists() and any(state.glob("ocdbt.process_*")):
        with contextlib.suppress(Exception):  # Reading then reports the damage.
            ocp.StandardCheckpointHandler(**_alone()).finalize(LiteralPath(state))


def _read_alone(folder: Path, abstract: Any) -> tuple[Any, dict[str, Any]]:
    """Alone, so that a host that meets damage leaves no other waiting at a barrier."""
    notes = json.loads((folder / "notes" / "metadata").read_bytes())
    if notes["format_version"] > FORMAT_VERSION:
        check_format_version(notes, FORMAT_VERSION, folder)
    reader = ocp.StandardCheckpointHandler(**_alone())
    wanted = ocp.args.StandardRestore(abstract)
    return reader.restore(LiteralPath(folder / "state"), args=wanted), notes


def _require_readable(folder: Path) -> None:
    """Raises if the disk fails or refuses, which says nothing about the checkpoint on it."""
    try:
        for path in folder.iterdir():
            if path.is_dir():
                _require_readable(path)
                continue
            with path.open("rb") as file:
                while file.read(2**24):
                    pass
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or folder} ({error.strerror}). Run the same command "
            "again once it can be read. If it is lost for good, move that step's folder out of the "
            "workdir, and the run resumes from the step before."
        ) from error


def _read_unless_damaged(folder: Path, abstract: Any) -> tuple[Any, dict[str, Any]] | str:
    """The arrays and the notes, or what is wrong with them.

    Orbax's errors do not tell damage from an outage of a network disk. So damage is a second
    failure, just after every file could be read.
    """
    for last_try in (False, True):
        try:
            return _read_alone(folder, abstract)
        except (UserError, MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # Damage surfaces as any of a dozen types.
            problem = str(error).partition("\n")[0][:200]
        if not last_try:
            _require_readable(folder)
    return problem


class Checkpoints(abc.ABC):
    """Checks what is saved and what is restored. Subclasses say where it is kept."""

    _location: str
    _writer: ocp.CheckpointManager | ocp.AsyncCheckpointer

    @abc.abstractmethod
    def _steps(self) -> list[int]: ...

    @abc.abstractmethod
    def _write(self, step: int, tree: Any, notes: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def _opened(self, step: int) -> contextlib.AbstractContextManager[Path]: ...

    @abc.abstractmethod
    def _set_aside(self, steps: list[int]) -> None: ...

    @abc.abstractmethod
    def _explained(self) -> contextlib.AbstractContextManager[None]:
        """Turns a failure to save into a UserError."""

    def wait(self) -> None:
        """Returns when the last save is complete."""
        with self._explained():
            self._writer.wait_until_finished()

    def close(self) -> None:
        with self._explained():
            self._writer.close()

    @property
    def newest(self) -> int | None:
        return max(self._steps(), default=None)

    def save(self, step: int, tree: Any, **notes: Any) -> None:
        """Returns once the arrays are off the devices; they are written in the background."""
        self.wait()  # Or two snapshots would be in memory at once.
        tree = jax.tree.map(_snapshot, tree)
        checksum, finite = _inspect(tree)
        if not finite:
            raise NotFiniteError(f"The weights are not finite after step {step}.")
        self._write(step, tree, notes | {"format_version": FORMAT_VERSION, "checksum": checksum})

    def _read_intact(self, step: int, abstract: Any) -> Restored | None:
        with self._opened(step) as folder:
            found = _read_unless_damaged(folder, abstract)
        problem = found if isinstance(found, str) else "another host could not read it"
        if distributed.on_every_host(not isinstance(found, str)) and not isinstance(found, str):
            tree, notes = found
            if _inspect(tree)[0] == notes.get("checksum"):
                return Restored(step, tree, notes)
            problem = "its checksum is wrong"
        log.warning("The checkpoint %s/%d is damaged: %s", self._location, step, problem)
        return None

    def restore(self, abstract: Any) -> Restored | None:
        """The newest intact checkpoint, sharded like `abstract`, or None if there are none."""
        steps = distributed.on_first_host(lambda: sorted(self._steps(), reverse=True))
        for position, step in enumerate(steps):
            if restored := self._read_intact(step, abstract):
                if position:
                    log.warning("Falling back to the checkpoint of step %d.", step)
                    self._set_aside(steps[:position])
                return restored
        if steps:
            raise UserError(
                f"No checkpoint in {self._location} can be read. Restore the folder from a backup, "
                "or start again in another --workdir."
            )
        return None


class FolderCheckpoints(Checkpoints):
    """On a disk that all hosts share. Each writes its own shards."""

    _writer: ocp.CheckpointManager

    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._location = folder, str(folder)
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        self._writer = ocp.CheckpointManager(LiteralPath(folder), options=options)

    def _steps(self) -> list[int]:
        return list(self._writer.all_steps())

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            reason = re.split(r" \[[a-z_ ]+='", str(error))[0]
            raise UserError(
                f"Could not save a checkpoint in {self._folder} ({reason}). Earlier checkpoints "
                "are intact. Free some space and run the same command again."
            ) from error

    def _write(self, step: int, tree: Any, notes: dict[str, Any]) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(tree), notes=ocp.args.JsonSave(notes)
        )
        with self._explained():
            self._writer.save(step, args=items, force=True)

    def _opened(self, step: int) -> contextlib.AbstractContextManager[Path]:
        distributed.on_first_host(lambda: _add_missing_index(self._folder / str(step) / "state"))
        return contextlib.nullcontext(self._folder / str(step))

    def _set_aside(self, steps: list[int]) -> None:
        def rename() -> None:
            for step in steps:
                target = self._folder / f"damaged-{step}-at-{int(time.time())}s"
                (self._folder / str(step)).rename(target)

        distributed.on_first_host(rename)
        self._writer.reload()
