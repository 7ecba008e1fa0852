"""The files of the labels folder: the table of reviewed cases, and a draft for each case."""

import collections
import contextlib
import dataclasses
import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from input_pipeline.annotations.further_tracks import (
    OVERLAPPING,
    as_tracks,
    lane_name,
    lanes_of,
    settled,
    split_lane,
)
from input_pipeline.annotations.tables import further_spans
from input_pipeline.phases.labelled_videos import in_time_order
from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.spans import Segment
from surgical_jax.storage.files import check_format_version, read_json, write_json
from surgical_jax.tables.columns import plain_name
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.reader import csv_lines, read_table
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.track import INSTRUMENTS, PHASES
from vidlpro_jax.labels.corrections import Corrections, Lanes

_COLUMNS = ("video", "start", "end", "label")
CASE_COLUMNS = ("operation", "split")
_GUIDED = "guided_answers"
Cells = Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class LabelledCase:
    """`video` is as the table spells it, and `content` its `sampled_hash` where that is known.

    Of the columns that the user has added, `cells` are those that hold for the whole case, and
    `notes` those of single rows, each with the stretch that it was written beside.
    """

    video: str
    corrections: Corrections
    content: str = ""
    cells: Cells = dataclasses.field(default_factory=dict)
    notes: Sequence[tuple[Segment, Cells]] = ()

    def renamed(self, names: Mapping[str, str]) -> "LabelledCase":
        return dataclasses.replace(self, corrections=self.corrections.renamed(names))

    @property
    def guided(self) -> int | None:
        """How many answers a guided review made it from, if one did."""
        cell = self.cells.get(_GUIDED, "")
        return int(cell) if cell.isdecimal() else None

    def with_guided(self, answers: int | None) -> "LabelledCase":
        if answers == self.guided:
            return self
        cells = {**self.cells, _GUIDED: "" if answers is None else str(answers)}
        return dataclasses.replace(self, cells=cells)


def _added_cells(path: Path) -> dict[int, Cells]:
    """By line. A column of times is left out, since an edit would make it wrong."""

    def spelling(name: str) -> str:
        return plain_name(name) if plain_name(name) in CASE_COLUMNS else name

    # The reader gives a row's other cells only if it is not asked for both times.
    rows = read_table(path, ("video", "label"), ["track"], timed=True)
    return {row.line: {spelling(k): str(x or "") for k, x in row.others.items()} for row in rows}


def _in_order(lanes: Mapping[str, Iterable[Segment]]) -> Lanes:
    return tuple(sorted((name, tuple(segments)) for name, segments in lanes.items() if segments))


def _lanes(name: str, rows: list[Row]) -> dict[str, list[Segment]]:
    """Rows that the viewer has not written may overlap, or mark moments. They become lanes."""
    if name not in (INSTRUMENTS, *OVERLAPPING):
        with contextlib.suppress(UserError):
            if all(row.has("end") for row in rows[:-1]):
                spans = ((start, end or math.inf, row) for start, end, row in in_time_order(rows))
                return {name: [Segment(a / 1000, b / 1000, x.text("label")) for a, b, x in spans]}
    spans_given, exclusive = settled(further_spans([], rows), [])
    found = as_tracks((span.as_row() for span in spans_given), exclusive).values()
    return {k: x for tracks in found for its in tracks.items() for k, x in lanes_of(*its).items()}


def _labelled_case(rows: list[Row], added: Mapping[int, Cells]) -> LabelledCase:
    cells, notes, stretches = {}, [], []
    for name in added[rows[0].line]:
        values = {added[row.line].get(name, "") for row in rows}
        cells[name] = values.pop() if len(values) == 1 else ""
    cells |= {name: row.text(name) for row in rows for name in CASE_COLUMNS if row.has(name)}

    def note(stretch: Segment, row: Row) -> None:
        if own := {name: x for name, x in added[row.line].items() if x and not cells.get(name)}:
            notes.append((stretch, own))

    by_lane, lanes = collections.defaultdict(list), dict[str, list[Segment]]()
    for row in rows:
        by_lane[lane_name(*split_lane(row.text("track")))].append(row)
    for name, its in by_lane.items():
        lanes |= _lanes(name, [row for row in its if row.has("label")]) if name != PHASES else {}
    for start, end, row in in_time_order(by_lane.pop(PHASES, [])):
        label = row.text("label", allow_empty=True)
        stretch = Segment(start / 1000, math.inf if end is None else end / 1000, label)
        stretches += [stretch] * bool(label)
        note(stretch, row)
    for row in (row for its in by_lane.values() for row in its):  # Its note moves to the phase.
        start = row.milliseconds("start") if row.has("start") else 0
        note(Segment(start / 1000, start / 1000 + 1, None), row)
    corrections = Corrections(tuple(stretches), True, _in_order(lanes))
    return LabelledCase(rows[0].text("video"), corrections, "", cells, notes)


def read_cases(path: Path) -> dict[str, LabelledCase]:
    """By each video's real path. The videos are not opened, and need not exist."""
    rows, real_paths = collections.defaultdict(list), dict[str, str]()
    for row in read_table(path, _COLUMNS, (*CASE_COLUMNS, "track"), timed=True):
        if (cell := row.text("video")) not in real_paths:
            real_paths[cell] = os.path.realpath(row.path("video"))
        rows[real_paths[cell]].append(row)
    added = _added_cells(path)
    cases = {key: _labelled_case(its_rows, added) for key, its_rows in rows.items()}
    for case in cases.values():
        if case.corrections.lanes and not case.corrections.stretches:  # A save would drop them.
            raise UserError(f"{path} has no phases of {case.video}. Add them, or remove its rows.")
    return {key: case for key, case in cases.items() if case.corrections.stretches}


