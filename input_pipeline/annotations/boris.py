"""BORIS projects, and their events exported as aggregated or tabular, by versions 7 and later.

A track is a behavioural category, else a subject, else `events`. Raters get a track each.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline.annotations import clocks, documents
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation, Declared, Found
from input_pipeline.annotations.tracks import GENERIC_LABEL, INSTRUMENT_NAME, NAMES_PHASES
from surgical_jax.errors import UserError
from surgical_jax.media.spans import merged, total_seconds
from surgical_jax.tables.columns import plain_name
from surgical_jax.tables.labels import label_key
from surgical_jax.tables.reader import possible_names, read_table, split_each_way
from surgical_jax.tables.rows import Row
from surgical_jax.tables.text_files import HEADER_WITHIN_LINES
from surgical_jax.tables.workbooks import first_lines

KIND = "a BORIS file"
_COLUMNS = (
    *("Observation id", "Source", "Time offset", "Media duration", "Total length", "Media file"),
    *("Subject", "Behavioral category", "Modifier", "Start", "Stop", "Time"),
)
_ALIASES = dict.fromkeys(_COLUMNS, ()) | {
    "Behavior type": ("Status",),
    "Media file": ("Media file name", "Media file path"),
    "Modifier": ("Modifiers", "Modifier #1"),
}
_BLANKS = ("", "na", "none", "notdefined", "nofocalsubject", "notfound")


class _Event(NamedTuple):
    """`kind` is STATE, which has an end; POINT; START; STOP; or EDGE, which is those in turn."""

    start_ms: int
    end_ms: int | None
    kind: str
    subject: str
    behaviour: str
    modifier: str
    category: str
    place: str


@dataclasses.dataclass
class _Observation:
    """Events are timed on one clock, which starts at `offset_ms` and runs through all the files.

    `until_ms` is where the annotator stopped watching, if that is known.
    """

    name: str
    files: list[str]
    lengths_ms: list[int]
    offset_ms: int
    events: list[_Event] = dataclasses.field(default_factory=list)
    total_ms: int | None = None
    until_ms: int | None = None
    categories: Sequence[str] = ()


def recognises(path: Path, head: str) -> bool:
    if head.lstrip().startswith("{"):
        keys = ('"behaviors_conf"', '"project_format_version"')
        return path.suffix.lower() == ".boris" or any(key in head for key in keys)
    lines = head.splitlines()[:HEADER_WITHIN_LINES]
    headers = (set(map(plain_name, possible_names(line))) for line in lines)
    return any("behavior" in names and names & {"behaviortype", "status"} for names in headers)


def _project(path: Path) -> Iterator[_Observation]:
    project = documents.load_json(path)
    ethogram = {label_key(each["code"]): each for each in project["behaviors_conf"].values()}
    for name, stored in project["observations"].items():
        files = list(stored["file"].get("1", [])) if stored.get("file") else []
        lengths = stored.get("media_info", {}).get("length", {})
        if stored.get("type") == "IMAGES":
            raise UserError(f"{path}: {name} is of pictures. List those in a table of labels.")
        observation = _Observation(
            name,
            files,
            [documents.milliseconds(lengths[file]) for file in files if file in lengths],
            _offset_ms(stored.get("time offset", 0), path),
            categories=[str(each.get("category") or "") for each in ethogram.values()],
        )
        if until := stored.get("observation time interval", [0, 0])[1]:
            observation.until_ms = _offset_ms(until, path)
        for number, event in enumerate(stored["events"], 1):
            time, subject, code, modifier = event[:4]
            behaviour: dict[str, Any] = ethogram.get(label_key(str(code)), {})
            kind = "EDGE" if "state" in behaviour.get("type", "").lower() else "POINT"
            texts = str(subject), str(code), str(modifier), str(behaviour.get("category") or "")
            place = f"event {number} of {name}"
            observation.events.append(_Event(_offset_ms(time, path), None, kind, *texts, place))
        yield observation


def _offset_ms(seconds: Any, path: Path) -> int:
    """BORIS can also time events by the calendar, in seconds since 1970."""
    if abs(float(seconds)) > 2**33:
        raise UserError(f"{path}: {seconds} is not a time.")
    return round(1000 * float(seconds))


def _stated(text: str) -> str:
    """BORIS has a word for each kind of blank."""
    return "" if text.isascii() and plain_name(text) in _BLANKS else text


def _time(row: Row, column: str) -> int:
    """BORIS writes 12.345 in every locale, and a spreadsheet may save that as 12,345."""
    text = row.text(column)
    if ":" in text:
        return row.milliseconds(column)
    return _offset_ms(
        text.replace(",", ".") if re.fullmatch(r"-?\d+([.,]\d+)?", text) else row.number(column),
        row.source,
    )


def _new_observation(name: str, row: Row, above: dict[str, str]) -> _Observation:
    """Version 7 has no list of the files, and writes the offset above its tabular events."""
    first_player = re.sub(r"^player #\d+: ?", "", row.text("Source").split("|")[0])
    files = [file for file in first_player.split(";") if _stated(file)]
    lengths = row.text("Media duration").split("|")[0].split(";") if len(files) > 1 else []
    offset = _time(row, "Time offset") if row.has("Time offset") else None
    if offset is None:
        offset = _offset_ms(above.get("timeoffset", "0").replace(",", "."), row.source)
    known = [documents.milliseconds(each) for each in lengths if re.fullmatch(r"[\d.]+", each)]
    has_total = not files and re.fullmatch(r"[\d.,]+", row.text("Total length"))
    return _Observation(
        name, files, known, offset, total_ms=_time(row, "Total length") if has_total else None
    )


def _exported(path: Path) -> Iterator[_Observation]:
    observations: dict[tuple[str, str], _Observation] = {}
    first_event_in: dict[tuple[str, str], dict[str, int]] = collections.defaultdict(dict)
    above: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for sheet, line in first_lines(path):
        if pairs := [cells[:2] for cells in split_each_way(line).values() if cells[1:]]:
            name, value = min(pairs, key=lambda pair: len(pair[0]))
            above[sheet].setdefault(plain_name(name), value)
    required = ("Behavior", "Behavior type")
    for row in read_table(path, required, _COLUMNS, aliases=_ALIASES, all_sheets=True):
        name = row.text("Observation id") or above[row.sheet].get("observationid") or path.stem
        key, kind = (row.sheet, name), plain_name(row.text("Behavior type")).upper()
        if key not in observations:
            header_only = {} if "Observation id" in row.cells else above[row.sheet]
            observations[key] = _new_observation(name, row, header_only)
        if kind not in ("STATE", "POINT", "START", "STOP"):
            raise UserError(f"{row.where}: {kind!r} is none of STATE, POINT, START and STOP.")
        start = _time(row, "Start" if "Start" in row.cells else "Time")
        end = _time(row, "Stop") if kind == "STATE" else None
        subject, behaviour, modifier = map(row.text, ("Subject", "Behavior", "Modifier"))
        texts = subject, behaviour, modifier, row.text("Behavioral category")
        observations[key].events.append(_Event(start, end, kind, *texts, row.position))
        if file := _stated(row.text("Media file")):
            first_event_in[key][file] = min(first_event_in[key].get(file, start), start)
    for key, observation in observations.items():
        times = first_event_in[key]
        listed = observation.files or sorted(times, key=times.__getitem__)
        yield dataclasses.replace(observation, files=listed)


def _unpaired(event: _Event, path: Path) -> UserError:
    return UserError(
        f"{path}, {event.place}: {event.behaviour} lacks a START or a STOP, here or earlier, so it "
        "is unknown when it holds. Add that event in BORIS."
    )


def _paired(observation: _Observation, path: Path, notes: list[str]) -> Iterator[_Event]:
    """States with both their ends. One that runs to the end of the video has the end None."""
    events = sorted(observation.events, key=lambda event: event.start_ms)
    running: dict[tuple[str, ...], _Event] = {}
    stopped, until = set(), observation.until_ms
    for event in events:
        key = tuple(map(label_key, (event.subject, event.behaviour, event.modifier)))
        if event.kind in ("STATE", "POINT"):
            yield event
        elif key not in running and event.kind != "STOP":
            running[key] = event
        elif event.kind == "START" or (key not in running and key in stopped):
            raise _unpaired(event, path)
        else:
            if key not in running:
                # Only an interval was exported, and nothing is known beyond its events.
                running[key] = event._replace(start_ms=events[0].start_ms)
                until = events[-1].start_ms
            stopped.add(key)
            yield running.pop(key)._replace(end_ms=event.start_ms, kind="STATE")
    for key, event in running.items():
        if event.kind == "EDGE" and key in stopped:  # One lost event turns all later ones round.
            raise _unpaired(event, path)
        notes.append(f"{event.behaviour} ({event.place}) is never stopped, so it runs to the end.")
        yield event._replace(end_ms=until, kind="STATE")


def _file_starts(observation: _Observation, videos: Sequence[Path], footage: Footage) -> list[int]:
    """Where each file starts on the observation's clock, and where the last ends. [] if unknown."""
    lengths = observation.lengths_ms
    if len(lengths) != len(videos):
        if None in [footage.require(video) for video in videos]:
            return []
        lengths = [clocks.played_ms(footage, video) or 0 for video in videos]
    if observation.total_ms and observation.total_ms > 1.02 * sum(lengths) + 1000 * len(lengths):
        raise UserError(
            f"Observation {observation.name} is longer than the files that its events name, so "
            "their times cannot be placed. Name the .boris project instead of this export."
        )
    return list(itertools.accumulate(lengths, initial=observation.offset_ms))


