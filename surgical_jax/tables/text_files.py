"""Text files in the encodings that editors and spreadsheets really use."""

import codecs
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

MAX_LINE_CHARACTERS = 1_000_000
HEADER_WITHIN_LINES = 100
LEGACY_ENCODING = "cp1252"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _is_utf8(file: BinaryIO) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    file.seek(0)
    try:
        while block := file.read(1 << 20):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _encoding(file: BinaryIO, path: PathLike) -> str:
    head = file.read(4096)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    if b"\0" in head:
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) < len(head) / 8 or min(even, odd) > max(even, odd) / 8:
            raise UserError(f"{path} is not a text file. Name a CSV, TSV or JSON file.")
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8" if _is_utf8(file) else LEGACY_ENCODING


@contextlib.contextmanager
def open_text(path: PathLike) -> Iterator[TextIO]:
    """Opens UTF-8, UTF-16 or UTF-32, and anything else as Windows-1252. Line ends become \\n."""
    try:
        with Path(path).open("rb") as raw:
            if not raw.seekable():
                raise UserError(f"{path} is a pipe. Save its content to a file and name that.")
            encoding = _encoding(raw, path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    errors = "replace" if encoding == LEGACY_ENCODING else "strict"
    with Path(path).open(encoding=encoding, errors=errors) as file:
        try:
            yield file
        except UnicodeError as error:
            raise UserError(f"{path} is not valid {encoding}. Save it again as UTF-8.") from error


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
