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
from surgical_jax.storage.files import PathLike

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
HEADER_WITHIN_LINES = 100

_BLOCK_BYTES = 1 << 20
_CONTROL_BYTE = re.compile(rb"[\0-\x08]")
# chardet gave 0.19 or more to a sentence in another script than Latin, and under 0.01 to the same
# sentence in UTF-8 with one broken letter, for which it names some unrelated encoding.
_LEAST_CONFIDENCE = 0.02
_named: contextvars.ContextVar[str | None] = contextvars.ContextVar("encoding", default=None)


class NotTextError(UserError):
    """The file is binary."""


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How a file is read. `note` is for the user, and is empty unless `name` is a guess."""

    name: str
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


def _is_plain(text: bytes) -> bool:
    """ISO-2022 writes Japanese in ASCII's bytes, after an escape sequence."""
    return text.isascii() and b"\x1b$" not in text


def _sample(path: PathLike) -> bytes:
    """The first lines that are not plain ASCII. They may be a million rows down.

    Among rows of times and file names, chardet would not notice the few words that tell.
    """
    try:
        with Path(path).open("rb") as file:
            if not file.seekable():
                raise UserError(f"{path} is a pipe. Save its content to a file and name that.")
            while block := file.read(_BLOCK_BYTES):
                if _CONTROL_BYTE.search(block):  # UTF-16 and binary files cannot be split in lines.
                    return block
                block += file.readline(_BLOCK_BYTES)
                if not _is_plain(block):
                    return b"".join(line for line in block.splitlines(True) if not _is_plain(line))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return b""


def find_encoding(path: PathLike) -> Encoding:
    import chardet

    sample = _sample(path)
    found = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(sample) + 1,
        prefer_superset=True,
    )
    name = found["encoding"]
    if name and name.lower().startswith("utf"):
        return Encoding(name)
    if name is None and found["mime_type"] != "application/octet-stream":
        raise NotTextError(
            f"{path} is not a text file, but {found['mime_type']}. "
            "Is it a workbook? Save it as CSV."
        )
    if named := _named.get():
        return Encoding(named)
    if name is None:
        raise NotTextError(f"{path} is not a text file. Name a CSV, TSV or JSON file.")
    # A doubtful guess may spoil an accent, with a warning, but not most of the text.
    at_stake = sum(byte > 127 for byte in sample[:10_000])
    if found["confidence"] < _LEAST_CONFIDENCE and at_stake > max(len(sample[:10_000]) / 3, 10):
        raise UserError(
            f"{path} is not valid UTF-8, and its encoding is unclear. Name it with --encoding: "
            "utf-8, if only a few letters are damaged."
        )
    example = re.search(r".{0,20}[^\0-\x7f].{0,20}", sample.decode(name, "replace"))
    if example is None:  # The sample is ASCII, which chardet calls Windows-1252.
        return Encoding("utf-8")
    note = (
        f"{path} is not Unicode and is read as {name}. If {example[0].strip()!r} looks wrong, "
        "name its encoding with --encoding, or save it as UTF-8."
    )
    return Encoding(name, note)


@functools.lru_cache(maxsize=1024)
def _warn_once(note: str) -> None:
    log.warning("%s", note)


@contextlib.contextmanager
def open_text(path: PathLike, errors: str = "strict") -> Iterator[TextIO]:
    """Opens a file in whatever encoding it has, and announces a guess. Line ends become \\n."""
    encoding = find_encoding(path)
    if encoding.note:
        _warn_once(encoding.note)
    with Path(path).open(encoding=encoding.name, errors=errors) as file:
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


def read_lines(path: PathLike, errors: str = "strict") -> Iterator[str]:
    """Every line, blank ones included, without its line end."""
    with open_text(path, errors) as file:
        for line in bounded_lines(file, path):
            yield line.removesuffix("\n")