def _track_and_label(event: _Event) -> tuple[str, str]:
    if GENERIC_LABEL.fullmatch(event.behaviour) and _stated(event.modifier):
        return event.behaviour, event.modifier.split("|")[0]
    names = list(filter(_stated, (event.category, event.subject, "events")))
    telling = (name for name in names if NAMES_PHASES.search(name) or INSTRUMENT_NAME.search(name))
    return next(telling, names[0]), event.behaviour


def _spans(
    observation: _Observation, path: Path, footage: Footage
) -> Iterator[tuple[Annotation, str]]:
    """Each with its subject."""
    videos = [footage.find([file], path) for file in observation.files or [observation.name]]
    operation = observation.name if len(videos) > 1 else ""
    # Most observations are of one file, and are placed even if it is missing.
    alone = len(videos) == 1 and not (observation.total_ms and footage.info(videos[0]))
    starts = [observation.offset_ms] if alone else _file_starts(observation, videos, footage)[:-1]
    for event in _paired(observation, path, footage.notes):
        (track, label), subject = _track_and_label(event), _stated(event.subject)
        for video, first, stop in zip(videos, starts, [*starts[1:], None], strict=False):
            span = Annotation(video, event.start_ms - first, None, label, track, path, event.place)
            span = span._replace(operation=operation)
            if stop is not None and event.start_ms >= stop:
                continue
            if event.kind == "POINT":
                until = observation.until_ms
                yield span._replace(watched=(0, until and until - first)), subject
                break
            end = min((e for e in (event.end_ms, stop) if e is not None), default=None)
            if end is None:
                yield span._replace(end_ms=clocks.played_ms(footage, video)), subject
            elif end > first:
                yield span._replace(end_ms=end - first), subject


