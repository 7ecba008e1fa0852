"""Checkpoints in a bucket. The hosts need no shared disk: each uploads its own shards."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fsspec
import jax
import orbax.checkpoint as ocp

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.storage.files import to_json
from surgical_jax.training import distributed
from surgical_jax.training.storage.bucket_lease import Lease
from surgical_jax.training.storage.checkpoints import Checkpoints

# A bucket cannot rename a folder, so this file goes last and marks a checkpoint as whole.
WHOLE = "commit_success.txt"
# Orbax's index of all hosts' shards.
_MERGED_INDEX = "state/manifest.ocdbt"


class BucketCheckpoints(Checkpoints):
    """Orbax writes the arrays, and `surgical_jax.storage.buckets` lists, reads and deletes.

    Orbax's checkpoint manager is not used, because it takes a failed request for a missing file.
    """

    def __init__(self, url: str, keep: int, staging: Path, lease: Lease) -> None:
        self._location, self._keep, self._staging, self._lease = url, keep, staging, lease
        # Orbax would otherwise ask a separate gRPC service which protocol the bucket needs.
        os.environ.setdefault("TENSORSTORE_GCS_BACKEND", "gcs")
        # Orbax's own gcsfs client must see what other clients and hosts have changed.
        fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
        self._saving: tuple[int, dict[str, Any]] = (0, {})
        self._writer = ocp.AsyncCheckpointer(
            ocp.StandardCheckpointHandler(),
            async_options=ocp.AsyncOptions(
                post_finalization_callback=lambda: self._commit(*self._saving),
                create_directories_asynchronously=False,
            ),
        )

    def _files(self) -> list[tuple[int, str]]:
        found = (name.partition("/") for name in buckets.names(self._location))
        return [(int(step), name) for step, _, name in found if step.isdigit()]

    def _steps(self) -> list[int]:
        return sorted(step for step, name in self._files() if name == WHOLE)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UserError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # The errors of gcsfs and TensorStore share no base class.
            reason = " ".join(str(error).partition(" [")[0].split())
            raise UserError(
                f"Could not save a checkpoint in {self._location} ({reason}). Earlier checkpoints "
                "are intact. Run the same command again once the bucket can be written."
            ) from error

    def _remove(self, step: int) -> None:
        # The mark goes first, so that a checkpoint that is half deleted does not look whole.
        buckets.remove(self._location, f"{step}/{WHOLE}")
        buckets.remove(self._location, str(step))

    def _write(self, step: int, tree: Any, notes: dict[str, Any]) -> None:
        def clear_killed_save() -> None:
            self._lease.confirm()
            self._remove(step)

        distributed.on_first_host(clear_killed_save)
        self._saving = step, notes
        with self._explained():
            self._writer.save(f"{self._location}/{step}/state", args=ocp.args.StandardSave(tree))

    def _commit(self, step: int, notes: dict[str, Any]) -> None:
        """Runs in the background on the first host, once all hosts have written their shards."""
        files = self._files()
        # If Orbax fails to list the shards, it skips the index and reports no error.
        if (step, _MERGED_INDEX) not in files:
            raise OSError("a request failed while its index was being written")
        buckets.write(self._location, f"{step}/notes/metadata", to_json(notes).encode())
        self._lease.confirm()
        buckets.write(self._location, f"{step}/{WHOLE}", b"")
        kept = sorted({step} | {saved for saved, name in files if name == WHOLE})[-self._keep :]
        for old in {saved for saved, _ in files if saved < kept[0]}:
            self._remove(old)

    @contextlib.contextmanager
    def _opened(self, step: int) -> Iterator[Path]:
        """A local copy. An outage raises here, so what fails to read afterwards is damage."""
        url = f"{self._location}/{step}"
        self._staging.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._staging) as scratch:
            for name in buckets.names(url):
                if not buckets.download(url, name, Path(scratch)):
                    raise UserError(
                        f"{url}/{name} was deleted while it was being read. Make sure that nothing "
                        "else is using the workdir, and run the same command again."
                    )
            yield Path(scratch)

    def _set_aside(self, steps: list[int]) -> None:
        def unmark() -> None:
            for step in steps:
                self._lease.confirm()
                buckets.remove(self._location, f"{step}/{WHOLE}")

        distributed.on_first_host(unmark)
