"""The one reader of TIMELINES: what `vidlpro phases` wrote, the viewer's folder, or any labels.

A timeline's `settings["source"]` says who made it. Videos are opened only if they are at hand.
"""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from input_pipeline.annotations import published
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import (
    label_files,
    read_benchmark,
    read_labels,
    split_track,
    tool_of,
)
from input_pipeline.annotations.viewer_drafts import is_viewers
from input_pipeline.clips.manifest import read_span
from input_pipeline.datasets.table_datasets import TABLE_DATASETS
from input_pipeline.phases.instruments import Change, InstrumentNames, InView, presence_changes
from input_pipeline.phases.labelled_videos import distinct_names, in_time_order, stretches_of
from input_pipeline.records.splits import read_split
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.spans import Segment
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.columns import Columns, plain_name
from surgical_jax.tables.labels import FirstSpelling
from surgical_jax.tables.reader import find_header, possible_names, read_table
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import first_lines, split_sheet
from surgical_jax.timeline.timeline import (
    ARRAYS_FILE,
    CORRECTED,
    MODEL,
    REVIEWED,
    TABLE_FILE,
    Timeline,
    read_timeline,
)
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track
from vidlpro_jax.archive.ledger import ARCHIVE_FILE
from vidlpro_jax.archive.results import read_archive
from vidlpro_jax.evaluation.score_files import benchmark_labels
from vidlpro_jax.evaluation.scoring import phase_track

LABELS = "labels"  # The source of a timeline that was read from a file of labels.


def _presence_tracks(spans: Mapping[Path, Sequence[InView]], names: list[str]) -> dict[Path, Track]:
    tracks = {}
    for video, its_spans in spans.items() if names else ():
        changes = presence_changes(its_spans, names) or [Change(0, "")]
        edges = np.array([*(change.time_ms / 1000 for change in changes), math.inf])
        values = [list(map(float, change.presence)) or [np.nan] * len(names) for change in changes]
        tracks[video] = Track(names, edges, np.array(values))
    return tracks


def instrument_tracks(
    rows: Iterable[Row], phases: Iterable[Sequence[Row]] = ()
) -> dict[Path, Track]:
    """By video. `phases` are each video's rows of phases, which may list instruments too."""
    spelling, in_view = InstrumentNames(), collections.defaultdict[Path, list[InView]](list)
    listed = [(row, "label", "|", read_span(row)) for row in rows]
    for start, end, row in itertools.chain(*map(in_time_order, phases)):
        listed += [(row, "instruments", "|;,", (start, end))] * row.has("instruments")
    for row, column, separators, span in listed:
        names = spelling.in_cell(row, column, separators)
        in_view[row.path("video")] += [InView(*span, name) for name in names]
    return _presence_tracks(in_view, spelling.names)


def _labelled(
    video: Path,
    segments: Iterable[Segment],
    footage: Footage,
    others: Mapping[str, Track | None],
    **settings: str,
) -> Timeline:
    """A last label with no end lasts as long as its video, if that is at hand."""
    *earlier, last = segments
    seconds = info.duration_ms / 1000 if (info := footage.info(video)) else 0
    if math.isinf(last.end) and seconds:
        last = last._replace(end=max(seconds, last.start))
    tracks = {PHASES: phase_track([*earlier, last])} | {k: x for k, x in others.items() if x}
    own = {"source": LABELS, "video_seconds": seconds, **settings}
    return Timeline(as_case(footage.source(video)), tracks, own)


