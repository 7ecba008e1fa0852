"""Output that appears whole or not at all, and versioned JSON."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    """Where surgical-jax keeps what it can make or fetch again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surgical-jax"


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}-{uuid.uuid4().hex[:8]}")


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Call before long work, so that a taken output path costs the user no time."""
    if re.match(r"\w{2,}:/", str(path)):
        raise UserError(f"Output goes to a local folder, not to {path}. Copy it there afterwards.")
    path = Path(path)
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise UserError(f"{path} already exists. Name another output, or pass --overwrite.")


def claim_folder(folder: Path, owner: str, remedy: str) -> None:
    """Marks a new or empty folder as `owner`'s to write in, and refuses one of the user's."""
    mark = folder / f".{owner}"
    if not mark.exists():
        if folder.is_file() or (folder.exists() and any(folder.iterdir())):
            raise UserError(f"{folder} holds files, and no {owner} made it. {remedy}")
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()


@contextlib.contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if the block ends without an error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _sibling(path, "draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def whole_directory(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yields a temporary folder whose content appears at `path` if the block ends well.

    Overwriting replaces only the entries that the block wrote: other files in the folder may be
    the user's own.
    """
    path = Path(path).resolve()
    if path.is_file():
        raise UserError(f"{path} is a file. Name a folder for the output.")
    refuse_existing(path, overwrite)
    draft, replaced = _sibling(path, "draft"), _sibling(path, "replaced")
    draft.mkdir(parents=True)
    try:
        yield draft
        if not path.exists():
            draft.rename(path)
            return
        replaced.mkdir()
        for entry in sorted(draft.iterdir()):
            target = path / entry.name
            if target.is_dir():
                shutil.move(target, replaced / entry.name)
            shutil.move(entry, target)
        shutil.rmtree(replaced)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
