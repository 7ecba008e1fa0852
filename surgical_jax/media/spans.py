"""Stretches of a recording's time, in seconds. A stretch's end is not part of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Span(NamedTuple):
    start: float
    end: float


class Segment(NamedTuple):
    """A span with a label. If it has none, `note` says why. `end` is infinite if not known."""

    start: float
    end: float
    label: str | None
    confidence: float | None = None
    note: str = ""


Spans = Iterable[tuple[float, float] | Segment]


def merged(spans: Spans) -> list[Span]:
    """In order, with those that overlap or touch made one."""
    result: list[Span] = []
    for start, end in sorted(span[:2] for span in spans):
        if result and start <= result[-1].end:
            last = result.pop()
            start, end = last.start, max(last.end, end)
        result.append(Span(start, end))
    return result


def widened(spans: Spans, margin: float, duration: float) -> list[Span]:
    """Each longer by `margin` on both sides, within the recording, and then merged."""
    return merged(
        (round(max(span[0] - margin, 0.0), 3), round(min(span[1] + margin, duration), 3))
        for span in spans
    )


def joined(segments: Iterable[Segment]) -> list[Segment]:
    """Neighbours that touch and share their label become one."""
    result: list[Segment] = []
    for each in segments:
        if result and (result[-1].end, result[-1].label) == (each.start, each.label):
            each = each._replace(start=result.pop().start)
        result.append(each)
    return result


def clipped(segments: Iterable[Segment], duration: float) -> list[Segment]:
    """What falls within a recording of this length."""
    return [x._replace(end=min(x.end, duration)) for x in segments if x.start < duration]


def total_seconds(spans: Spans) -> float:
    return sum(span[1] - span[0] for span in spans)


def spans_where(chosen: np.ndarray, edges: np.ndarray) -> list[Span]:
    """The runs of `chosen` steps, where step i lasts from `edges[i]` to `edges[i + 1]`."""
    changes = np.diff(chosen, prepend=False, append=False)
    return [Span(*pair) for pair in edges[changes].reshape(-1, 2).tolist()]


def within(seconds: np.ndarray, spans: Sequence[tuple[float, float]]) -> np.ndarray:
    """Which of some ascending times lie in a span."""
    found = np.zeros(len(seconds), bool)
    for first, stop in np.searchsorted(seconds, np.reshape(spans, (-1, 2))):
        found[first:stop] = True
    return found
