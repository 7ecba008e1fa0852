"""Stretches of a recording that have no picture, and how they are told to the user."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from surgical_jax.tables.quantities import clock_time

_MOST_NAMED = 10


class Gap(NamedTuple):
    """`cut_off` marks the end of a file that is shorter than its header says."""

    start_ms: int
    end_ms: int
    cut_off: bool = False

    def shifted(self, by_ms: int) -> "Gap":
        return Gap(self.start_ms + by_ms, self.end_ms + by_ms, self.cut_off)

    def as_json(self) -> dict[str, float]:
        return {"start": self.start_ms / 1000, "end": self.end_ms / 1000, "cut_off": self.cut_off}


def merged(gaps: Iterable[Sequence[int]]) -> list[Gap]:
    """In order, with those that touch joined. It also takes gaps that were stored as lists."""
    result: list[Gap] = []
    for start, end, cut_off in sorted(map(tuple, gaps)):
        if result and start <= result[-1].end_ms:
            last = result.pop()
            start, end, cut_off = last.start_ms, max(last.end_ms, end), last.cut_off or cut_off
        result.append(Gap(start, end, bool(cut_off)))
    return result


def describe_gaps(source: object, gaps: Sequence[Gap]) -> str:
    """A sentence, or "" if there are no gaps."""
    damaged, faults = [gap for gap in gaps if not gap.cut_off], []
    if damaged:
        spans = [f"{clock_time(g.start_ms)} to {clock_time(g.end_ms)}" for g in damaged]
        more = f" and {len(spans) - _MOST_NAMED:,} more" if spans[_MOST_NAMED:] else ""
        faults.append(f"is damaged, with a gap from {', '.join(spans[:_MOST_NAMED])}{more}")
    for gap in gaps:
        if gap.cut_off:
            start, end = clock_time(gap.start_ms), clock_time(gap.end_ms)
            faults.append(f"was cut off: it ends at {start}, and its header says {end}")
    return f"{source} {', and '.join(faults)}." if faults else ""
