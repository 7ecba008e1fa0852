"""The output folder, which a run may update but whose manifest the user may have edited."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from input_pipeline.records.writer import only_writer
from surgical_jax.errors import UserError
from surgical_jax.storage.files import (
    check_format_version,
    read_json,
    refuse_existing,
    whole_file,
    write_json,
)
from surgical_jax.tables.reader import write_csv

FORMAT_VERSION = 1
MANIFEST = "manifest.csv"
_COLUMNS = ("video", "start", "end", "operation", "split", "flag", "caption", "transcript")
_STATE = ".curate/state.json"


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _state(out: Path) -> dict[str, Any]:
    state = read_json(out / _STATE)
    check_format_version(state, FORMAT_VERSION, out / _STATE)
    return state


def _our_manifests(out: Path) -> list[str]:
    return _state(out).get("manifests", [])


def _remember(out: Path, **changes: Any) -> None:
    earlier = _state(out) if (out / _STATE).exists() else {}
    write_json(out / _STATE, earlier | changes | {"format_version": FORMAT_VERSION})


def refuse_other_source(out: Path, source: Path) -> None:
    """A source that has moved, or a folder around the earlier one, loses nothing."""
    earlier = Path(_state(out).get("source", source))
    if earlier.exists() and not earlier.is_relative_to(source):
        raise UserError(
            f"{out} was curated from {earlier}. Name a folder that holds both, or another --out, "
            "or pass --overwrite to replace those records."
        )


def refuse_edited_manifest(out: Path) -> None:
    manifest = out / MANIFEST
    if manifest.exists() and _hash(manifest) not in _our_manifests(out):
        raise UserError(
            f"{manifest} was edited. Make records from it with `vidlpro prepare {manifest} "
            "--out DIR`. To curate again, rename it, or pass --overwrite to lose the edits."
        )


@contextlib.contextmanager
def claimed(out: Path, overwrite: bool) -> Iterator[None]:
    """Holds a new or earlier output folder, so that two runs never pay for the same captions."""
    if out.is_file():
        raise UserError(f"{out} is a file. Name a folder for the output.")
    if not (out / _STATE).parent.exists():
        refuse_existing(out, overwrite)
    with only_writer((out / _STATE).parent):
        if not (out / _STATE).exists():
            _remember(out)
        yield


def write_manifest(out: Path, source: Path, rows: Iterable[Mapping[str, object]]) -> None:
    with whole_file(out / MANIFEST) as draft:
        write_csv(draft, _COLUMNS, rows)
        # The old one stays known, in case a kill comes before the new one is in place.
        _remember(out, manifests=[*_our_manifests(out)[-3:], _hash(draft)], source=str(source))
