"""Tables and workbooks that people write themselves: of captioned clips, phases or instruments."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.further_tracks import (
    EXCLUSIVE,
    OVERLAPPING,
    split_lane,
    usual_track,
)
from input_pipeline.annotations.spans import Annotation
from input_pipeline.annotations.tracks import INSTRUMENT_NAME, PHASE_NAMES
from input_pipeline.clips.manifest import read_span
from input_pipeline.phases.labelled_videos import in_time_order
from surgical_jax.errors import UserError
from surgical_jax.tables.quantities import MAX_SECONDS
from surgical_jax.tables.reader import read_table, several_sheets
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import split_sheet
from surgical_jax.timeline.track import INSTRUMENTS, PHASES

MAX_ROWS = 5_000_000
NEEDED = "the columns video and caption, or for labelled videos video, start, end and label"
OPTIONAL_COLUMNS = ("start", "end", "label", "caption", "operation", "split", "transcript")
_ALIASES = {
    "video": (
        *("video file", "video path", "video name", "video id", "file", "file name", "path"),
        *("recording", "image"),
    ),
    "phase": ("phases", "phase name", "surgical phase"),
    "step": ("steps", "step name", "surgical step"),
    "stage": (),
    "class": ("annotation",),
    **{track: (track.removesuffix("s"),) for track in OVERLAPPING},
    "track": (),
    "instrument": ("instrument name", "tool", "tool name", "tools"),
    "instruments": (),
    "duration": (),
    "time": (),
}
_COLUMNS = tuple(dict.fromkeys(["video", *OPTIONAL_COLUMNS, *_ALIASES]))
_NAMING = ("phase", *EXCLUSIVE, "class", "instrument")
LABEL_COLUMNS = tuple(name for column in _NAMING for name in (column, *_ALIASES[column]))


def _label_column(row: Row) -> str:
    columns = ("label", *_NAMING, "instruments")
    return next((column for column in columns if column in row.cells), "")


def _sheets(path: Path) -> dict[str, list[Row]]:
    sheets = collections.defaultdict(list)
    rows = read_table(path, (), _COLUMNS, timed=True, aliases=_ALIASES, all_sheets=True)
    for row in itertools.islice(rows, MAX_ROWS):
        sheets[row.sheet].append(row)
    if next(rows, None):
        raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it up.")
    if not sheets:
        raise UserError(f"{path} has no rows.")
    usable = {
        sheet: its
        for sheet, its in sheets.items()
        if ({"video", "caption"} <= its[0].cells.keys())
        or (_label_column(its[0]) and its[0].cells.keys() & {"video", "start", "time"})
    }
    if not usable:
        first = next(iter(sheets.values()))[0]
        has_text = "caption" in first.cells or _label_column(first)
        lacking = "'video' column" if has_text else "'caption' column and no 'label' column"
        raise UserError(f"{path} has no {lacking}. It needs {NEEDED}.")
    return usable


def _with_videos(rows: Sequence[Row], footage: Footage) -> list[Row]:
    """Without a video column, the sheet or the file is named after the video."""
    first, found = rows[0], dict[str, str]()
    own_names = [
        first.sheet,
        re.sub(r"(?i)[-_ ](phase|label|tool|instrument)s?$", "", first.source.stem),
    ]
    if "caption" in first.cells and not (footage.folder or footage.cases):
        return [dataclasses.replace(row, required=("video",)) for row in rows]

    def video(row: Row) -> str:
        if "video" not in first.cells:
            return str(footage.find([*own_names, first.source.stem], first.source))
        path = row.path("video")
        if path.exists() and not (footage.folder or footage.cases):
            return str(path)
        return str(footage.find([row.text("video")], first.source, whole_path=True))

    column, named = _label_column(first), []
    for row in rows:
        if (cell := row.text("video")) not in found:
            found[cell] = video(row)
        cells = {**row.cells, "video": found[cell]}
        if "caption" not in cells and column != "label":
            cells["label"] = cells.pop(column, None)
            cells.setdefault("track", column if column in EXCLUSIVE else "")
        named.append(dataclasses.replace(row, cells=cells, required=("video",)))
    return named


def in_track(rows: Sequence[Row], track: str) -> list[Row]:
    """Those that name no track of their own get this one."""
    cells = ({**row.cells, "track": row.text("track") or track} for row in rows)
    return [dataclasses.replace(row, cells=its) for row, its in zip(rows, cells, strict=True)]


def _one_table(path: Path, sheets: dict[str, list[Row]]) -> list[Row]:
    """Sheets about different videos are one table. Of several about the same, one must be meant."""
    videos = [{row.text("video") for row in rows} for rows in sheets.values()]
    kinds = {"caption" in rows[0].cells for rows in sheets.values()}
    if sum(map(len, videos)) == len(set().union(*videos)) and len(kinds) < 2:
        return [row for rows in sheets.values() for row in rows]
    for pattern in PHASE_NAMES:
        if len(named := [name for name in sheets if re.search(pattern, name, re.IGNORECASE)]) == 1:
            further = {usual_track(name): sheets[name] for name in sheets if name not in named}
            tagged = (in_track(its, x) for x, its in further.items() if x not in ("", PHASES))
            return list(itertools.chain(in_track(sheets[named[0]], PHASES), *tagged))
    raise several_sheets(split_sheet(path)[0], list(sheets))


def read_own_table(path: Path, footage: Footage) -> tuple[list[Row], list[Row]]:
    """The rows of clips or phases, and those of a sheet or a table that is of instruments."""
    others, instruments = {}, []
    for sheet, rows in _sheets(path).items():
        named = INSTRUMENT_NAME.search(sheet) or _label_column(rows[0]).startswith("instrument")
        if named and "caption" not in rows[0].cells:
            instruments += _with_videos(rows, footage)
        else:
            others[sheet] = _with_videos(rows, footage)
    return _one_table(path, others), instruments


def _moment_as_start(row: Row) -> Row:
    """A lone time of an event is that moment, and does not last until the next row."""
    if "start" in row.cells or "time" not in row.cells:
        return row
    cells, units = ({k.replace("time", "start"): x[k] for k in x} for x in (row.cells, row.units))
    return dataclasses.replace(row, cells=cells, units=units)


def by_track(rows: Iterable[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """The rows of phases, of instruments and of further tracks, by their `track` cells.

    Steps, or else the only track, serve as the phases of videos that have no others.
    """
    tracks = collections.defaultdict[str, list[Row]](list)
    for row in rows:
        track, lane = split_lane(row.text("track"))
        filled = [column for column in (*EXCLUSIVE, *OVERLAPPING) if row.has(column)]
        if row.has("label") or not (filled and row.has("end")):
            tracks["lanes:" if lane else track].append(row)
            continue
        for column in filled:  # A row without a phase may overlap those that have one.
            cells = {**row.cells, "label": "|".join(row.texts(column)), "track": column}
            tracks[column].append(dataclasses.replace(row, cells=cells | {column: None}))
    phases, instruments = tracks.pop(PHASES, []), tracks.pop(INSTRUMENTS, [])
    for track in [*EXCLUSIVE, *(tracks if len(tracks) == 1 and not phases else ())]:
        videos = {row.text("video") for row in phases}
        if videos.isdisjoint(row.text("video") for row in tracks.get(track, ())):
            phases += tracks.pop(track, [])
    return phases, instruments, [_moment_as_start(row) for its in tracks.values() for row in its]


def _span(row: Row, start: int, end: int | None, label: str, track: str) -> Annotation:
    return Annotation(row.path("video"), start, end, label, track, row.source, row.position)


def further_spans(phases: Sequence[Row], further: Sequence[Row]) -> Iterator[Annotation]:
    """From the rows of further tracks, and from such columns as `step` in the rows of phases."""
    given, by_video = set(), collections.defaultdict(list)
    for row in (row for row in further if row.has("label")):
        start = row.milliseconds("start") if row.has("start") else 0
        is_moment = not row.has("end") or row.milliseconds("end") == start
        end = None if is_moment else read_span(row)[1]
        given.add((row.path("video"), split_lane(row.text("track"))[0]))
        yield _span(row, start, end, row.text("label"), row.text("track"))
    for row in (row for row in phases if row.cells.keys() & {*EXCLUSIVE, *OVERLAPPING}):
        by_video[row.path("video")].append(row)
    for video, rows in by_video.items():
        for (start, end, row), column in itertools.product(
            in_time_order(rows), (*EXCLUSIVE, *OVERLAPPING)
        ):
            if row.has(column) and (video, column) not in given:
                label = "|".join(row.texts(column))
                yield _span(row, start, end or 1000 * MAX_SECONDS, label, column)
