"""Files in a gs:// bucket, worked on through local copies.

A file is missing only if the bucket answers 404. fsspec's `isfile` and `isdir` are never used,
because they turn an outage or a refusal into False.
"""

import contextlib
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError, import_extra
from surgical_jax.storage.cache import cache_folder
from surgical_jax.storage.files import PathLike, whole_file


def is_bucket(path: PathLike) -> bool:
    return str(path).startswith("gs://")


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """gcsfs logs a traceback for an error that it also raises."""
    return not record.exc_info


@contextlib.contextmanager
def reaching(url: str) -> Iterator[Any]:
    """Yields the bucket's fsspec file system. A failure inside becomes a UserError."""
    fsspec = import_extra("fsspec", "gcs")
    if "gs" not in fsspec.registry:
        import_extra("gcsfs", "gcs")
    logging.getLogger("gcsfs").addFilter(_has_no_traceback)
    try:
        yield fsspec.filesystem("gs", use_listings_cache=False)
    except UserError:
        raise
    except Exception as error:  # Its HTTP and credential errors share no base class.
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(
            f"Cannot use {url} ({reason}). Check the name, the network and your access with "
            "`gcloud storage ls`, and run the same command again."
        ) from error


def local_folder(url: str) -> Path:
    return cache_folder() / "buckets" / hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:16]


def names(url: str) -> list[str]:
    """Every file below `url`, relative to it."""
    prefix = url.removeprefix("gs://").rstrip("/") + "/"
    with reaching(url) as bucket:
        found = [path.partition(prefix)[2] for path in bucket.find(url.rstrip("/") + "/")]
    # The Cloud console and gcsfuse store an empty object named "folder/" for each folder.
    return sorted(name for name in found if name and not name.endswith("/"))


def download(url: str, name: str, folder: Path) -> Path | None:
    """Copies one file into `folder`, or returns None if the bucket has no such file."""
    source = f"{url.rstrip('/')}/{name}"
    if ".." in Path(name).parts:
        return None
    with reaching(source) as bucket, contextlib.suppress(FileNotFoundError):
        with whole_file(folder / name) as draft:
            bucket.get_file(source, str(draft))
        return folder / name
    return None


def write(url: str, name: str, content: bytes) -> None:
    with reaching(url) as bucket:
        bucket.pipe_file(f"{url.rstrip('/')}/{name}", content)


def upload(folder: Path, name: str, url: str) -> None:
    """Copies a file or a subfolder of `folder`, if there is one. Each file appears whole."""
    with reaching(url) as bucket:
        for path in [folder / name, *sorted((folder / name).rglob("*"))]:
            if path.is_file():
                bucket.put_file(str(path), f"{url.rstrip('/')}/{path.relative_to(folder)}")


def remove(url: str, name: str) -> None:
    with reaching(url) as bucket, contextlib.suppress(FileNotFoundError):
        bucket.rm(f"{url.rstrip('/')}/{name}", recursive=True)
