"""Timelines or labels, cut into their video files and written for an annotation tool."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_benchmark, read_labels
from input_pipeline.annotations.writers import INSTRUMENT, PHASE, WRITERS, LabelledFile
from input_pipeline.clips.manifest import read_span
from input_pipeline.phases.instruments import InstrumentNames
from input_pipeline.phases.labelled_videos import distinct_names, in_time_order
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.spans import Segment, merged
from surgical_jax.media.video import Recording, is_picture
from surgical_jax.storage.files import refuse_existing, whole_directory
from surgical_jax.tables.labels import FirstSpelling
from surgical_jax.timeline.timeline import ARRAYS_FILE, TABLE_FILE, read_timeline
from surgical_jax.timeline.track import INSTRUMENTS


@dataclasses.dataclass
class _Labelled:
    """One recording, on its own clock. `known` are labels that it may lack."""

    video: Path | Case
    phases: list[Segment]
    instruments: list[Segment] = dataclasses.field(default_factory=list)
    notices: list[str] = dataclasses.field(default_factory=list)
    known: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def _segment(start_ms: int, end_ms: int | None, label: str) -> Segment:
    return Segment(start_ms / 1000, (end_ms or math.inf) / 1000, label)


def _from_labels(source: Path, footage: Footage) -> list[_Labelled]:
    labels, rows = read_labels(source, footage), collections.defaultdict(list)
    if labels.captioned:
        raise UserError(f"{source} has captions. Name phase labels, or timelines.")
    for row in labels.rows:
        rows[row.path("video")].append(row)
    found = {
        video: _Labelled(
            footage.source(video),
            [_segment(a, b, x.text("label")) for a, b, x in in_time_order(its)],
        )
        for video, its in rows.items()
    }
    names = InstrumentNames()
    listed = [(row, "label", "|", read_span(row)) for row in labels.instruments]
    listed += [
        (x, "instruments", "|;,", (a, b)) for its in rows.values() for a, b, x in in_time_order(its)
    ]
    for row, column, separators, span in listed:
        if its := found.get(row.path("video")):
            its.instruments += [_segment(*span, x) for x in names.in_cell(row, column, separators)]
    return list(found.values())


def _from_timeline(table: Path, footage: Footage) -> Iterator[_Labelled]:
    """The phases are the table's, which its owner may have corrected."""
    for each in _from_labels(table, footage):
        if table.with_name(ARRAYS_FILE).exists():
            timeline = read_timeline(table.parent)
            each.notices, each.known[PHASE] = list(timeline.notices), list(timeline.main.labels)
            if timeline.parts and all(part.exists() for part in timeline.case.parts):
                each.video = timeline.case
            if track := timeline.tracks.get(INSTRUMENTS):
                each.known[INSTRUMENT] = list(track.labels)
                each.instruments = [Segment(*s, x) for x in track.labels for s in track.spans(x)]
        yield each


def _read(source: Path, footage: Footage) -> list[_Labelled]:
    tables = (
        sorted(source.rglob(TABLE_FILE))
        if source.is_dir()
        else [source] * (source.name == TABLE_FILE)
    )
    found: list[_Labelled] = []
    for table in tables:
        try:
            found += _from_timeline(table, footage)
        except UserError as error:
            footage.skipped.append(Skipped(str(table), str(error)))
    if tables:
        return found
    if not (benchmark := read_benchmark(source)):
        return _from_labels(source, footage)
    footage.skipped += benchmark.skipped
    for video in benchmark.videos:
        in_view = [_segment(*each) for each in benchmark.in_view.get(video.name, ())]
        found.append(_Labelled(video.path, [Segment(*x) for x in video.stretches], in_view))
    return found


def _in_files(labelled: _Labelled, spelling: FirstSpelling) -> Iterator[LabelledFile]:
    """A tool plays one file at a time."""
    parts = Recording(labelled.video).spans
    if any(part.path.is_dir() or is_picture(part.path) for part in parts):
        raise UserError(f"{labelled.video} is no video file, and only those can be handed over.")
    by_name = collections.defaultdict(list)
    for each in labelled.instruments:
        by_name[each.label].append(each)
    instruments = [Segment(*span, name) for name, its in by_name.items() for span in merged(its)]
    for part in parts:
        first, stop = part.start_ms / 1000, part.end_ms / 1000
        tracks = {
            kind: [
                Segment(max(x.start, first) - first, min(x.end, stop) - first, spelling(x.label))
                for x in segments
                if x.label and x.start < stop and x.end > first
            ]
            for kind, segments in ((PHASE, labelled.phases), (INSTRUMENT, instruments))
        }
        yield LabelledFile("", part.path.absolute(), tracks, labelled.notices)


def hand_over(
    source: Path, tool: str, out: Path, footage: Footage, overwrite: bool = False
) -> dict[str, Any]:
    """Writes the files that `tool`, one of `WRITERS`, imports. Returns what was done."""
    refuse_existing(out, overwrite)
    recordings, files, spelling = _read(source, footage), list[LabelledFile](), FirstSpelling()
    for each in recordings:
        try:
            files += list(_in_files(each, spelling))
        except UserError as error:
            footage.skipped.append(Skipped(str(each.video), str(error)))
    if not any(file.tracks[PHASE] for file in files):
        raise footage.nothing_usable()
    names = distinct_names([file.video for file in files])
    files = [file._replace(name=name) for file, name in zip(files, names, strict=True)]
    choices = {}
    for kind in (PHASE, INSTRUMENT):
        labels = [label for each in recordings for label in each.known.get(kind, ())]
        labels += [each.label or "" for file in files for each in file.tracks[kind]]
        if labels:
            choices[kind] = list(dict.fromkeys(map(spelling, labels)))
    written = []
    with whole_directory(out, overwrite) as draft:
        for name, text in WRITERS[tool](files, choices):
            (draft / name).write_text(text, encoding="utf-8")
            written.append(name)
    notices = [f"{file.name}: {notice}" for file in files for notice in file.notices]
    return {
        "videos": [str(file.video) for file in files],
        "files": written,
        "notes": [*dict.fromkeys(footage.notes), *notices],
        "skipped": [{"source": x.source, "reason": x.reason} for x in footage.skipped],
    }
