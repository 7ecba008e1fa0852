"""Files in a gs:// bucket, worked on through local copies."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError, import_extra
from surgical_jax.files import PathLike, cache_folder, whole_file


def is_bucket(path: PathLike) -> bool:
    return str(path).startswith("gs://")


@contextlib.contextmanager
def reaching(url: str) -> Iterator[Any]:
    """Yields the bucket's fsspec file system. A failure inside becomes a UserError."""
    fsspec = import_extra("fsspec", "gcs")
    if "gs" not in fsspec.registry:
        import_extra("gcsfs", "gcs")
    try:
        yield fsspec.filesystem("gs", use_listings_cache=False)
    except UserError:
        raise
    except Exception as error:  # Its HTTP and credential errors share no base class.
        raise UserError(
            f"Cannot use {url} ({type(error).__name__}: {error}). Check the name, and that "
            "`gcloud storage ls` can read it."
        ) from error


def local_folder(url: str) -> Path:
    return cache_folder() / "buckets" / hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:16]


def names(url: str) -> list[str]:
    """Every file below `url`, relative to it."""
    prefix = url.removeprefix("gs://").rstrip("/") + "/"
    with reaching(url) as bucket:
        return sorted(found.partition(prefix)[2] for found in bucket.find(url.rstrip("/") + "/"))


def download(url: str, name: str, folder: Path) -> Path | None:
    """Copies one file into `folder`, or returns None if the bucket has no such file."""
    source = f"{url.rstrip('/')}/{name}"
    with reaching(source) as bucket:
        if ".." in Path(name).parts or not bucket.isfile(source):
            return None
        with whole_file(folder / name) as draft:
            bucket.get_file(source, str(draft))
    return folder / name


def upload(folder: Path, name: str, url: str) -> None:
    """Copies a file or a subfolder of `folder`, if there is one. Each file appears whole."""
    with reaching(url) as bucket:
        for path in [folder / name, *sorted((folder / name).rglob("*"))]:
            if path.is_file():
                bucket.put_file(str(path), f"{url.rstrip('/')}/{path.relative_to(folder)}")


def remove(url: str, name: str) -> None:
    with reaching(url) as bucket, contextlib.suppress(FileNotFoundError):
        bucket.rm(f"{url.rstrip('/')}/{name}", recursive=True)