def _from_rows(source: Path, footage: Footage, dataset: str | None = None) -> list[Timeline]:
    labels, by_video = read_labels(source, footage, dataset), collections.defaultdict(list)
    if labels.captioned:
        raise UserError(f"{source} has captions. Name phase labels, or timelines.")
    for row in labels.rows:
        by_video[row.path("video")].append(row)
    tools, found = instrument_tracks(labels.instruments, by_video.values()), []
    spelling = FirstSpelling()
    for video, rows in by_video.items():
        segments = [
            Segment(start / 1000, (end or math.inf) / 1000, spelling(row.text("label")))
            for start, end, row in in_time_order(rows)
        ]
        own = {"operation": rows[0].text("operation"), "dataset": labels.dataset}
        own["split"] = max(map(read_split, rows))
        own["source"] = REVIEWED if is_viewers(rows[0].source.parent) else LABELS
        if any(each.label for each in segments):
            others = {INSTRUMENTS: tools.get(video), **labels.tracks.get(video, {})}
            found.append(_labelled(video, segments, footage, others, **own))
        else:
            footage.skipped.append(Skipped(str(video), f"No row of {video.name} has a label."))
    return found


def _from_labels(source: Path, footage: Footage, dataset: str | None) -> Iterator[Timeline]:
    is_tables = plain_name(dataset or "") in TABLE_DATASETS
    if found := None if is_tables else benchmark_labels(source, dataset):
        known, by_name = found
        for name, (path, labels) in by_name.items():
            seconds = {time // 1000: label for time, label in labels.items() if time % 1000 == 0}
            video = footage.find([f"{name}.mp4"], source)
            if segments := [Segment(*each) for each in stretches_of(seconds)]:
                split = (
                    known.split_of(int(number[0])) if (number := re.search(r"\d+", name)) else ""
                )
                tracks = known.read_tracks(path)
                yield _labelled(video, segments, footage, tracks, dataset=known.name, split=split)
    elif benchmark := read_benchmark(source, dataset):
        footage.skipped += benchmark.skipped
        spans = {x.path: its for x in benchmark.videos if (its := benchmark.in_view.get(x.name))}
        tools = _presence_tracks(spans, benchmark.instruments.names)
        for each in benchmark.videos:
            segments = [Segment(*stretch) for stretch in each.stretches]
            others = {INSTRUMENTS: tools.get(each.path), **benchmark.tracks.get(each.name, {})}
            about = {"dataset": benchmark.name, "split": each.split}
            yield _labelled(each.path, segments, footage, others, **about)
    else:
        yield from _from_rows(source, footage, dataset)


def _scored_instruments(path: Path) -> Track:
    """From a timeline's instruments.csv. A row holds until the next."""
    *_, header = find_header((line for _, line in first_lines(path)), Columns(("time",)), path)
    names = [name.strip() for name in header if plain_name(name) not in ("", "time")]
    rows = list(read_table(path, ["time"], names))
    if not rows or not names:
        raise UserError(f"{path} has no scores.")
    scores = [[row.number(name) if row.has(name) else np.nan for name in names] for row in rows]
    starts = [row.milliseconds("time") / 1000 for row in rows]
    return Track(names, np.array([0, *starts[1:], math.inf]), np.array(scores))


def _phases(timeline: Timeline) -> list[tuple[float, float, str]]:
    return [(round(x.start, 3), round(x.end, 3), x.label) for x in timeline.segments if x.label]


def _as_edited(timeline: Timeline, table: Path, footage: Footage) -> Timeline:
    """With the phases of its table, if its owner has changed those, and its videos' new place."""
    note_source(table)
    case = timeline.case
    if not all(map(Path.exists, case)):
        parts = tuple(footage.find([str(part)], table, whole_path=True) for part in case)
        case = Case(case.name, parts, case.folder) if all(map(Path.exists, parts)) else case
    timeline = dataclasses.replace(timeline, case=case)
    if timeline.source != MODEL or not table.exists():
        return timeline
    predicted = read_timeline(table.parent)
    if table.read_bytes() == predicted.to_csv().encode():
        return timeline
    if len(found := _from_rows(table, footage)) != 1:
        raise UserError(f"{table} must have the phases of one video.")
    if _phases(edited := found[0]) == _phases(predicted):  # It was only saved in another way.
        return timeline
    labels = list(dict.fromkeys([*timeline.main.labels, *edited.main.labels]))
    tracks = {**timeline.tracks, PHASES: Track.of(edited.segments, labels)}
    settings = timeline.settings | {"source": CORRECTED, "video_seconds": float(timeline.edges[-1])}
    return dataclasses.replace(timeline, tracks=tracks, settings=settings)


def _from_table(table: Path, footage: Footage) -> list[Timeline]:
    """A timeline.csv, which may have been passed on without the files beside it."""
    if table.with_name(ARRAYS_FILE).exists():
        return [_as_edited(read_timeline(table.parent), table, footage)]
    scores = table.with_name(f"{INSTRUMENTS}.csv")
    tools = {INSTRUMENTS: _scored_instruments(scores)} if scores.exists() else {}
    return [
        Timeline(each.case, {**each.tracks, **tools}, {}) for each in _from_rows(table, footage)
    ]


def _from_archive(folder: Path, footage: Footage, same_footage: bool) -> Iterator[Timeline]:
    archive = read_archive(folder)
    footage.skipped += [Skipped(each["source"], each["reason"]) for each in archive.skipped]
    for name in archive.cases:
        try:
            found = _as_edited(
                archive.timeline(name), archive.folder_of(name) / TABLE_FILE, footage
            )
            if same_footage and all(map(Path.exists, found.case)) and not archive.find(found.case):
                raise UserError(f"{found.case} has changed since its timeline was made.")
        except UserError as error:
            footage.skipped.append(Skipped(name, str(error)))
        else:
            yield dataclasses.replace(found, case=dataclasses.replace(found.case, name=name))


def _timeline_tables(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source] * (source.name == TABLE_FILE)
    return [] if is_viewers(source) else sorted(source.rglob(TABLE_FILE))


def _with_distinct_names(timelines: Sequence[Timeline]) -> list[Timeline]:
    """Only namesakes take the names of their folders."""
    namesakes, named = collections.defaultdict(list), {}
    for each in timelines:
        namesakes[each.case.name].append(each)
    for its in (its for its in namesakes.values() if len(its) > 1):
        if len(set(paths := [each.case.path for each in its])) < len(its):
            raise UserError(f"There are several timelines of {paths[0]}. Name only one's folder.")
        for each, name in zip(its, distinct_names(paths), strict=True):
            case = Case(name, each.case.parts, each.case.path)
            named[each] = dataclasses.replace(each, case=case)
    return [named.get(each, each) for each in timelines]


def read_timelines(
    source: Path, footage: Footage, dataset: str | None = None, same_footage: bool = False
) -> list[Timeline]:
    """One for each recording. Those that cannot be read are added to `footage.skipped`.

    With `same_footage`, so are an archive's cases whose videos have changed since.
    """
    source, found = source.absolute(), list[Timeline]()
    if (source / ARCHIVE_FILE).is_file():
        found += _from_archive(source, footage, same_footage)
    elif tables := _timeline_tables(source):
        for table in tables:
            try:
                found += _from_table(table, footage)
            except UserError as error:
                if len(tables) == 1:
                    raise
                footage.skipped.append(Skipped(str(table), str(error)))
    else:
        found += _from_labels(source, footage, dataset)
    if not found:
        raise footage.nothing_usable()
    return _with_distinct_names(found)


def holds_timelines(source: Path) -> bool:
    """False for files that have a row for each frame, as a benchmark's and `evaluate`'s have."""
    source = split_sheet(split_track(source)[0])[0]
    if not source.exists():
        return False
    if is_viewers(source) or _timeline_tables(source) or published.find_download(source):
        return True
    files = label_files(source) if source.is_dir() else iter([(source, tool_of(source))])
    path, tool = next(files, (None, None))
    times, frames = Columns((), ("start", "time"), timed=True), Columns(("frame",))
    headers = (possible_names(line) for _, line in first_lines(path)) if path else ()
    return bool(tool) or any(
        "start" in (units := times.header(names, "").units)
        or units.get("time", "frames") != "frames"
        for names in itertools.islice(headers, 100)
        if not frames.match(names)[0]
    )