def _raters_apart(by_rater: dict[tuple[str, str], list[Annotation]]) -> Iterator[Annotation]:
    """One video's track. Observations or subjects that label the same time get a track each."""
    times = [[(s.start_ms, s.end_ms or s.start_ms) for s in its] for its in by_rater.values()]
    covered = total_seconds(merged(itertools.chain(*times)))
    twice = sum(total_seconds(merged(its)) for its in times) - covered
    differs = [len(set(names)) > 1 for names in zip(*by_rater, strict=True)]
    for rater, spans in by_rater.items():
        names = itertools.compress(rater, differs) if 10 * twice > covered else ()
        track = ".".join([spans[0].track, *(name or "none" for name in names)])
        yield from (span._replace(track=track) for span in spans)


def read(path: Path, footage: Footage) -> Iterator[Found]:
    is_project = (
        next((line for _, line in first_lines(path) if line.strip()), "").lstrip()[:1] == "{"
    )
    tracks: dict[tuple[Path, str], dict[tuple[str, str], list[Annotation]]] = {}
    for observation in _project(path) if is_project else _exported(path):
        yield from map(Declared, filter(None, observation.categories))
        for span, subject in _spans(observation, path, footage) if observation.events else ():
            # Two hands hold instruments at once, but two sets of phases are two opinions.
            rater = observation.name, subject if NAMES_PHASES.search(span.track) else ""
            tracks.setdefault((span.video, span.track), {}).setdefault(rater, []).append(span)
    spans = itertools.chain.from_iterable(map(_raters_apart, tracks.values()))
    yield from clocks.from_player(spans, footage)
