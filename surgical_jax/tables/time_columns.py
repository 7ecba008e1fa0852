"""The many names of a time column, and the unit that a name states."""

import re
from collections.abc import Sequence
from typing import NamedTuple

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
