"""Finding the wanted columns among the names in a table's header."""

import dataclasses
import difflib
import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from surgical_jax.errors import UserError

ROLES = ("start", "end", "duration", "time")

_ROLE_WORDS = {
    "start": "start|starts|begin|begins|beginning|from|onset|in|first"
    "|anfang|beginn|von|début|debut|inicio|início|inizio",
    "end": "end|ends|ending|stop|stops|to|until|till|offset|out|finish|last|ende|bis|fin|fim|fine",
    "duration": "duration|length|dur",
}
# In the order of preference, for a table that gives one time in several units.
_UNIT_WORDS = {
    "seconds": "s|sec|secs|second|seconds|ssmsec|hhmmssms|hhmmssff|hhmmss|hmmss|mmss|hms"
    "|tc|timecode",
    "milliseconds": "ms|msec|msecs|millis|millisecond|milliseconds",
    "minutes": "min|mins|minute|minutes",
    "frames": "frame|frames|framenumber|frameno|framenum|frameindex|frameidx|frameid|framenr",
}
_TIME = "time|timestamp|ts|t"
_UNIT = "|".join(_UNIT_WORDS.values())
_NAME = re.compile(
    rf"(?:clip|segment|phase|event|step)?(?:{_TIME})?(?P<before>{_UNIT})?"
    rf"(?P<role>{'|'.join(_ROLE_WORDS.values())})(?:{_TIME}|at|point)?(?:in)?(?P<after>{_UNIT})?"
)
_MOMENT = re.compile(rf"(?:(?:time|timestamp)(?:in)?)?(?P<after>{_UNIT})?")
_SYMBOLS = {"t0": "start", "t1": "end", "t": "time"}


class TimeColumn(NamedTuple):
    role: str
    unit: str


def _kind(word: str | None, kinds: dict[str, str]) -> str | None:
    return next((kind for kind, words in kinds.items() if word in words.split("|")), None)


def time_column(name: str) -> TimeColumn | None:
    """("end", "milliseconds") for `Stop time (ms)`, and None for a name that tells of no time."""
    plain = re.sub(r"[\W_]+", "", name.casefold())
    if plain in _SYMBOLS:
        return TimeColumn(_SYMBOLS[plain], "seconds")
    if plain not in ("", "s", "min", "frames") and (found := _MOMENT.fullmatch(plain)):
        return TimeColumn("time", _kind(found["after"], _UNIT_WORDS) or "seconds")
    # Alone, these two are more likely someone's name.
    if plain not in ("first", "last") and (found := _NAME.fullmatch(plain)):
        unit = _kind(found["before"] or found["after"], _UNIT_WORDS)
        return TimeColumn(_kind(found["role"], _ROLE_WORDS) or "", unit or "seconds")
    return None


def rename_time_columns(names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The names with each role's best column renamed to that role, and each role's unit.

    Two equally good columns both get the name, which the reader then reports.
    """
    found = {index: column for index, name in enumerate(names) if (column := time_column(name))}
    if not any(column.role == "start" for column in found.values()):
        # Offset is an end only beside an onset. Alone it is where something starts.
        found |= {
            index: column._replace(role="start")
            for index, column in found.items()
            if "offset" in names[index].casefold()
        }

    def rank(index: int) -> tuple[int, bool, bool]:
        words = re.findall(r"[^\W_]+", names[index].casefold())
        role, unit = found[index]
        return list(_UNIT_WORDS).index(unit), words != [role], role not in words

    renamed, units = list(names), {}
    for role in ROLES:
        ranks = {index: rank(index) for index, column in found.items() if column.role == role}
        best = [index for index in ranks if ranks[index] == min(ranks.values())]
        for index in ranks:
            chosen = index in (best if role in ("start", "end") else best[:1])
            renamed[index] = role if chosen else ""
        if best:
            units[role] = found[best[0]].unit
    return renamed, units


logger = logging.getLogger(__name__)


def plain_name(name: str) -> str:
    """Makes one name of `Start time`, `start_time` and `START-TIME (s)`."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", re.sub(r"[(\[](s|sec|seconds)[)\]]", "", name))


class Header(NamedTuple):
    """Where each wanted column is, the units of those that hold times, and where the rest are."""

    positions: dict[str, int]
    units: dict[str, str]
    others: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Columns:
    """With `timed`, start, end, duration and time also answer to their other usual names."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    timed: bool = False
    aliases: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)

    def _plain(self, names: Sequence[str]) -> list[str]:
        plain = list(map(plain_name, rename_time_columns(names)[0] if self.timed else names))
        for column, aliases in self.aliases.items():
            present = [name for name in map(plain_name, (column, *aliases)) if name in plain]
            if present:
                plain[plain.index(present[0])] = plain_name(column)
        return plain

    def match(self, names: Sequence[str]) -> tuple[bool, int]:
        """Whether these names can be the header, and how many of the wanted ones they hold."""
        plain = set(self._plain(names))
        found = sum(plain_name(column) in plain for column in self.wanted)
        return found > 0 and all(plain_name(column) in plain for column in self.required), found

    def header(self, names: Sequence[str], where: str) -> Header:
        plain, positions = self._plain(names), {}
        for column in self.wanted:
            found = [index for index, name in enumerate(plain) if name == plain_name(column)]
            if len(found) > 1:
                twice = " and ".join(repr(names[index].strip()) for index in found[:2])
                raise UserError(
                    f"{where}: {column} is named twice, as {twice}. Remove or rename one."
                )
            if found:
                positions[column] = found[0]
        if not self.timed:
            return Header(positions, {}, {})
        others = {
            name.strip() or f"column {index + 1}": index
            for index, name in enumerate(names)
            if index not in positions.values() and not time_column(name)
        }
        complete = {"start", "end"} <= positions.keys()
        return Header(positions, rename_time_columns(names)[1], {} if complete else others)

    def missing(self, names: Sequence[str], where: object) -> UserError:
        required, plain = self.required, self._plain(names)
        absent = [column for column in required if plain_name(column) not in plain]
        found = ", ".join(repr(name.strip()[:30]) for name in names[:12] if name.strip())
        if not required:
            return UserError(
                f"{where} has no header. Its first line must name its columns, such as "
                f"{', '.join(self.wanted[:5])}, and has {found or 'nothing'}."
            )
        return UserError(
            f"{where} has no {' or '.join(map(repr, absent))} column. It needs "
            f"{', '.join(required)}, and has {found or 'nothing'}."
        )

    def warn_of_misspellings(self, names: Sequence[str], path: Path) -> None:
        plain = dict(zip(self._plain(names), map(str.strip, names), strict=True))
        spare = sorted(plain.keys() - {"", *map(plain_name, self.wanted)})
        for column in self.wanted:
            if plain_name(column) not in plain and column not in self.aliases:
                near = difflib.get_close_matches(column, spare, n=1, cutoff=0.8)
                for name in near or [name for name in spare if name.startswith(column)][:1]:
                    _warn_of_ignored(plain[name], column, path)


def _warn_of_ignored(name: str, column: str, path: Path) -> None:
    unit = getattr(time_column(name), "unit", "seconds")
    if time_column(column) and (unit != "seconds" or "fram" in name.casefold()):
        # Renaming such a column would have its frames or milliseconds read as seconds.
        logger.warning("%s: %r is ignored. Convert it to seconds, as %r.", path, name, column)
    else:
        logger.warning("%s: %r is ignored. Should it be %r?", path, name, column)
