"""Where a run is kept, in a folder or a bucket, and the lock that keeps a second run out."""

import contextlib
import fnmatch
import shutil
from collections.abc import Iterator
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.storage.files import PathLike, exclusive, writing_to
from surgical_jax.training.storage.bucket_checkpoints import BucketCheckpoints
from surgical_jax.training.storage.bucket_lease import Lease
from surgical_jax.training.storage.checkpoints import Checkpoints, FolderCheckpoints

TRACKING_FILE = "tracking.json"


class Workdir:
    """Files are written in `local`, and then published."""

    def __init__(self, folder: Path) -> None:
        self.local = folder

    def __str__(self) -> str:
        inside = self.local.is_relative_to(Path.cwd())
        return str(self.local.relative_to(Path.cwd()) if inside else self.local)

    def _in_use(self) -> UserError:
        return UserError(f"Another run is using {self}. Wait for it, or name another --workdir.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        if self.local.is_file():
            raise UserError(f"The workdir {self} is a file. Name a folder with --workdir.")
        lock = self.local / ".lock"
        with writing_to(self.local), exclusive(lock, str(self._in_use())):
            try:
                yield
            finally:
                if list(self.local.iterdir()) == [lock]:
                    lock.unlink()
                    with contextlib.suppress(OSError):
                        self.local.rmdir()

    def has(self, pattern: str) -> bool:
        return any("tmp" not in found.name for found in self.local.glob(pattern))

    def remove(self, name: str) -> None:
        (self.local / name).unlink(missing_ok=True)

    def publish(self, *names: str) -> None:
        """What is written to a folder is already in its place."""

    def checkpoints(self, name: str, keep: int) -> Checkpoints:
        return FolderCheckpoints(self.local / name, keep)


class BucketWorkdir(Workdir):
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        super().__init__(buckets.local_folder(url))
        self._lease = Lease(self._url, self._in_use())

    def __str__(self) -> str:
        return self._url

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked(), self._lease.held():
            for name in ("tensorboard", "model", "staging"):
                shutil.rmtree(self.local / name, ignore_errors=True)
            for name in ("config.json", "metrics.jsonl", "results.json", TRACKING_FILE):
                super().remove(name)
                buckets.download(self._url, name, self.local)
            yield

    def has(self, pattern: str) -> bool:
        return any(fnmatch.fnmatch(f"{name}/", f"{pattern}/*") for name in buckets.names(self._url))

    def remove(self, name: str) -> None:
        self._lease.confirm()
        super().remove(name)
        buckets.remove(self._url, name)

    def publish(self, *names: str) -> None:
        for name in names:
            self._lease.confirm()
            buckets.upload(self.local, name, self._url)

    def checkpoints(self, name: str, keep: int) -> Checkpoints:
        url, staging = f"{self._url}/{name}", self.local / "staging"
        return BucketCheckpoints(url, keep, staging, self._lease)


def open_workdir(path: PathLike) -> Workdir:
    if buckets.is_bucket(path):
        return BucketWorkdir(str(path))
    if "://" in str(path):
        raise UserError(f"The workdir {path} must be a folder or a gs:// address.")
    return Workdir(Path(path).expanduser().resolve())
