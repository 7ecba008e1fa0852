"""Excel and OpenDocument workbooks, read as the values that their cells hold."""

import datetime
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError, unknown
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.text_files import HEADER_WITHIN_LINES, open_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED_BYTES = 500_000_000
_HEAD_CHARACTERS = 200_000

# Excel shows a time of 24 hours or more, in a cell formatted for less, as a date just after this.
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def split_sheet(path: Path) -> tuple[Path, str]:
    """labels.xlsx#Tools is the sheet Tools of labels.xlsx."""
    for suffix in WORKBOOK_SUFFIXES:
        at = path.name.lower().find(f"{suffix}#")
        if at >= 0 and not path.exists():
            end = at + len(suffix)
            return path.with_name(path.name[:end]), path.name[end + 1 :]
    return path, ""


def is_workbook(path: Path) -> bool:
    """Some programs write text under the name .xls, so the first bytes must agree."""
    file = split_sheet(path)[0]
    if file.suffix.lower() not in WORKBOOK_SUFFIXES or not file.is_file():
        return False
    try:
        with file.open("rb") as opened:
            return opened.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error


def _elapsed(value: Any) -> datetime.timedelta | None:
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(_DAY_ZERO, value) - _DAY_ZERO
    if isinstance(value, datetime.datetime) and value.year <= 1900:
        return value - _DAY_ZERO
    return value if isinstance(value, datetime.timedelta) else None


def cell_text(value: Any) -> str:
    if (elapsed := _elapsed(value)) is not None:
        sign = "-" * (elapsed.days < 0)
        return sign + clock_time(abs(elapsed.total_seconds()) * 1000).removesuffix(".0")
    # Excel keeps 15 digits, and stores the whole number 3 as 3.0.
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def refuse_minutes_as_hours(cells: Iterable[Any], where: str) -> None:
    """Typed into Excel, 12:30 becomes twelve and a half hours, though minutes were meant."""
    seconds = [time.total_seconds() for time in map(_elapsed, cells) if time is not None]
    if seconds and max(seconds) >= 3600 and not any(round(each) % 60 for each in seconds):
        raise UserError(
            f"{where}: every time is a whole minute, up to {clock_time(max(seconds) * 1000)}. "
            "Excel takes 12:30 for hours and minutes. Type 0:12:30 or seconds, or if hours are "
            "meant, save the sheet as CSV with times as h:mm:ss."
        )


def read_sheets(path: Path) -> Iterator[tuple[str, list[list[Any]]]]:
    """The name and rows of each visible sheet, or of the one after a #. Merged cells repeat."""
    import python_calamine as calamine

    file, wanted = split_sheet(path)
    note_source(file)
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                parts = [part for part in archive.infolist() if "media/" not in part.filename]
            if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
                raise UserError(
                    f"{file} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV."
                )
        with calamine.CalamineWorkbook.from_path(file) as book:
            names = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet
                and (
                    sheet.name.casefold() == wanted.casefold()
                    if wanted
                    else sheet.visible == calamine.SheetVisibleEnum.Visible
                )
            ]
            if wanted and not names:
                raise UserError(f"{file}: {unknown('sheet', wanted, book.sheet_names)}")
            for name in names:
                sheet = book.get_sheet_by_name(name)
                rows = sheet.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                yield name, rows
    except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        raise UserError(
            f"{file} cannot be opened as a workbook ({error}). Remove any password and save it "
            "again, or save it as CSV."
        ) from error


def first_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The top of each sheet as lines of text, with the sheet's name. A text file is one sheet."""
    if is_workbook(path):
        for sheet, rows in read_sheets(path):
            for row in rows[:HEADER_WITHIN_LINES]:
                yield sheet, "\t".join(map(cell_text, row))
    else:
        with open_text(path) as file:
            yield from (("", line) for line in file.read(_HEAD_CHARACTERS).splitlines())
