"""The one reader of users' tables (CSV, TSV, JSON Lines, a JSON list), and a safe CSV writer."""

import csv
import dataclasses
import difflib
import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike, whole_file
from surgical_jax.tables.json_rows import json_rows
from surgical_jax.tables.quantities import NumberReader
from surgical_jax.tables.text_files import HEADER_WITHIN_LINES, bounded_lines, open_text, read_lines

__all__ = ["Row", "read_lines", "read_table", "write_csv"]

logger = logging.getLogger(__name__)
T = TypeVar("T")

_SEPARATORS = ",;\t|"
_SPACE_AFTER_QUOTE = re.compile(r'" +$')
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
OutputRow = Sequence[object] | Mapping[str, object]

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclasses.dataclass(frozen=True)
class Row:
    """The wanted cells of one row. Each accessor raises a UserError that names file and line."""

    source: Path
    line: int
    cells: Mapping[str, Any]
    required: Sequence[str]
    numbers: NumberReader

    @property
    def where(self) -> str:
        return f"{self.source}, line {self.line}"

    def has(self, column: str) -> bool:
        """Whether the cell exists and is not blank."""
        value = self.cells.get(column)
        return bool(value.strip()) if isinstance(value, str) else value not in (None, [])

    def text(self, column: str, allow_empty: bool = False) -> str:
        """The trimmed cell. A blank one is "" in an optional column, else an error."""
        if self.has(column):
            return self._as_text(self.cells[column], column)
        if column in self.required and not allow_empty:
            raise self._empty(column)
        return ""

    def texts(self, column: str) -> list[str]:
        """The entries of a JSON list, or the cell as a list of one."""
        value = self.cells.get(column)
        if isinstance(value, list) and value:
            return [self._as_text(item, column) for item in value]
        return [text] if (text := self.text(column)) else []

    def number(self, column: str) -> float:
        return self._parse(column, self.numbers.number)

    def integer(self, column: str) -> int:
        cell = self.cells.get(column)
        if isinstance(cell, str) and cell.isdecimal() and len(cell) < 16:
            return int(cell)
        value = self.number(column)
        if not value.is_integer():
            raise UserError(f"{self.where}: {column} must be a whole number, not {value}.")
        return int(value)

    def milliseconds(self, column: str) -> int:
        """From seconds or [h:]mm:ss[.f]."""
        return self._parse(column, self.numbers.milliseconds)

    def path(self, column: str) -> Path:
        """Absolute, taken from the table's folder. The file need not exist."""
        text = self._parse(column, str)
        if "\0" in text:
            raise UserError(f"{self.where}: {column} is not a file name.")
        folder = self.source.absolute().parent
        plain = text.replace("\\", "/")
        if plain.startswith("~/"):
            plain = str(Path(plain).expanduser())
        # macOS spells accents in file names differently from other systems.
        typed = str(self.cells[column]).strip()
        spellings = (plain, text, typed, unicodedata.normalize("NFD", plain))
        if len(set(spellings)) > 1:
            plain = next((name for name in spellings if (folder / name).exists()), plain)
        return folder / plain

    def _empty(self, column: str) -> UserError:
        return UserError(f"{self.where}: {column} is empty. Fill it in or remove the row.")

    def _as_text(self, value: Any, column: str) -> str:
        if not isinstance(value, str | int | float):
            raise UserError(f"{self.where}: {column} must be one text or number.")
        text = str(value).strip()
        if text.isascii():
            return text
        if re.search("[\ud800-\udfff]", text):
            raise UserError(f"{self.where}: {column} holds half of a \\u character pair.")
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")

    def _parse(self, column: str, parse: Callable[[str], T]) -> T:
        if not self.has(column):
            raise self._empty(column)
        text = self.text(column)
        try:
            return parse(text)
        except ValueError as error:
            raise UserError(f"{self.where}, {column}: {error}.") from error


def _plain_name(name: str) -> str:
    """Makes one name of `Start time`, `start_time` and `START-TIME (s)`."""
    return re.sub(r"[\W_]+", "", re.sub(r"[(\[](s|sec|seconds)[)\]]", "", name.casefold()))


def _positions(names: Sequence[str], wanted: Sequence[str], where: str) -> dict[str, int]:
    plain = [_plain_name(name) for name in names]
    positions = {}
    for column in wanted:
        if plain.count(_plain_name(column)) > 1:
            raise UserError(f"{where}: {column} is named twice. Remove or rename one.")
        if _plain_name(column) in plain:
            positions[column] = plain.index(_plain_name(column))
    return positions


