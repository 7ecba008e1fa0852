"""Text files in the encodings that editors and spreadsheets really use."""

import contextlib
import contextvars
import dataclasses
import functools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
HEADER_WITHIN_LINES = 100
LEGACY_ENCODING = "cp1252"

_BLOCK_BYTES = 4096
_SAMPLE_BYTES = 200_000
_named: contextvars.ContextVar[str | None] = contextvars.ContextVar("encoding", default=None)


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How a file is read. `note` is for the user, and is empty unless `name` is a guess."""

    name: str
    confidence: float = 1.0
    note: str = ""


def named_encoding() -> str | None:
    """What the enclosing `use_encoding` named, for handing on to another process."""
    return _named.get()


@contextlib.contextmanager
def use_encoding(name: str | None) -> Iterator[None]:
    """Within the block, files that are not Unicode are read as `name`, with no guessing."""
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise UserError(
            f"Unknown encoding {name!r}. Name one such as utf-8, windows-1251 or gb18030."
        ) from None
    token = _named.set(name)
    try:
        yield
    finally:
        _named.reset(token)


def _sample(path: PathLike) -> bytes:
    """The stretch where the file first leaves ASCII, which may be a million rows down."""
    try:
        with Path(path).open("rb") as file:
            if not file.seekable():
                raise UserError(f"{path} is a pipe. Save its content to a file and name that.")
            blocks = enumerate(iter(lambda: file.read(_BLOCK_BYTES), b""))
            first = next((number for number, block in blocks if not block.isascii()), 0)
            file.seek(max(first - 1, 0) * _BLOCK_BYTES)
            # One byte more than chardet examines tells it that the file goes on.
            return file.read(_SAMPLE_BYTES + 1).removesuffix(b"\x1a")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def find_encoding(path: PathLike) -> Encoding:
    import chardet

    sample = _sample(path)
    found = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_SAMPLE_BYTES,
        prefer_superset=True,
    )
    name = found["encoding"]
    if name and name.lower().startswith("utf"):
        return Encoding(name)
    if name is None and found["mime_type"] != "application/octet-stream":
        raise UserError(
            f"{path} is not a text file, but {found['mime_type']}. "
            "Is it a workbook? Save it as CSV."
        )
    example = re.search(r".{0,20}[^\0-\x7f].{0,20}", sample.decode(name or "ascii", "replace"))
    if name and not example:
        return Encoding(name)
    if named := _named.get():
        return Encoding(named)
    if name is None or example is None:
        raise UserError(f"{path} is not a text file. Name a CSV, TSV or JSON file.")
    note = (
        f"{path} is not Unicode and is read as {name}. If {example[0].strip()!r} looks wrong, "
        "name its encoding with --encoding, or save it as UTF-8."
    )
    return Encoding(name, found["confidence"], note)


@functools.lru_cache(maxsize=1024)
def _warn_once(note: str) -> None:
    log.warning("%s", note)


@contextlib.contextmanager
def open_text(path: PathLike) -> Iterator[TextIO]:
    """Opens a file in whatever encoding it has, and announces a guess. Line ends become \\n."""
    encoding = find_encoding(path)
    if encoding.note:
        _warn_once(encoding.note)
    with Path(path).open(encoding=encoding.name) as file:
        try:
            yield file
        except UnicodeError as error:
            raise UserError(
                f"{path} is not valid {encoding.name.lower()}. Save it again as UTF-8, or name "
                "its encoding with --encoding."
            ) from error


def bounded_lines(file: TextIO, path: PathLike) -> Iterator[str]:
    """The file's lines with their ends, refusing one that would fill the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{path}, line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Check that this is the right file."
            )
        # Joined files carry a byte-order mark in the middle, and DOS tools end with Ctrl-Z.
        yield line.lstrip("\ufeff").rstrip("\x1a")


def read_lines(path: PathLike) -> Iterator[str]:
    """Every line, blank ones included, without its line end."""
    with open_text(path) as file:
        for line in bounded_lines(file, path):
            yield line.removesuffix("\n")
