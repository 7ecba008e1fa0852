"""Text files in the encodings that editors and spreadsheets really use."""

import contextlib
import contextvars
import functools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.storage.permissions import note_source

MAX_LINE_CHARACTERS = 1_000_000
HEADER_WITHIN_LINES = 100

_EXAMINED_BYTES = 10_000_000
_ASCII_LINE = re.compile(rb"^[^\n\x80-\xff]*+$\n?", re.MULTILINE)
_warn_once = functools.lru_cache(maxsize=1024)(logging.getLogger(__name__).warning)
_named: contextvars.ContextVar[str | None] = contextvars.ContextVar("encoding", default=None)


class NotTextError(UserError):
    """The file is binary."""


class Encoding(NamedTuple):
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


def find_encoding(path: PathLike) -> Encoding:
    """Unicode if chardet finds it, else what `use_encoding` named, else chardet's guess."""
    import chardet

    try:
        with Path(path).open("rb") as file:
            if not file.seekable():
                raise UserError(f"{path} is a pipe. Save its content to a file and name that.")
            sample = file.read(_EXAMINED_BYTES)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    # Among rows of times and file names, chardet would not notice the few words that tell.
    if not re.search(rb"[\0-\x08\x1b]", sample):  # UTF-16, ISO-2022 and binary files stay whole.
        sample = _ASCII_LINE.sub(b"", sample)
    found = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_EXAMINED_BYTES,
        empty_input_encoding="ascii",
    )
    name = found["encoding"] or ""
    if name.lower().startswith("utf"):
        return Encoding(name)
    if name == "ascii" or _named.get():
        return Encoding(_named.get() or "utf-8")
    if not name:
        raise NotTextError(
            f"{path} is not a text file, but {found['mime_type']}. Is it a workbook? Save it as "
            "CSV. If it is text, name its encoding with --encoding."
        )
    # A doubtful guess may spoil an accent, with a warning, but not most of the text.
    at_stake = sum(byte > 127 for byte in sample[:10_000])
    if found["confidence"] < 0.02 and at_stake > max(len(sample[:10_000]) / 3, 10):
        raise UserError(
            f"{path} is not valid UTF-8, and its encoding is unclear. Name it with --encoding: "
            "utf-8, if only a few letters are damaged."
        )
    found_text = re.search(r".{0,20}[^\0-\x7f].{0,20}", sample.decode(name, "replace"))
    example = found_text[0].strip() if found_text else ""
    return Encoding(
        name,
        f"{path} is not Unicode and is read as {name}. If {example!r} looks wrong, name its "
        "encoding with --encoding, or save it as UTF-8.",
    )


@contextlib.contextmanager
def open_text(path: PathLike, errors: str = "strict") -> Iterator[TextIO]:
    """Opens a file in whatever encoding it has, and announces a guess. Line ends become \\n."""
    note_source(path)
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
        # The codec drops only the first mark of joined files. Windows' copy ends them with Ctrl-Z.
        yield line.lstrip("\ufeff").rstrip("\x1a")


def read_lines(path: PathLike, errors: str = "strict") -> Iterator[str]:
    """Every line, blank ones included, without its line end."""
    with open_text(path, errors) as file:
        for line in bounded_lines(file, path):
            yield line.removesuffix("\n")