def _missing(required: Sequence[str], names: Sequence[str], where: object) -> UserError:
    plain = [_plain_name(name) for name in names]
    absent = [column for column in required if _plain_name(column) not in plain]
    found = ", ".join(repr(name.strip()[:30]) for name in names[:12] if name.strip())
    return UserError(
        f"{where} has no {' or '.join(map(repr, absent))} column. It needs "
        f"{', '.join(required)}, and has {found or 'nothing'}."
    )


def _warn_of_misspellings(names: Iterable[str], wanted: Sequence[str], path: Path) -> None:
    plain = {_plain_name(name): name.strip() for name in names}
    spare = sorted(plain.keys() - {_plain_name(column) for column in wanted})
    for column in wanted:
        if _plain_name(column) not in plain:
            near = difflib.get_close_matches(column, spare, n=1, cutoff=0.8)
            for name in near or [name for name in spare if name.startswith(column)][:1]:
                logger.warning("%s: %r is ignored. Should it be %r?", path, plain[name], column)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(
    head: Sequence[str], required: Sequence[str], wanted: Sequence[str], path: Path, numbered: bool
) -> tuple[int, str, Sequence[str]]:
    """The number of lines before the data, the separator and the column names."""
    candidates = []
    for index, line in enumerate(head):
        for separator in _SEPARATORS + " " * numbered:
            names = _cells(line.rstrip(), separator)
            plain = {_plain_name(name) for name in names}
            found = sum(_plain_name(column) in plain for column in wanted)
            complete = found > 0 and all(_plain_name(column) in plain for column in required)
            if complete and (numbered or found > 1):
                return index + 1, separator, names
            if numbered and _is_numbered(names, len(required)):
                return index, separator, required
            candidates.append(((complete, found, min(len(names), 2)), index, separator, names))
    (complete, *_), index, separator, names = max(candidates, key=lambda candidate: candidate[0])
    if not complete:
        raise _missing(required or wanted, names, path)
    return index + 1, separator, names


def _is_numbered(cells: Sequence[str], count: int) -> bool:
    return len(cells) >= count and cells[0].strip().isdecimal() and not "".join(cells[count:])


def _delimited_rows(
    file: TextIO, path: Path, required: Sequence[str], wanted: Sequence[str], numbered: bool
) -> Iterator[Row]:
    lines = bounded_lines(file, path)
    head = list(itertools.islice(lines, HEADER_WITHIN_LINES))
    skipped, separator, names = _find_header(head, required, wanted, path, numbered)
    positions = _positions(names, wanted, f"{path}, line {skipped}")
    _warn_of_misspellings(names, wanted, path)
    numbers = NumberReader(decimal_comma_expected=separator == ";")
    width = len(_cells(head[skipped - 1], separator)) if names is not required else len(names)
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
            if "".join(cells).strip() and cells[: len(names)] != names:
                cells += [""] * (width - len(cells))
                found = {name: _unguard(cells[i]) for name, i in positions.items()}
                yield Row(path, line, found, required, numbers)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: {error}. Check its quotes: a cell that starts with one must "
            'end with one, and a quote inside it is written "".'
        ) from error


def _object_rows(
    file: TextIO, path: Path, required: Sequence[str], wanted: Sequence[str]
) -> Iterator[Row]:
    numbers = NumberReader()
    known_names, positions = None, {}
    for line, pairs in json_rows(file, path):
        names = [name for name, _ in pairs]
        if names != known_names:
            positions = _positions(names, wanted, f"{path}, line {line}")
            if not positions.keys() >= set(required):
                raise _missing(required, names, f"{path}, line {line}")
            if known_names is None:
                _warn_of_misspellings(names, wanted, path)
            known_names = names
        yield Row(
            path, line, {name: pairs[i][1] for name, i in positions.items()}, required, numbers
        )


def read_table(
    path: PathLike,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    header_optional: bool = False,
) -> Iterator[Row]:
    """Streams the rows that are not blank. The format is told from the content.

    Columns match whatever their case and spacing. With `header_optional`, a table whose first
    column is a whole number may lack its header: its columns are then `required`, in order.
    """
    path, wanted = Path(path), (*required, *optional)
    with open_text(path) as file:
        start = file.read(4096).lstrip()
        if not start and not file.read(1):
            raise UserError(f"{path} is empty. It needs the columns {', '.join(required)}.")
        file.seek(0)
        if re.match(r'\{\s*["\'}]|\[\s*[{\]]', start) or path.suffix.lower() in (".json", ".jsonl"):
            rows = _object_rows(file, path, required, wanted)
        else:
            rows = _delimited_rows(file, path, required, wanted, header_optional)
        yield from rows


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
