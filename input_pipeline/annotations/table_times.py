"""Brings a table's times, in whatever columns and units it has them, to a start and an end."""

import collections
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from input_pipeline.annotations import clocks
from input_pipeline.annotations.clocks import SECONDS_AS_FRAMES, TIMECODE
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.further_tracks import EXCLUSIVE, OVERLAPPING
from surgical_jax.errors import UserError
from surgical_jax.media.video import is_picture
from surgical_jax.tables.quantities import NumberReader, clock_time
from surgical_jax.tables.rows import Row

_NOT_A_TIME = re.compile(
    r"(?<![a-z])(id|idx|index|no|nr|age|year|fps|split|fold)$|[a-z]Id$|(?i:number|count|width|"
    r"height|size|score|confidence|rating|grade|patient|case)|^(ID|#)$"
)


def _as_time(cell: object) -> int | None:
    try:
        return NumberReader(True).milliseconds(str(cell))
    except ValueError:
        # A timecode, or a time with a mistake in it, which reading it will name.
        return 0 if re.fullmatch(r"\d+(:\d+)+([.,;]\d+)?", str(cell).strip()) else None


def _unknown_time_columns(rows: Sequence[Row]) -> list[str]:
    """Columns with other names whose values behave like the start or the end that is missing."""
    columns: dict[str, list[int | None]] = {}
    for name in rows[0].others:
        cells = [str(row.others.get(name) or "").strip() for row in rows]
        times = [_as_time(cell) if cell else None for cell in cells]
        filled = [time for time, cell in zip(times, cells, strict=True) if cell]
        excluded = _NOT_A_TIME.search(name) or _NOT_A_TIME.search(name.lower())
        if filled and None not in filled and not excluded:
            if all(":" in cell for cell in cells if cell):
                return [name]
            if len(rows) == 1 or len(set(times)) > 1:
                columns[name] = times
    known = {role: [_as_time(row.cells.get(role)) for row in rows] for role in ("start", "end")}
    has = {role: role in rows[0].cells for role in known}
    starts = {"": known["start"]} if has["start"] else columns
    ends = {"": known["end"]} if has["end"] else columns
    for (first, low), (second, high) in itertools.product(starts.items(), ends.items()):
        pairs = [(a, b) for a, b in zip(low, high, strict=True) if a is not None and b is not None]
        if pairs and all(a < b for a, b in pairs):
            return [name for name in (first, second) if name]
    return []


def refuse_unread_times(rows: Sequence[Row]) -> None:
    """Ignoring a column of times would give every row the wrong footage."""
    sample = [row for row in rows[:1000] if row.others and not is_picture(row.text("video"))]
    if not sample or {"start", "duration"} <= sample[0].cells.keys():
        return
    if names := _unknown_time_columns(sample):
        raise UserError(
            f"{rows[0].source}: {' and '.join(map(repr, names))} may hold times, under a name that "
            "is not known. Name the columns by their unit: start and end for seconds or mm:ss, "
            "start_ms and end_ms, or start_frame and end_frame. Remove them if they are not times."
        )


def _counts_frames(row: Row, column: str) -> bool:
    return row.units.get(column) == "frames" and row.has(column) and ":" not in row.text(column)


def _start_column(row: Row) -> str:
    """A lone time column is a start, unless it holds dates or belongs to a single picture."""
    timed = "start" not in row.cells and _as_time(row.cells.get("time")) is not None
    return "time" if timed and not is_picture(row.text("video")) else "start"


def _is_plain(row: Row) -> bool:
    texts = (str(row.cells.get(column)).strip() for column in ("start", "end"))
    return not (
        _start_column(row) == "time"
        or (row.has("start") and row.has("duration") and not row.has("end"))
        or "frames" in (row.units.get("start"), row.units.get("end"))
        or any(map(TIMECODE.fullmatch, texts))
    )


def _ends_are_inclusive(videos: Sequence[Sequence[Row]]) -> bool:
    """Whether frames 0 to 99 are followed by 100 to 199, rather than 0 to 100 by 100 to 200."""
    touching = following = 0
    for rows in videos:
        starts = {row.integer("start") for row in rows if _counts_frames(row, "start")}
        for row in (row for row in rows if _counts_frames(row, "end")):
            end = row.integer("end")
            touching += end in starts and not (row.has("start") and row.integer("start") == end)
            following += end + 1 in starts
    return following > touching


