"""A table that says which files make up each operation."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import Case, safe_name
from surgical_jax.media.cases.folders import Folder
from surgical_jax.media.cases.order import in_order, natural_key
from surgical_jax.media.sources import VIDEO_SUFFIXES, walk
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row

logger = logging.getLogger(__name__)

_ALIASES = {
    "operation": ("case", "case id", "case name", "case no", "operation id", "surgery", "name"),
    "video": ("file", "file name", "path", "video file", "video path", "files", "videos", "parts"),
    "part": ("order", "part no", "part number", "sequence", "chapter"),
}

Skip = Callable[[object, UserError], None]


class _Files:
    """Finds what a cell names: beside the table, in the archive, or by its name at any depth."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._by_name: dict[str, list[Path]] | None = None

    def _named(self, name: str) -> list[Path]:
        if self._by_name is None:
            self._by_name = collections.defaultdict(list)
            for folder, names in walk(self._source):
                for video in Folder(folder, names).videos:
                    for key in {video.name.casefold(), video.stem.casefold()}:
                        self._by_name[key].append(video)
        return self._by_name.get(name.casefold(), [])

    def _find(self, row: Row, text: str) -> Path:
        beside = dataclasses.replace(row, cells={"video": text})
        inside = dataclasses.replace(beside, source=self._source / row.source.name)
        for path in (beside.path("video"), inside.path("video")):
            if os.path.exists(path):  # noqa: PTH110 (pathlib raises for a name that is too long)
                return path
        # Tables are often made on another computer, whose folders lie elsewhere.
        wanted = Path(text.replace("\\", "/"))
        found = self._named(wanted.name)
        if wanted.parent.name:
            folder = wanted.parent.name.casefold()
            found = [path for path in found if path.parent.name.casefold() == folder]
        if len(found) == 1:
            return found[0]
        if found:
            raise UserError(f"{row.where}: {text} could be {found[0]} or {found[1]}. Say which.")
        raise UserError(f"{row.where}: {text} is neither beside the table nor in {self._source}.")

    def of_row(self, row: Row) -> list[Path]:
        texts = row.texts("video")
        # One cell may list all the parts.
        for separator in "\n;|,":
            listed = [text.strip() for text in texts[0].split(separator) if text.strip()]
            if len(texts) == 1 and all(text.lower().endswith(VIDEO_SUFFIXES) for text in listed):
                texts = listed or texts
        parts = []
        for path in (self._find(row, text) for text in texts):
            parts += Folder.at(path).parts() if path.is_dir() else [path]
        return parts


def _by_part_column(rows: Sequence[Row]) -> list[Row]:
    numbered: dict[int, Row] = {}
    for row in rows:
        first = numbered.setdefault(row.integer("part"), row)
        if first is not row:
            raise UserError(
                f"{row.where}: the order is ambiguous, as {first.position} is also part "
                f"{row.integer('part')} of this operation. Give each part its own number."
            )
    for expected, number in enumerate(sorted(numbered), min(*numbered, 1)):
        if number != expected:
            raise UserError(
                f"{numbered[number].where}: part {expected} of this operation is missing, so its "
                "times would be wrong. Add it, or number the parts 1, 2, 3."
            )
    return [numbered[number] for number in sorted(numbered)]


def _as_listed(parts: list[Path], where: str) -> list[Path]:
    """The rows' order stands, unless it is only that of a spreadsheet: part1, part10, part2."""
    with contextlib.suppress(UserError):
        named = in_order(parts) if len({part.parent for part in parts}) == 1 else parts
        if named != parts and parts == sorted(parts, key=lambda part: part.name.casefold()):
            return named
        if named != parts:
            logger.warning(
                "%s: the parts are read in the order of their rows, which is not that of their "
                "names. Add a column part with 1, 2, 3 to confirm or change it.",
                where,
            )
    return parts


def _parts(rows: Sequence[Row], files: _Files) -> list[Path]:
    is_numbered = any(row.has("part") for row in rows)
    ordered = _by_part_column(rows) if is_numbered else rows
    parts = [part for row in ordered for part in files.of_row(row)]
    for part, count in collections.Counter(map(os.path.realpath, parts)).items():
        if count > 1:
            raise UserError(f"{rows[0].where}: this operation lists {part} twice. Remove one.")
    return parts if is_numbered else _as_listed(parts, rows[0].where)


def read_cases(table: PathLike, source: Path, skip: Skip) -> list[Case]:
    """A fault of one operation goes to `skip`, and a fault of the whole table is raised."""
    grouped: dict[str, list[Row]] = {}
    name = ""
    for row in read_table(table, ("operation", "video"), ("part",), aliases=_ALIASES):
        # Merged cells leave the name in an operation's first row only.
        name = row.text("operation", allow_empty=bool(name)) or name
        grouped.setdefault(name, []).append(row)
    if not grouped:
        raise UserError(f"{table} lists no cases. Add a row for each file.")
    spellings = collections.defaultdict(list)
    for name in grouped:
        spellings[safe_name(name).casefold()].append(name)
    files, cases = _Files(source), []
    for name in sorted(grouped, key=natural_key):
        try:
            if others := [each for each in spellings[safe_name(name).casefold()] if each != name]:
                raise UserError(
                    f"{grouped[name][0].where}: {name!r} is too like {others[0]!r}. Spell them the "
                    "same if they are one operation, and else rename one."
                )
            cases.append(Case(safe_name(name), tuple(_parts(grouped[name], files))))
        except UserError as error:
            skip(name, error)
    return cases
