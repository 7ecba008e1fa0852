"""Segments of a recording that have no picture, and how they are told to the user."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from surgical_jax.media.spans import Segment, merged
from surgical_jax.tables.quantities import clock_time

# The labels of gaps. The second marks the end of a file that is shorter than its header says.
DAMAGED, CUT_OFF = "damaged", "cut off"
_MOST_NAMED = 10


def gap_of(start_ms: float, end_ms: float, label: str | None = DAMAGED) -> Segment:
    return Segment(max(round(start_ms), 0) / 1000, round(end_ms) / 1000, label)


def merged_gaps(gaps: Iterable[Segment]) -> list[Segment]:
    """In order, with those that touch joined."""
    gaps = list(gaps)
    cuts = [gap.start for gap in gaps if gap.label == CUT_OFF]
    return [
        Segment(start, end, CUT_OFF if any(start <= cut <= end for cut in cuts) else DAMAGED)
        for start, end in merged(gaps)
    ]


def gaps_as_json(gaps: Iterable[Segment]) -> list[dict[str, Any]]:
    return [{"start": x.start, "end": x.end, "cut_off": x.label == CUT_OFF} for x in gaps]


def gaps_from_json(stored: Iterable[Mapping[str, Any]]) -> list[Segment]:
    return [Segment(x["start"], x["end"], CUT_OFF if x["cut_off"] else DAMAGED) for x in stored]


def describe_gaps(source: object, gaps: Sequence[Segment]) -> str:
    """A sentence, or "" if there are no gaps."""
    times = [(clock_time(1000 * x.start), clock_time(1000 * x.end), x.label) for x in gaps]
    spans, faults = [f"{start} to {end}" for start, end, label in times if label != CUT_OFF], []
    if spans:
        more = f" and {len(spans) - _MOST_NAMED:,} more" if spans[_MOST_NAMED:] else ""
        faults.append(f"is damaged, with a gap from {', '.join(spans[:_MOST_NAMED])}{more}")
    for start, end, label in times:
        if label == CUT_OFF:
            faults.append(f"was cut off: it ends at {start}, and its header says {end}")
    return f"{source} {', and '.join(faults)}." if faults else ""
