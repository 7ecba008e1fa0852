"""One row of a user's table, whose cells are read as text, numbers, times or paths."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from surgical_jax.errors import UserError
from surgical_jax.tables.quantities import MILLISECONDS_PER, NumberReader

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Row:
    """The wanted cells of one row. Each accessor raises a UserError that names file and line.

    From a `timed` table, `units` has the unit of each time column, and `others` the cells of
    unknown columns if start or end is missing. `place` stands in messages instead of the line.
    """

    source: Path
    line: int
    cells: Mapping[str, Any]
    required: Sequence[str]
    numbers: NumberReader
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    others: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    sheet: str = ""
    place: str = ""

    @property
    def where(self) -> str:
        return f"{self.source}, {self.position}"

    @property
    def position(self) -> str:
        return self.place or f"line {self.line}"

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
        counts_frames = self.units.get(column) == "frames"
        value = self._parse(column, self.numbers.count) if counts_frames else self.number(column)
        if not value.is_integer():
            raise UserError(f"{self.where}: {column} must be a whole number, not {value}.")
        return int(value)

    def milliseconds(self, column: str) -> int:
        """From [h:]mm:ss[.f], or a number in the column's unit: seconds unless it names another."""
        unit = self.units.get(column, "seconds")
        if unit not in MILLISECONDS_PER:
            raise UserError(f"{self.where}: {column} counts {unit}. Give it in seconds.")
        return self._parse(column, lambda text: self.numbers.milliseconds(text, unit))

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
