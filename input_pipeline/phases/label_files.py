"""One video's phase labels or predictions, in the two forms that the benchmarks use."""

import dataclasses
import itertools
import re
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.frame_folders import frame_number
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row
from surgical_jax.tables.text_files import HEADER_WITHIN_LINES
from surgical_jax.tables.workbooks import first_lines


@dataclasses.dataclass(frozen=True)
class PhaseFile:
    """Labels as written, by frame number or, in a `path,label` table, by the picture's number."""

    labels: dict[int, str]
    by_picture: bool


def _picture_number(row: Row) -> int:
    number = frame_number(row.text("path"))
    if number is None:
        raise UserError(f"{row.where}: {row.text('path')!r} has no frame number in its name.")
    return number


def read_phase_file(path: Path) -> PhaseFile:
    """`Frame, Phase` with or without that header, or SurgVLP's `path,label`."""
    head = (line for _, line in itertools.islice(first_lines(path), HEADER_WITHIN_LINES))
    by_picture = any({"path", "label"} <= set(re.findall(r"\w+", line.lower())) for line in head)
    columns = ("path", "label") if by_picture else ("frame", "phase")
    labels: dict[int, str] = {}
    spellings: dict[str, str] = {}
    for row in read_table(path, columns, header_optional=not by_picture):
        number, text = (
            _picture_number(row) if by_picture else row.integer("frame"),
            row.text(columns[1]),
        )
        if text not in spellings:
            # A spreadsheet or NumPy may have written class 3 as 3.0 or 03.
            whole = re.fullmatch(r"0*(\d+?)([.,]0*)?", text)
            spellings[text] = whole[1] if whole else text
        if labels.setdefault(number, spellings[text]) != spellings[text]:
            raise UserError(f"{row.where} gives frame {number} a second phase. Keep one.")
    if not labels:
        raise UserError(f"{path} has no rows.")
    return PhaseFile(labels, by_picture)
