"""The one reader of users' tables (CSV, TSV, JSON or a workbook), and a safe CSV writer."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike, whole_file
from surgical_jax.tables.columns import Columns, Header
from surgical_jax.tables.json_rows import json_rows
from surgical_jax.tables.quantities import NumberReader
from surgical_jax.tables.rows import Row
from surgical_jax.tables.text_files import HEADER_WITHIN_LINES, bounded_lines, open_text
from surgical_jax.tables.workbooks import (
    cell_text,
    is_workbook,
    read_sheets,
    refuse_minutes_as_hours,
    split_sheet,
)

logger = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_TOTAL_ROW = re.compile(r"(totals?|sum)\b[\d\s.,:]*", re.IGNORECASE)
_SPACE_AFTER_QUOTE = re.compile(r'" +$')
OutputRow = Sequence[object] | Mapping[str, object]

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def split_each_way(line: str, separators: str = _SEPARATORS) -> dict[str, list[str]]:
    """The line's cells under each separator that a table may have."""
    return {separator: _cells(line, separator) for separator in separators}


def possible_names(line: str) -> list[str]:
    """What may be a column's name, or a key in JSON. For telling what kind of file this is."""
    return re.split(f'[{_SEPARATORS}"]', line)


def find_header(
    lines: Iterable[str], columns: Columns, where: object, numbered: bool = False
) -> tuple[int, str, Sequence[str]]:
    """The number of lines before the data, the separator and the column names."""
    candidates = (
        (index, separator, cells)
        for index, line in enumerate(itertools.islice(lines, HEADER_WITHIN_LINES))
        for separator, cells in split_each_way(line.rstrip(), _SEPARATORS + " " * numbered).items()
    )
    return _best_header(candidates, columns, where, numbered)


def _best_header(
    candidates: Iterable[tuple[int, str, Sequence[str]]],
    columns: Columns,
    where: object,
    numbered: bool,
) -> tuple[int, str, Sequence[str]]:
    """Each candidate is a line's index, a separator, and the cells that it makes of that line."""
    ranked: list[tuple[tuple[bool, int, int], int, str, Sequence[str]]] = []
    for index, separator, names in candidates:
        complete, found = columns.match(names)
        if complete and (numbered or found > 1):
            return index + 1, separator, names
        if numbered and _is_numbered(names, len(columns.required)):
            return index, separator, columns.required
        ranked.append(((complete, found, min(len(names), 2)), index, separator, names))
    if not ranked:
        raise columns.missing([], where)
    (complete, *_), index, separator, names = max(ranked, key=lambda candidate: candidate[0])
    if not complete:
        raise columns.missing(names, where)
    return index + 1, separator, names


def _is_numbered(cells: Sequence[str], count: int) -> bool:
    return len(cells) >= count and cells[0].strip().isdecimal() and not "".join(cells[count:])


def _is_data(cells: Sequence[str], columns: Columns) -> bool:
    """Not a blank row, the fence of a pasted code block, or the sum under a table of times."""
    text = " ".join(cells).strip()
    return text not in ("", "```") and not (columns.timed and _TOTAL_ROW.fullmatch(text))


def _row(
    path: Path,
    line: int,
    cells: Sequence[Any],
    columns: Columns,
    header: Header,
    numbers: NumberReader,
    sheet: str = "",
) -> Row:
    wanted = {name: cells[index] for name, index in header.positions.items()}
    others = {name: cells[index] for name, index in header.others.items()}
    place = f"sheet {sheet}, row {line}" if sheet else ""
    return Row(path, line, wanted, columns.required, numbers, header.units, others, sheet, place)


def _delimited_rows(file: TextIO, path: Path, columns: Columns, numbered: bool) -> Iterator[Row]:
    lines = bounded_lines(file, path)
    head = list(itertools.islice(lines, HEADER_WITHIN_LINES))
    skipped, separator, names = find_header(head, columns, path, numbered)
    header = columns.header(names, f"{path}, line {skipped}")
    columns.warn_of_misspellings(names, path)
    numbers = NumberReader(decimal_comma_expected=separator == ";")
    width = len(names if names is columns.required else _cells(head[skipped - 1], separator))
    rest = (_SPACE_AFTER_QUOTE.sub('"', line) for line in itertools.chain(head[skipped:], lines))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if "".join(cells[width:]).strip():
                raise UserError(
                    f"{path}, line {line} has {len(cells)} cells under {width} column names. "
                    f"Put double quotes around any cell that contains {separator!r}."
                )
            if _is_data(cells, columns) and cells[: len(names)] != names:
                cells += [""] * (width - len(cells))
                yield _row(path, line, list(map(_unguard, cells)), columns, header, numbers)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: {error}. Check its quotes: a cell that starts with one must "
            'end with one, and a quote inside it is written "".'
        ) from error