def _converted(
    rows: Sequence[Row], video: Path, footage: Footage, inclusive: bool
) -> Iterator[Row]:
    """Nothing, if these rows count frames and their video cannot be read."""
    cells = [(row, column) for row in rows for column in (_start_column(row), "end", "duration")]
    timecodes = [(row, column) for row, column in cells if TIMECODE.fullmatch(row.text(column))]
    counted = any(itertools.starmap(_counts_frames, cells))
    if not (fps := clocks.frame_rate(footage, video) if counted or timecodes else 1):
        return
    clock = clocks.frame_clock(footage, video) if counted else None
    stated = [clocks.timecode_ms(r.text(c), fps, r.where) for r, c in timecodes if c != "duration"]
    origin = clocks.timecode_origin(footage, video, stated, rows[0].source)

    def time(row: Row, column: str, later_by: int = 0) -> int:
        if clock and _counts_frames(row, column):
            if (frame := row.integer(column)) < 0:
                raise UserError(f"{row.where}: {column} is frame {frame}. Frames count from 0.")
            if column == "duration":
                begun = (
                    row.integer(first) if _counts_frames(row, first := _start_column(row)) else 0
                )
                return clock(begun + frame) - clock(begun)
            return clock(frame + later_by)
        if TIMECODE.fullmatch(text := row.text(column)):
            return clocks.timecode_ms(text, fps, row.where) - origin * (column != "duration")
        units = {column: "seconds"} if row.units.get(column) == "frames" else row.units
        return dataclasses.replace(row, units=units).milliseconds(column)

    for row in rows:
        column, end = _start_column(row), None
        start = time(row, column) if row.has(column) else 0
        if row.has("end"):
            end = time(row, "end", later_by=inclusive or time(row, "end") == start)
        elif row.has(column) and row.has("duration"):
            end = start + time(row, "duration")
        times = {"start": clock_time(start), "end": "" if end is None else clock_time(end)}
        yield dataclasses.replace(row, cells={**row.cells, **times}, units={})


def _changes(rows: Sequence[Row]) -> list[Row]:
    """Of rows that each label one moment, those where something changes."""
    rows = sorted(rows, key=lambda row: row.milliseconds("start"))
    columns = ("label", "instruments", *EXCLUSIVE, *OVERLAPPING)
    runs = itertools.groupby(rows, lambda row: list(map(row.texts, columns)))
    changes = [next(run) for _, run in runs]
    if 2 * len(changes) > len(rows):
        return changes
    # These are samples, so the last lasts one step. So does one before a hole in regular samples.
    times = [row.milliseconds("start") for row in rows]
    steps = [b - a for a, b in itertools.pairwise(times)]
    step = max(statistics.median_low(steps), 1)
    regular = sum(abs(each - step) <= 1 for each in steps) >= 0.8 * len(steps)
    starts, found = set(map(id, changes)), list[Row]()
    for row, time, until_next in zip(rows, times, [*steps, None], strict=True):
        if id(row) in starts or found[-1].has("end"):
            found.append(row)
        if until_next is None or (regular and until_next > max(3 * step, 1000)):
            cells = {**found[-1].cells, "end": clock_time(time + step)}
            found[-1] = dataclasses.replace(found[-1], cells=cells)
    return found


def with_start_and_end(rows: Sequence[Row], footage: Footage, whole: bool = False) -> list[Row]:
    """Rows whose start and end `Row.milliseconds` reads. `whole` rows label whole operations."""
    refuse_unread_times(rows)
    if all(map(_is_plain, rows)):
        return list(rows)
    by_video = collections.defaultdict(list)
    for row in rows:
        by_video[row.text("video")].append(row)
    inclusive, found, last_ms = _ends_are_inclusive(list(by_video.values())), [], {}
    for its_rows in by_video.values():
        first, video = its_rows[0], its_rows[0].path("video")
        moments = _start_column(first) == "time" and not {"end", "duration"} & first.cells.keys()
        if moments and not whole:
            raise UserError(f"{first.where} has one time, and needs both a start and an end.")
        converted = list(_converted(its_rows, video, footage, inclusive))
        if converted and any(_counts_frames(first, c) for c in (_start_column(first), "end")):
            times = (row.milliseconds("end" if row.has("end") else "start") for row in converted)
            last_ms[video] = max(times)
        found += _changes(converted) if moments and converted else converted
    # Labels of whole operations reach well into their videos, even if they give only the starts.
    least_share = (0.5 if "end" in rows[0].cells else 0.25) if whole else SECONDS_AS_FRAMES
    clocks.check_frame_rate(footage, rows[0].source, last_ms, least_share)
    return found
