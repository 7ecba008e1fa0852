"""Moves labels that were made on a case's single files onto the case's one time line."""

import bisect
import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from input_pipeline.annotations.footage import Footage
from input_pipeline.clips.manifest import read_span
from surgical_jax.media.cases import Case
from surgical_jax.media.parts import PartSpan
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.rows import Row


def _shifted(rows: Sequence[Row], part: PartSpan, consecutive: bool, alone: bool) -> Iterator[Row]:
    """`alone`: no other part has rows, so these may run on into the next."""
    spans, length = list(map(read_span, rows)), part.end_ms - part.start_ms
    starts = sorted(start for start, _ in spans) if consecutive else []
    runs_on = alone and max(end or start for start, end in spans) > length
    for row, (start, end) in zip(rows, spans, strict=True):
        following = bisect.bisect_right(starts, start)
        end = end or (starts[following] if following < len(starts) else None)
        if not runs_on:
            # Ends are often rounded up, and would then overlap the next part's first row.
            end = min(end or length, length) if start < length else end
        times = {
            "start": clock_time(part.start_ms + start),
            "end": clock_time(part.start_ms + end) if end else "",
        }
        yield dataclasses.replace(row, cells={**row.cells, **times}, units={})


def _rows_of(
    case: Case, by_file: dict[Path, list[Row]], footage: Footage, consecutive: bool
) -> Iterator[Row]:
    if len(case.parts) == 1 or set(by_file) == {case.path}:
        yield from (row for rows in by_file.values() for row in rows)
    elif footage.require(case.path):
        parts = {part.path.resolve(): part for part in footage.recording(case.path).spans}
        for path, rows in by_file.items():
            part = parts.get(path.resolve())
            yield from _shifted(rows, part, consecutive, len(by_file) == 1) if part else rows


def in_cases(rows: Sequence[Row], footage: Footage, consecutive: bool = False) -> list[Row]:
    """Rows that name a case, or one of its files, come back with its path, times and name.

    Of `consecutive` rows, one without an end lasts until the next in its file.
    """
    if not footage.cases:
        return list(rows)
    found: dict[str, tuple[Path, Case | None]] = {}
    grouped: dict[Case, dict[Path, list[Row]]] = {}
    result = []
    for row in rows:
        if (cell := row.text("video")) not in found:
            found[cell] = row.path("video"), footage.case_with(row.path("video"))
        path, case = found[cell]
        if case:
            grouped.setdefault(case, collections.defaultdict(list))[path].append(row)
        else:
            result.append(row)
    for case, by_file in grouped.items():
        cells = {"video": str(case.path)}
        if not any(row.has("operation") for its in by_file.values() for row in its):
            cells["operation"] = case.name
        for row in _rows_of(case, by_file, footage, consecutive):
            result.append(dataclasses.replace(row, cells={**row.cells, **cells}))
    return result
