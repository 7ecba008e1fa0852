"""Output that appears whole or not at all, and versioned JSON."""

import contextlib
import errno
import functools
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from surgical_jax import drafts
from surgical_jax.errors import UserError

PathLike = str | os.PathLike[str]

LOCK_FILE = ".lock"

_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EFBIG: "Use a disk that takes larger files",
    errno.EROFS: "Use a disk that can be written to",
}


class WriteError(OSError):
    """The disk takes no more. It is no UserError, for which a job would only skip a file."""

    def __str__(self) -> str:
        remedy = _REMEDIES.get(self.errno or 0, "Put that right")
        return (
            f"Cannot write {self.filename}: {self.strerror}. {remedy}, and run the command again."
        )


def cache_folder() -> Path:
    """Where surgical-jax keeps what it can make or fetch again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surgical-jax"


def holds_anything(folder: Path) -> bool:
    """Drafts and a lock do not count, nor does the `lost+found` of a newly formatted volume."""
    ignored = LOCK_FILE, "lost+found"
    return any(not drafts.is_draft(e) and e.name not in ignored for e in folder.iterdir())


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Call before long work, so that a taken or unwritable output costs the user no time."""
    if re.match(r"\w{2,}:/", str(path)):
        raise UserError(f"Output goes to a local folder, not to {path}. Copy it there afterwards.")
    path = Path(path)
    taken = holds_anything(path) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise UserError(f"{path} already exists. Name another output, or pass --overwrite.")
    place = path if path.is_dir() else next(p for p in path.absolute().parents if p.exists())
    if not (place.is_dir() and os.access(place, os.W_OK | os.X_OK)):
        cause = "is read-only" if place.is_dir() else "is a file"
        raise UserError(f"Cannot write {path}: {place} {cause}. Name another output.")


def claim_folder(folder: Path, owner: str, remedy: str) -> None:
    """Marks a new or empty folder as `owner`'s to write in, and refuses one of the user's."""
    mark = folder / f".{owner}"
    taken = folder.is_file() or (folder.exists() and holds_anything(folder))
    # The mark is looked for last, since another task of a job array may be making it just now.
    if not mark.exists():
        if taken:
            raise UserError(f"{folder} holds files, and no {owner} made it. {remedy}")
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _disk_trouble(error: BaseException) -> int | None:
    """Libraries written in C++ or Rust raise types of their own, but quote the system's words."""
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno if error.errno in _REMEDIES else None
    code = next((code for code in _REMEDIES if os.strerror(code) in str(error)), None)
    return code or (_disk_trouble(error.__cause__) if error.__cause__ else None)


@contextlib.contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Turns a full or read-only disk into a WriteError. Errors name `path`, never its draft."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        named = getattr(error, "filename", None)
        if not isinstance(named, str) or any(
            map(drafts.is_draft, (Path(named), *Path(named).parents))
        ):
            named = os.fspath(path)
        if code := _disk_trouble(error):
            raise WriteError(code, os.strerror(code), named) from error
        if isinstance(error, OSError) and error.filename:
            error.filename = named
        raise


def require_room(folder: Path, size: int) -> None:
    """Fails now if `size` more bytes do not fit. Free space alone would not show a quota."""
    if hasattr(os, "posix_fallocate"):
        with tempfile.TemporaryFile(dir=folder) as probe:
            try:
                os.posix_fallocate(probe.fileno(), 0, size)
            except OSError as error:
                if error.errno in _REMEDIES:
                    raise


# Once for each folder, as a cache may get a million files.
_clear_abandoned_once = functools.lru_cache(maxsize=4096)(drafts.clear_abandoned)


@contextlib.contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if the block ends without an error."""
    path = Path(path)
    draft = drafts.new_draft(path, path.parent)
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned_once(path.parent.absolute())
        try:
            yield draft
            draft.replace(path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


@contextlib.contextmanager
def whole_directory(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yields a temporary folder whose content appears at `path` if the block ends well.

    Overwriting replaces only the entries that the block wrote: other files in the folder may be
    the user's own. They are replaced once all is written, so the disk needs room for both.
    """
    path = Path(path).resolve()
    if path.is_file():
        raise UserError(f"{path} is a file. Name a folder for the output.")
    for folder in (path.parent, path):
        drafts.clear_abandoned(folder, path)
    refuse_existing(path, overwrite)
    with writing_to(path), drafts.folder_draft(path) as draft:
        yield draft


def write_text(path: PathLike, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN. NumPy values and paths become plain ones."""

    def plain(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else os.fspath(item)

    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False, default=plain)


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def check_format_version(stored: Mapping[str, Any], supported: int, path: PathLike) -> None:
    version = stored.get("format_version") if isinstance(stored, Mapping) else None
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so surgical-jax did not write it.")
    if version > supported:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {supported}. "
            "Upgrade surgical-jax."
        )
