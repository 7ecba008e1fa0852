"""Checkpoints in a bucket. The hosts need no shared disk: the first one uploads the whole state."""

import concurrent.futures
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgical_jax import buckets
from surgical_jax.training import distributed
from surgical_jax.training.sharding import Placement
from surgical_jax.training.storage.bucket_lease import Lease
from surgical_jax.training.storage.checkpoints import Checkpoints, write_alone

# A bucket cannot rename a folder, so this file goes last and marks a checkpoint as whole.
WHOLE = "commit_success.txt"


class BucketCheckpoints(Checkpoints):
    def __init__(
        self, url: str, keep: int, staging: Path, placement: Placement, lease: Lease
    ) -> None:
        self._location, self._keep, self._staging, self._placement = url, keep, staging, placement
        self._lease = lease
        self._uploader = concurrent.futures.ThreadPoolExecutor(1)
        self._upload: concurrent.futures.Future[None] | None = None

    def _steps(self) -> list[int]:
        found = (name.partition("/") for name in buckets.names(self._location))
        return sorted(int(step) for step, _, name in found if name == WHOLE and step.isdigit())

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        self._staging.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=self._staging)

    def _write(self, step: int, tree: Any, notes: dict[str, Any]) -> None:
        whole = self._placement.to_host(tree)

        def upload() -> None:
            self._lease.confirm()
            buckets.remove(self._location, str(step))  # What a killed upload left.
            with self._scratch() as scratch:
                folder = Path(scratch) / str(step)
                write_alone(folder, whole, notes)
                buckets.upload(folder.parent, str(step), self._location)
                self._lease.confirm()
                (folder / WHOLE).touch()
                buckets.upload(folder.parent, f"{step}/{WHOLE}", self._location)
            for old in self._steps()[: -self._keep]:
                buckets.remove(self._location, f"{old}/{WHOLE}")
                buckets.remove(self._location, str(old))

        if distributed.is_first_host():
            self._upload = self._uploader.submit(upload)

    def wait(self) -> None:
        upload, self._upload = self._upload, None
        distributed.on_first_host(lambda: upload and upload.result())

    def close(self) -> None:
        self._uploader.shutdown()

    @contextlib.contextmanager
    def _opened(self, step: int) -> Iterator[Path]:
        with self._scratch() as scratch:
            url = f"{self._location}/{step}"
            for name in buckets.names(url):
                buckets.download(url, name, Path(scratch))
            yield Path(scratch)

    def _set_aside(self, steps: list[int]) -> None:
        def unmark() -> None:
            for step in steps:
                buckets.remove(self._location, f"{step}/{WHOLE}")

        distributed.on_first_host(unmark)
