"""Brings a table's times, in whatever columns and units it has them, to a start and an end."""

import collections
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from input_pipeline.annotations.footage import SECONDS_AS_FRAMES, Footage
from surgical_jax.errors import UserError
from surgical_jax.media.video import is_picture
from surgical_jax.tables.quantities import NumberReader, clock_time
from surgical_jax.tables.rows import Row

_TIMECODE = re.compile(r"(\d{1,3}):([0-5]\d):([0-5]\d)([:;])(\d{1,3})")
_NOT_A_TIME = re.compile(
    r"(?<![a-z])(id|idx|index|no|nr|age|year|fps|split|fold)$|[a-z]Id$|(?i:number|count|width|"
    r"height|size|score|confidence|rating|grade|patient|case)|^(ID|#)$"
)


def _as_time(cell: object) -> int | None:
    try:
        return NumberReader(True).milliseconds(str(cell))
    except ValueError:
        return 0 if _TIMECODE.fullmatch(str(cell).strip()) else None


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


def _timecode_ms(row: Row, column: str, fps: float) -> int:
    """SMPTE's hh:mm:ss:ff counts whole frames a second, also at 29.97. With ; it skips some."""
    found, nominal = _TIMECODE.fullmatch(row.text(column)), max(round(fps), 1)
    assert found
    minutes, seconds, frames = 60 * int(found[1]) + int(found[2]), int(found[3]), int(found[5])
    if frames >= nominal:
        raise UserError(
            f"{row.where}: {found[0]} has frame {frames} of a second, at {fps:.4g} frames a "
            "second. State the timecode's rate with --label_fps."
        )
    frames += (60 * minutes + seconds) * nominal
    if found[4] == ";" and nominal != fps:
        frames -= nominal // 15 * (minutes - minutes // 10)
    return round(frames * 1000 / fps)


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
        or any(map(_TIMECODE.fullmatch, texts))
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
    needs_rate = any(
        _counts_frames(row, column) or _TIMECODE.fullmatch(row.text(column))
        for row in rows
        for column in (_start_column(row), "end", "duration")
    )
    clock = footage.frame_clock(video) if needs_rate else None
    if needs_rate and not clock:
        return

    def time(row: Row, column: str, later_by: int = 0) -> int:
        if clock and _counts_frames(row, column):
            if (frame := row.integer(column)) < 0:
                raise UserError(f"{row.where}: {column} is frame {frame}. Frames count from 0.")
            return clock(frame + later_by)
        if _TIMECODE.fullmatch(row.text(column)):
            return _timecode_ms(row, column, footage.frame_rate(video) or 1)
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
    runs = itertools.groupby(rows, lambda row: (row.text("label"), row.texts("instruments")))
    changes = [next(run) for _, run in runs]
    if 2 * len(changes) <= len(rows):  # These are samples, so the last one lasts one step.
        times = [row.milliseconds("start") for row in rows]
        step = statistics.median_low(b - a for a, b in itertools.pairwise(times))
        cells = {**changes[-1].cells, "end": clock_time(times[-1] + max(step, 1))}
        changes[-1] = dataclasses.replace(changes[-1], cells=cells)
    return changes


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
    footage.check_frame_rate(rows[0].source, last_ms, least_share)
    return found


def refuse_other_unit(rows: Sequence[Row], footage: Footage) -> None:
    """Frames or milliseconds under the names start and end would be read as seconds."""
    starts: dict[Path, int] = {}
    for row in rows:
        if row.has("start") and (start := row.milliseconds("start")):
            starts[row.path("video")] = max(starts.get(row.path("video"), 0), start)
    late = None
    for video, start in starts.items():
        if info := footage.info(video):
            if start <= 2 * info.duration_ms:
                return
            late = late or (video, start, info.duration_ms)
    if late:
        raise UserError(
            f"{rows[0].source} has a row that starts at {clock_time(late[1])}, and {late[0].name} "
            f"ends at {clock_time(late[2])}. If the table counts frames or milliseconds, name its "
            "columns start_frame and end_frame, or start_ms and end_ms."
        )
