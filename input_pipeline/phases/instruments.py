"""Which instruments, or other labels that overlap, hold at each moment, and how records store that.

A frame's presence is a string with a digit for each of the records' instruments, in their order:
"0100" is the second one alone, and "0000" none. It is "" where nobody labelled instruments. The
labels of any further tracks follow, and "/" then stands for a digit that is not known.
"""

import bisect
import collections
import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.tables.labels import label_key
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.track import Track

NOT_LABELLED, NONE, UNKNOWN = "?", "none", -1
MOST_INSTRUMENTS = 1000
_NONE = (NONE, "noinstrument", "noinstruments", "notool", "notools", "-")


def means_none(name: str) -> bool:
    """Whether this label says that a stretch was checked, and is empty."""
    return label_key(name) in _NONE


class InView(NamedTuple):
    """`name` is in view from `start_ms` up to `end_ms`, or to the video's end if that is None.

    The name "" says only that the video's instruments were labelled. `NOT_LABELLED` says that
    this stretch's were not.
    """

    start_ms: int
    end_ms: int | None
    name: str


class Change(NamedTuple):
    """The presence that holds from this time until the next change."""

    time_ms: int
    presence: str


class InstrumentNames:
    """The instruments in the order of first mention, each in its first spelling."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return list(self._first.values())

    def __call__(self, name: str) -> str:
        key = label_key(name)
        if not name or means_none(name):
            return ""
        if name == NOT_LABELLED:
            return name
        if key not in self._first and len(self._first) == MOST_INSTRUMENTS:
            raise UserError(
                f"Over {MOST_INSTRUMENTS:,} instruments are named, {name[:40]!r} among them. "
                "Check that the column holds instruments."
            )
        return self._first.setdefault(key, name)

    def in_cell(self, row: Row, column: str, separators: str = "|;,") -> list[str]:
        """The names in a JSON list, or in a cell such as grasper|hook."""
        cells = row.texts(column) if row.has(column) else []
        names = [part.strip() for cell in cells for part in re.split(f"[{separators}]", cell)]
        return [self(name) for name in names if name]


def presence_changes(spans: Collection[InView], names: Sequence[str]) -> tuple[Change, ...]:
    """One video's spans, which may overlap. A moment that none covers has no instrument in view."""
    if not spans:
        return ()
    steps: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for start, end, name in (InView(0, None, ""), *spans):
        steps[start][name] += 1
        if end is not None:
            steps[end][name] -= 1
    covering, changes = collections.Counter[str](), list[Change]()
    for time in sorted(steps):
        covering.update(steps[time])
        digits = "".join("1" if covering[name] else "0" for name in names)
        presence = "" if covering[NOT_LABELLED] else digits
        if not changes or changes[-1].presence != presence:
            changes.append(Change(time, presence))
    return tuple(changes)


def presence_at(changes: Sequence[Change], time_ms: int) -> str:
    after = bisect.bisect_right(changes, time_ms, key=lambda change: change.time_ms)
    return changes[after - 1].presence if after else ""


def as_flags(presences: Sequence[str], count: int) -> np.ndarray:
    """[frames, count] of 1, 0 and UNKNOWN, since "/" comes just before "0" in ASCII."""
    digits = "".join(each or "/" * count for each in presences).encode()
    return (np.frombuffer(digits, np.int8) - ord("0")).reshape(len(presences), count)


def spans_of_seconds(seen: Mapping[int, Iterable[str]], spelling: InstrumentNames) -> list[InView]:
    """From a benchmark's instruments at each labelled second. Other seconds are not labelled."""
    spans = [
        InView(second * 1000, second * 1000 + 1000, spelling(name))
        for second, names in seen.items()
        for name in names
    ]
    for before, after in itertools.pairwise([-1, *sorted(seen), math.inf]):
        if after > before + 1:
            end = None if after == math.inf else int(after) * 1000
            spans.append(InView(int(before + 1) * 1000, end, NOT_LABELLED))
    return spans


def overlapping_track(lanes: Mapping[str, Sequence[Segment]], labels: Sequence[str]) -> Track:
    """From one video's segments by lane, where the lane "" speaks of every label.

    Time that no segment covers is empty, unless some stretch is marked as checked and empty. Then
    only what is marked is known.
    """
    times = (time for segments in lanes.values() for each in segments for time in each[:2])
    edges, columns = np.unique([0, math.inf, *times]), {x: n for n, x in enumerate(labels)}
    values = np.full((len(edges) - 1, len(labels)), np.nan, np.float32)
    for lane, segments in sorted(lanes.items()):
        scope = columns[lane] if lane else slice(None)
        pieces = [(slice(*np.searchsorted(edges, x[:2])), str(x.label)) for x in segments]
        empty = [rows for rows, label in pieces if means_none(label)]
        values[:, scope] = np.nan if empty else 0
        for rows in empty:
            values[rows, scope] = 0
        for rows, label in pieces:
            if label in columns:
                values[rows, scope] = np.nan_to_num(values[rows, scope])
                values[rows, columns[label]] = 1
        for rows in (rows for rows, label in pieces if label == NOT_LABELLED):
            values[rows, scope] = np.nan
    return Track(labels, edges, values)