def with_namesakes_apart(cases: Mapping[str, LabelledCase]) -> dict[str, LabelledCase]:
    """pA/1.mp4 and pB/1.mp4 become the operations pA_1 and pB_1, as `vidlpro phases` names them."""
    namesakes, named = collections.defaultdict(list), dict(cases)
    for key, case in cases.items():
        namesakes[operation_key(Path(case.video).stem)].append(key)
    for keys in namesakes.values():
        if len(folders := {Path(key).parent for key in keys}) < 2:
            continue
        for key in (key for key in keys if not cases[key].cells.get("operation")):
            steps = Path(key).parent.relative_to(os.path.commonpath(folders)).parts
            name = "_".join([*steps, Path(key).stem])
            cells = {**cases[key].cells, "operation": name}
            named[key] = dataclasses.replace(cases[key], cells=cells)
    return named


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".") if math.isfinite(time) else ""


def _nearest(stretches: Sequence[Segment], earlier: Segment) -> Segment:
    """What a stretch has become, after edits that may have moved, renamed or removed it."""

    def likeness(each: Segment) -> tuple[bool, float]:
        overlap = min(each.end, earlier.end) - max(each.start, earlier.start)
        return overlap > 0 and each.label == earlier.label, overlap

    return max(stretches, key=likeness)


def _rows(case: LabelledCase) -> Iterator[dict[str, object]]:
    stretches = case.corrections.stretches or ()
    notes: dict[Segment, dict[str, list[str]]] = {each: {} for each in stretches}
    for earlier, cells in case.notes if stretches else ():
        for name, text in cells.items():
            notes[_nearest(stretches, earlier)].setdefault(name, []).append(text)
    for each in stretches:
        own = case.video, _seconds(each.start), _seconds(each.end), each.label
        noted = {name: "; ".join(dict.fromkeys(texts)) for name, texts in notes[each].items()}
        yield {**dict(zip(_COLUMNS, own, strict=True)), **case.cells, **noted}
    for track, each in ((name, x) for name, its in case.corrections.lanes for x in its):
        own = case.video, _seconds(each.start), _seconds(each.end), each.label
        yield {**dict(zip(_COLUMNS, own, strict=True)), **case.cells, "track": track}


def table_text(cases: Iterable[LabelledCase]) -> str:
    rows = [row for case in cases for row in _rows(case)]
    columns = dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)])
    return "".join(csv_lines(list(columns), rows))


# Version 2 added the renames to viewer.json, the answers, and to the drafts the user's own columns
# and the further tracks.
FORMAT_VERSION = 2


def _as_json(each: Segment) -> list[object]:
    return [each.start, each.end if math.isfinite(each.end) else None, each.label]


def _from_json(start: float, end: float | None, label: str) -> Segment:
    return Segment(float(start), math.inf if end is None else float(end), str(label))


def _read_draft(path: Path) -> LabelledCase:
    stored = read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)
    try:
        segments = tuple(_from_json(*each) for each in stored["segments"])
        lanes = {
            k: [_from_json(*x) for x in its] for k, its in dict(stored.get("tracks", ())).items()
        }
        return LabelledCase(
            str(stored["video"]),
            Corrections(segments, False, _in_order(lanes)),
            str(stored["content"]),
            dict(stored.get("cells", ())),
            [(_from_json(*each), dict(cells)) for *each, cells in stored.get("notes", ())],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.") from error


class Drafts:
    """`cases` is by each video's real path, as of the last `refresh`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, tuple[object, str, LabelledCase]] = {}  # Stamp, key and content.
        self.cases: dict[str, LabelledCase] = {}

    def _stamps(self) -> dict[str, object]:
        stamps: dict[str, object] = {}
        for name in sorted(os.listdir(self._folder)) if self._folder.is_dir() else ():  # noqa: PTH208
            if name.endswith(".json") and not name.startswith("."):
                with contextlib.suppress(FileNotFoundError):  # Another viewer has just removed it.
                    stat = (self._folder / name).stat()
                    stamps[name] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        return stamps

    def refresh(self, distrusted: str | None = None) -> bool:
        """Whether any has changed. A `distrusted` key is read whatever its file's stamp says."""
        files = {}
        for name, stamp in self._stamps().items():
            known = self._files.get(name)
            if known is None or known[0] != stamp or known[1] == distrusted:
                case = _read_draft(self._folder / name)
                known = stamp, os.path.realpath(self._folder.parent / case.video), case
            files[name] = known
        changed, self._files = files != self._files, files
        if changed:
            self.cases = {key: case for _, key, case in files.values()}
        return changed

    def replace(self, key: str | None, case: LabelledCase | None) -> None:
        """Writes `case`, if there is one, in place of the draft for `key`, if there is one."""
        name = None
        if case:
            place = hashlib.sha256(case.video.encode()).hexdigest()[:8]
            name = f"{safe_name(Path(case.video).name)}-{place}.json"
            stored = {
                "video": case.video,
                "content": case.content,
                "segments": list(map(_as_json, case.corrections.stretches or ())),
                "tracks": {k: list(map(_as_json, its)) for k, its in case.corrections.lanes},
                "cells": case.cells,
                "notes": [[*_as_json(each), cells] for each, cells in case.notes],
            }
            write_json(self._folder / name, {"format_version": FORMAT_VERSION, **stored})
        for other, (_, its_key, _) in self._files.items():
            if its_key == key and other != name:
                (self._folder / other).unlink(missing_ok=True)