def _refuse_nested(pairs: Sequence[tuple[str, Any]], header: Header, where: str) -> None:
    """For an object that is no row, if it holds others that may be."""
    nested = {
        index: name
        for index, (name, value) in enumerate(pairs)
        if isinstance(value[0] if isinstance(value, list) and value else value, tuple)
    }
    if nested and len(set(header.positions.values()) - nested.keys()) < 2:
        raise UserError(
            f"{where} has objects nested under {nested[min(nested)]!r}. A table in JSON must be a "
            "flat list, with an object for each row."
        )


def _object_rows(file: TextIO, path: Path, columns: Columns) -> Iterator[Row]:
    numbers = NumberReader()
    known_names, header = None, Header({}, {}, {})
    for line, pairs in json_rows(file, path):
        names = [name for name, _ in pairs]
        if names != known_names:
            header = columns.header(names, f"{path}, line {line}")
            complete = header.positions.keys() >= set(columns.required)
            if not complete or (not columns.required and len(header.positions) < 3):
                _refuse_nested(pairs, header, f"{path}, line {line}")
            if not complete:
                raise columns.missing(names, f"{path}, line {line}")
            if known_names is None:
                columns.warn_of_misspellings(names, path)
            known_names = names
        yield _row(path, line, [value for _, value in pairs], columns, header, numbers)


def _sheet_rows(
    path: Path, sheet: str, values: list[list[Any]], columns: Columns, numbered: bool
) -> Iterator[Row]:
    """Raises at once, before any row is asked for, if the sheet lacks the columns."""
    where, numbers = f"{path}, sheet {sheet}", NumberReader()
    head = (
        (n, "", list(map(cell_text, row))) for n, row in enumerate(values[:HEADER_WITHIN_LINES])
    )
    skipped, _, names = _best_header(head, columns, where, numbered)

    def rows() -> Iterator[Row]:
        header = columns.header(names, where)
        columns.warn_of_misspellings(names, path)
        refuse_minutes_as_hours(
            (row[n] for row in values for n in header.positions.values()), where
        )
        for line, row in enumerate(values[skipped:], skipped + 1):
            cells = [_unguard(cell_text(value)) for value in row]
            if _is_data(cells, columns) and cells != names:
                yield _row(path, line, cells, columns, header, numbers, sheet)

    return rows()


def _workbook_rows(path: Path, columns: Columns, numbered: bool, all_sheets: bool) -> Iterator[Row]:
    file, tables, faults = split_sheet(path)[0], {}, []
    for sheet, values in read_sheets(path):
        try:
            tables[sheet] = _sheet_rows(file, sheet, values, columns, numbered)
        except UserError as error:
            faults += [str(error)] * bool(values)
    if not tables:
        raise UserError(" ".join(faults[:3]) or f"{file} is empty.")
    if len(tables) > 1 and not all_sheets:
        raise several_sheets(file, list(tables))
    if faults:
        logger.warning("Only %s is read. %s", " and ".join(tables), " ".join(faults[:3]))
    for rows in tables.values():
        yield from rows


def several_sheets(path: Path, sheets: Sequence[str]) -> UserError:
    return UserError(
        f"{path} has such a table on several sheets: {', '.join(sheets[:10])}. Name one, as in "
        f"'{path.name}#{sheets[0]}'."
    )


def read_table(
    path: PathLike,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    header_optional: bool = False,
    timed: bool = False,
    aliases: Mapping[str, Sequence[str]] | None = None,
    all_sheets: bool = False,
) -> Iterator[Row]:
    """Streams the rows that are not blank. The format is told from the content.

    Columns match whatever their case and spacing. With `header_optional`, a table whose first
    column is a whole number may lack its header: its columns are then `required`, in order. With
    `timed`, start, end, duration and time are found under their other names and in other units.
    `aliases` are a column's other names, best first. A workbook must have the columns on one sheet
    only, unless `all_sheets` are to be read.
    """
    path, columns = Path(path), Columns(required, optional, timed, aliases or {})
    if is_workbook(path):
        yield from _workbook_rows(path, columns, header_optional, all_sheets)
        return
    with open_text(path) as file:
        start = file.read(4096).lstrip()
        if not start and not file.read(1):
            needed = f" It needs the columns {', '.join(required)}." if required else ""
            raise UserError(f"{path} is empty.{needed}")
        file.seek(0)
        if re.match(r'\{\s*["\'}]|\[\s*[{\]]', start) or path.suffix.lower() in (".json", ".jsonl"):
            yield from _object_rows(file, path, columns)
        else:
            yield from _delimited_rows(file, path, columns, header_optional)


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def csv_lines(columns: Sequence[str], rows: Iterable[OutputRow]) -> Iterator[str]:
    """Text that a spreadsheet would run gets an apostrophe, which `read_table` removes again."""
    for row in itertools.chain([columns], rows):
        cells = [row.get(name) for name in columns] if isinstance(row, Mapping) else row
        line = io.StringIO()
        csv.writer(line).writerow([_guard(cell) for cell in cells])
        yield line.getvalue()


def write_csv(path: PathLike, columns: Sequence[str], rows: Iterable[OutputRow]) -> None:
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_lines(columns, rows))
