"""The user's table of cases: which row is which timeline's, and what its columns hold."""

import collections
import contextlib
import datetime
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.tables.columns import plain_name
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.timeline import Timeline

_KEYS = {
    "video": ("video file", "video name", "video id", "file", "file name", "path", "recording"),
    "operation": ("operation id", "case", "case id", "case name", "trial", "id", "name"),
}
_MISSING = {"", "na", "nan", "null", "unknown"}
_SHARED = re.compile(
    "surgeon|operat(?:or|eur)|chirurg|cirujano|resident|trainee|participant|subject|patient"
    "|hospital|cent(?:re|er)|^site"
)
_NUMBER = re.compile(r"[-+\u2212]?[\d.,' ]+([eE][-+]?\d+)?")
_DATE_FORMS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)
_SPREADSHEETS_1970 = 25569  # They count days, and show the count where a cell has lost its format.
DAYS_PER_YEAR = 365.25
_EPOCH = datetime.date(1970, 1, 1)


def cell(row: Row, column: str) -> str:
    """Empty also for what people write where they have no value, such as n/a, - or ?."""
    text = " ".join(row.text(column, allow_empty=True).split())
    return "" if plain_name(text) in _MISSING and "+" not in text else text


def _keys(name: str) -> list[str]:
    """A path with ever fewer of its folders, however it is spelt."""
    *folders, file = unicodedata.normalize("NFC", name).replace("\\", "/").rstrip("/").split("/")
    stem = file.rpartition(".")[0] if file.lower().endswith(VIDEO_SUFFIXES) else file
    tails = ([*folders[start:], operation_key(stem)] for start in range(len(folders) + 1))
    return [re.sub(r"[\W_]+", "_", "_".join(tail).casefold()) for tail in tails]


def read_rows(table: Path, columns: Sequence[str]) -> list[Row]:
    asked = set(map(plain_name, columns))
    aliases = {key: [x for x in its if plain_name(x) not in asked] for key, its in _KEYS.items()}
    rows = list(read_table(table, columns, list(_KEYS), aliases=aliases))
    if not rows:
        raise UserError(f"{table} has no rows.")
    if not rows[0].cells.keys() & _KEYS.keys():
        raise UserError(f"{table} needs a column video or operation, to say which case a row is.")
    return rows


def match_rows(timelines: Sequence[Timeline], rows: Sequence[Row]) -> dict[Timeline, Row]:
    """Each timeline's row is the one that names it most fully."""
    named, operations = collections.defaultdict(set), collections.defaultdict(set)
    for each in timelines:
        for name in (each.case.name, each.case.path, *each.case.parts):
            for key in _keys(str(name)):
                named[key].add(each)
        if operation := each.settings.get("operation"):
            operations[_keys(operation)[0]].add(each)
    claims = collections.defaultdict(list)
    for row in rows:
        column = "video" if row.has("video") else "operation"
        keys = _keys(row.text(column, allow_empty=True)) if row.has(column) else []
        if column == "operation" and keys and keys[0] in operations:
            found, key = operations[keys[0]], ""
        else:
            found, key = next(((named[key], key) for key in keys if key in named), (set(), ""))
            if len(found) > 1:
                names = some_of(sorted(each.case.name for each in found))
                raise UserError(f"{row.where}: {row.text(column)} can be {names}. Name one.")
        for each in found:
            claims[each].append((len(key), row))
    matched = {}
    for each in filter(claims.__contains__, timelines):
        fullest = max(length for length, _ in claims[each])
        first, *others = (row for length, row in claims[each] if length == fullest)
        for other in others:
            if any(cell(first, column) != cell(other, column) for column in first.required):
                raise UserError(
                    f"{first.where} and {other.position} are both of {each.case.name}, and "
                    "differ. Remove one."
                )
        matched[each] = first
    if not matched:
        given = (row.text("video" if row.has("video") else "operation", True) for row in rows)
        raise UserError(
            f"{rows[0].source} names {some_of(given)}, and the timelines are of "
            f"{some_of(each.case.name for each in timelines)}. Give each the same name in both."
        )
    return matched


def shared_columns(table: Path, rows: Sequence[Row], by: str) -> list[str]:
    """Columns that may say whose case it is: by their name, or as they subdivide the groups."""
    others = dict[int, Mapping[str, object]]()
    # The reader gives a row's other cells only for a table that may hold times.
    with contextlib.suppress(UserError):
        others = {row.line: row.others for row in read_table(table, [by], timed=True)}
    found = []
    for name in next(iter(others.values()), ()):
        cells = (str(others.get(row.line, {}).get(name) or "").strip() for row in rows)
        pairs = [(x, cell(row, by)) for x, row in zip(cells, rows, strict=True) if x]
        values, groups = {x for x, _ in pairs}, {group for _, group in pairs}
        is_nested = len(groups) < len(values) == len(set(pairs)) <= len(pairs) / 2
        if 1 < len(values) < len(pairs) and (is_nested or _SHARED.search(plain_name(name))):
            found.append(name)
    return found


def _days(text: str, form: str) -> int | None:
    """Since 1970, whatever the separators, and without any time of day."""
    words = re.findall(r"[^\W_]+", re.sub(r"[ T]\d+:\d.*", "", text))
    with contextlib.suppress(ValueError):
        return (datetime.datetime.strptime(" ".join(words), form).date() - _EPOCH).days
    return None


def as_years(rows: Sequence[Row], column: str) -> list[float] | None:
    """Since 1970, if the column holds dates. Day and month are told apart by the whole column."""
    cells = [cell(row, column) for row in rows]
    if "date" in plain_name(column) and all(re.fullmatch(r"[3-6]\d{4}", x) for x in cells):
        return [(int(text) - _SPREADSHEETS_1970) / DAYS_PER_YEAR for text in cells]
    readings = [tuple(_days(text, form) for text in cells) for form in _DATE_FORMS]
    best = min(readings, key=lambda days: days.count(None))
    if 2 * best.count(None) >= len(rows):
        return None
    if None in best:
        row, problem = rows[best.index(None)], "is no date like the others"
    elif len({days for days in readings if None not in days}) > 1:
        row, problem = rows[0], "may have its day or its month first"
    else:
        return [(days or 0) / DAYS_PER_YEAR for days in best]
    raise UserError(f"{row.where}: {cell(row, column)!r} {problem}. Write dates as 2024-03-31.")


def as_numbers(rows: Sequence[Row], column: str) -> list[float] | None:
    """If most of the column is numbers. Then a cell that is none is a mistake."""
    numeric = sum(bool(_NUMBER.fullmatch(cell(row, column))) for row in rows)
    return [row.number(column) for row in rows] if 2 * numeric > len(rows) else None
