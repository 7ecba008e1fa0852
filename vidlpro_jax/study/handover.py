"""Timelines or labels, cut into their video files and written for an annotation tool."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.writers import INSTRUMENT, PHASE, WRITERS, LabelledFile
from input_pipeline.phases.labelled_videos import distinct_names
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.media.video import Recording, is_picture
from surgical_jax.storage.files import refuse_existing, whole_directory
from surgical_jax.tables.labels import FirstSpelling
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import INSTRUMENTS, PHASES
from vidlpro_jax.study.reading import read_timelines


def _kinds(timeline: Timeline) -> dict[str, str]:
    """Its tracks, by what the tools' files call them."""
    return {PHASE: PHASES} | {INSTRUMENT if x == INSTRUMENTS else x: x for x in timeline.others}


def _in_files(timeline: Timeline, spelling: FirstSpelling) -> Iterator[LabelledFile]:
    """A tool plays one file at a time."""
    parts, kinds = Recording(timeline.case).spans, _kinds(timeline)
    if any(part.path.is_dir() or is_picture(part.path) for part in parts):
        raise UserError(f"{timeline.case} is no video file, and only those can be handed over.")
    whole = {kind: timeline.segments_of(name) for kind, name in kinds.items()}
    overlapping = {INSTRUMENT, *(k for k, x in timeline.others.items() if not x.exclusive)}
    for part in parts:
        first, stop = part.start_ms / 1000, part.end_ms / 1000
        tracks = {
            kind: [
                Segment(max(x.start, first) - first, min(x.end, stop) - first, spelling(x.label))
                for x in segments
                if x.label and x.start < stop and x.end > first
            ]
            for kind, segments in whole.items()
        }
        yield LabelledFile("", part.path.absolute(), tracks, list(timeline.notices), overlapping)


def hand_over(
    source: Path, tool: str, out: Path, footage: Footage, overwrite: bool = False
) -> dict[str, Any]:
    """Writes the files that `tool`, one of `WRITERS`, imports. Returns what was done."""
    refuse_existing(out, overwrite)
    timelines = read_timelines(source, footage)
    files, spelling = list[LabelledFile](), FirstSpelling()
    for each in timelines:
        try:
            files += list(_in_files(each, spelling))
        except UserError as error:
            footage.skipped.append(Skipped(str(each.case), str(error)))
    if not any(file.tracks[PHASE] for file in files):
        raise footage.nothing_usable()
    names = distinct_names([file.video for file in files])
    files = [file._replace(name=name) for file, name in zip(files, names, strict=True)]
    choices = {}
    for kind, name in dict(x for each in timelines for x in _kinds(each).items()).items():
        tracks = [each.tracks[name] for each in timelines if name in each.tracks]
        if labels := [label for track in tracks for label in track.labels]:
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
