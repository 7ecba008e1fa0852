"""The table of reviewed cases, which `vidlpro prepare` reads and the user may edit."""

import collections
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from input_pipeline.phases.labelled_videos import in_time_order
from surgical_jax.tables.reader import Row, csv_lines, read_table
from surgical_viewer.labels.corrections import Corrections, Stretch

_COLUMNS = ("video", "start", "end", "label")
_CASE_COLUMNS = ("operation", "split")


@dataclasses.dataclass(frozen=True)
class LabelledCase:
    """`video` is as the table spells it, and `content` its `sampled_hash` where that is known.

    `cells` are the operation and the split, if the user has added such columns.
    """

    video: str
    corrections: Corrections
    content: str = ""
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict)


def _labelled_case(rows: list[Row]) -> LabelledCase:
    stretches = tuple(
        Stretch(start / 1000, math.inf if end is None else end / 1000, row.text("label"))
        for start, end, row in in_time_order(rows)
        if row.has("label")
    )
    cells = {name: row.text(name) for row in rows for name in _CASE_COLUMNS if row.has(name)}
    return LabelledCase(rows[0].text("video"), Corrections(stretches, True), cells=cells)


def read_cases(path: Path) -> dict[str, LabelledCase]:
    """By each video's real path. The videos are not opened, and need not exist."""
    rows, real_paths = collections.defaultdict(list), dict[str, str]()
    for row in read_table(path, _COLUMNS, _CASE_COLUMNS, timed=True):
        if (cell := row.text("video")) not in real_paths:
            real_paths[cell] = os.path.realpath(row.path("video"))
        rows[real_paths[cell]].append(row)
    cases = {key: _labelled_case(its_rows) for key, its_rows in rows.items()}
    return {key: case for key, case in cases.items() if case.corrections.stretches}


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".") if math.isfinite(time) else ""


def table_text(cases: Iterable[LabelledCase]) -> str:
    cases = list(cases)
    added = [name for name in _CASE_COLUMNS if any(name in case.cells for case in cases)]
    rows = (
        [case.video, _seconds(start), _seconds(end), label, *map(case.cells.get, added)]
        for case in cases
        for start, end, label in case.corrections.stretches or ()
    )
    return "".join(csv_lines([*_COLUMNS, *added], rows))
