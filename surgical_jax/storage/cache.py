"""The cache: what took long to compute, kept under a hash of everything that it depends on."""

import dataclasses
import hashlib
import json
import logging
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.storage.files import (
    PathLike,
    check_format_version,
    to_json,
    whole_file,
    writing_to,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def cache_folder() -> Path:
    """Where surgical-jax keeps what it can make or fetch again. Each kind has a subfolder."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surgical-jax"


def digest(*parts: Any) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _entry(path: Path) -> AbstractContextManager[Path]:
    """An entry may be private, but not its folders: a lab that shares a cache writes in them."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return whole_file(path)


@dataclasses.dataclass(frozen=True)
class Cache:
    """One file for each entry, renamed into place: workers need no lock and a kill tears none.

    An entry that is missing, or that a power cut left unreadable, reads as None.
    """

    folder: Path = dataclasses.field(default_factory=cache_folder)

    def path(self, kind: str, key: str, suffix: str = ".json") -> Path:
        return self.folder / kind / key[:2] / (key + suffix)

    def get(self, kind: str, key: str) -> Any:
        path = self.path(kind, key)
        try:
            entry = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return None
        check_format_version(entry, FORMAT_VERSION, path)
        return entry.get("value")

    def put(self, kind: str, key: str, value: Any) -> None:
        entry = {"format_version": FORMAT_VERSION, "value": value}
        with _entry(self.path(kind, key)) as draft:
            draft.write_text(to_json(entry), encoding="utf-8")


CacheChoice = bool | PathLike | Cache
"""A folder, True for the user's cache folder, or False to keep nothing."""


def open_cache(choice: CacheChoice) -> Cache:
    """For False, or a folder that cannot be written, it lasts only as long as the object does."""
    if isinstance(choice, Cache):
        return choice
    if choice:
        folder = cache_folder() if choice is True else Path(choice).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return Cache(folder)
        except OSError as error:
            logger.warning("Results cannot be kept in %s: %s.", folder, error.strerror)
    cache = Cache(Path(tempfile.mkdtemp(prefix="surgical-jax-")))
    weakref.finalize(cache, shutil.rmtree, cache.folder, ignore_errors=True)
    return cache


def read_rows(path: Path) -> tuple[np.ndarray, Any] | None:
    """The array of `write_rows`, mapped from its file, and its facts."""
    try:
        rows = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            file.seek(rows.offset + rows.nbytes)
            return np.asarray(rows), json.load(file)
    except (OSError, ValueError, EOFError):
        return None


def release_pages(rows: Any) -> None:
    """What has been read of a mapped file stays in this process's memory until it is released."""
    while isinstance(rows, np.ndarray):
        rows = rows.base
    if isinstance(rows, mmap.mmap) and memoryview(rows).readonly:
        rows.madvise(mmap.MADV_DONTNEED)


def write_rows(
    path: Path,
    shape: tuple[int, int],
    batches: Iterable[np.ndarray],
    facts: Callable[[], Any],
    so_far: Callable[[np.ndarray], object] | None = None,
) -> tuple[np.ndarray, Any]:
    """An .npy file with JSON after it, a batch at a time so that memory stays flat.

    `facts` is called at the end, and `so_far` after each batch with all the rows until then.
    Returns what `read_rows` would.
    """
    with _entry(path) as draft, draft.open("w+b") as file:
        start = count = 0
        for batch in batches:
            if not start:
                header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                start = file.tell()
            file.write(batch.tobytes())
            file.flush()
            count += len(batch)
            rows = np.asarray(np.memmap(draft, batch.dtype, "r", start, (count, shape[1])))
            if so_far:
                so_far(rows)
        file.write((stored := to_json(facts())).encode())
    return rows, json.loads(stored)
