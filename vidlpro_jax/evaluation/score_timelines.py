"""Scores timelines against a table or an export of labels, at every labelled second."""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_instruments, read_labels
from input_pipeline.annotations.viewer_drafts import is_viewers
from input_pipeline.clips.manifest import read_span
from input_pipeline.datasets.table_datasets import TABLE_DATASETS
from input_pipeline.phases.instruments import (
    Change,
    InstrumentNames,
    InView,
    presence_changes,
)
from input_pipeline.phases.labelled_videos import in_time_order, stretches_of
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.tables.columns import Columns, plain_name
from surgical_jax.tables.labels import find_label, operation_key
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.reader import find_header, possible_names, read_table
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import first_lines
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track
from vidlpro_jax.evaluation.score_files import benchmark_labels
from vidlpro_jax.evaluation.scoring import Compared, phase_track, score_tracks

TIMELINE, INSTRUMENTS_FILE = "timeline.csv", "instruments.csv"
# Labels often run to the next whole second, and a header's duration is a few frames out.
_END_TOLERANCE_SECONDS = 2


class _Video(NamedTuple):
    """Its phases. `source` is the file that gives them."""

    phases: Track
    source: Path


def timeline_files(source: Path) -> list[Path]:
    """The timelines at `source`. Files with a frame column, as `evaluate` writes, are none."""
    if is_viewers(source):
        return [source / "labels.csv"]
    if source.is_dir() and (found := sorted(source.rglob(TIMELINE))):
        return found
    files = sorted(source.glob("[!.]*.[ct]sv")) if source.is_dir() else [source] * source.exists()
    spans, frames = Columns(("start",), timed=True), Columns(("frame",))

    def is_timeline(path: Path) -> bool:
        headers = (possible_names(line) for _, line in first_lines(path))
        return any(spans.match(names)[0] and not frames.match(names)[0] for names in headers)

    return files if files and is_timeline(files[0]) else []


def _videos(rows: Iterable[Row]) -> dict[Path, _Video]:
    by_video = collections.defaultdict(list)
    for row in rows:
        by_video[row.path("video")].append(row)
    videos = {}
    for path, its_rows in by_video.items():
        segments = (
            Segment(start / 1000, (end or math.inf) / 1000, row.text("label"))
            for start, end, row in in_time_order(its_rows)
        )
        videos[path] = _Video(phase_track(segments), its_rows[0].source)
    return videos


def _benchmark_videos(truth: Path, dataset: str | None) -> dict[Path, _Video]:
    videos = {}
    for name, labels in benchmark_labels(truth, dataset).items():
        seconds = {time // 1000: label for time, label in labels.items() if time % 1000 == 0}
        segments = itertools.starmap(Segment, stretches_of(seconds))
        videos[Path(f"{name}.mp4")] = _Video(Track.of(segments), truth)
    return videos


def _partner(video: Path, others: Iterable[Path]) -> Path | None:
    """The same file, or else the one of that name: a timeline may come from another machine."""
    alike = [other for other in others if operation_key(other.stem) == operation_key(video.stem)]
    same = [other for other in alike if other.resolve() == video.resolve()]
    if len(alike) > 1 and not same:
        alike = [other for other in alike if other.parent.name == video.parent.name]
        if len(alike) != 1:
            raise UserError(f"Several videos are named {video.stem}. Give them distinct names.")
    return next(iter(same or alike), None)


def _seconds(name: str, truth: _Video, predicted: _Video, partial: bool) -> np.ndarray:
    """The labelled seconds that the timeline covers."""
    true_end, (first, stop) = truth.phases.edges[-1], predicted.phases.edges[[0, -1]]
    if math.isinf(min(true_end, stop)):
        raise UserError(f"The last row of {name} has no end in the labels or the timeline. Add it.")
    times = np.arange(stop if math.isinf(true_end) else true_end)
    times = times[truth.phases.labels_at(times) != ""]
    missed = (times < first - _END_TOLERANCE_SECONDS) | (times >= stop + _END_TOLERANCE_SECONDS)
    if missed.any() and not partial:
        raise UserError(
            f"{predicted.source} leaves out {missed.sum():,} labelled seconds of {name}, from "
            f"{clock_time(1000 * times[missed][0])}. Check that both are of the same video, or "
            "pass --partial to score the seconds that they share."
        )
    return times[(times >= first) & (times < stop)]


def _predicted_instruments(path: Path, names: Sequence[str]) -> Track:
    """A row holds until the next. What the file does not score gets 0."""
    *_, header = find_header((line for _, line in first_lines(path)), Columns(("time",)), path)
    columns = [find_label(name, header) for name in names]
    rows = list(read_table(path, ["time"], [column for column in columns if column]))
    if not rows or not any(columns):
        raise UserError(f"{path} has no scores for any of {some_of(names)}.")
    scores = np.array([[r.number(c) if c and r.has(c) else 0 for c in columns] for r in rows])
    starts = [row.milliseconds("time") / 1000 for row in rows]
    return Track(names, np.array([0, *starts[1:], math.inf]), scores)


def _true_instruments(rows: Sequence[Row]) -> dict[Path, Track]:
    spelling, in_view = InstrumentNames(), collections.defaultdict[Path, list[InView]](list)
    for row in rows:
        names = spelling.in_cell(row, "label", separators="|")
        in_view[row.path("video")] += [InView(*read_span(row), name) for name in names]
    names, tracks = spelling.names, {}
    for video, spans in in_view.items():
        changes = presence_changes(spans, names) or [Change(0, "")]
        edges = np.array([*(change.time_ms / 1000 for change in changes), math.inf])
        values = [list(map(float, change.presence)) or [np.nan] * len(names) for change in changes]
        tracks[video] = Track(names, edges, np.array(values))
    return tracks if names else {}


def score_timelines(
    truth: Path,
    timelines: Sequence[Path],
    *,
    footage: Footage | None = None,
    instruments: Path | None = None,
    dataset: str | None = None,
    partial: bool = False,
    relaxed_seconds: float = 0,
) -> dict[str, Any]:
    """`sequence_scores`, with `notes`, and `instruments` where both sides have them."""
    footage, instrument_rows = footage or Footage(), list[Row]()
    is_tables = plain_name(dataset or "") in TABLE_DATASETS
    if not (actual := {} if is_tables else _benchmark_videos(truth, dataset)):
        labels = read_labels(truth.absolute(), footage, dataset)
        actual, instrument_rows = _videos(labels.rows), labels.instruments
    guessed: dict[Path, _Video] = {}
    for file in timelines:
        for path, video in _videos(read_labels(file.absolute(), Footage()).rows).items():
            if guessed.setdefault(path, video) is not video:
                raise UserError(f"{guessed[path].source} and {file} are of one video. Remove one.")
    pairs = {path: found for path in guessed if (found := _partner(path, actual))}
    if not pairs:
        raise UserError(
            f"The timelines are of {some_of(p.name for p in guessed)}, and {truth} labels "
            f"{some_of(p.name for p in actual)}. Give each video the same name in both."
        )
    if len(set(pairs.values())) < len(pairs):
        raise UserError("Several timelines are of videos with one name. Give them distinct names.")
    if instruments:
        phases = [label for video in actual.values() for label in video.phases.labels]
        instrument_rows = read_instruments(instruments.absolute(), footage, phases)
    videos, in_view = {}, _true_instruments(instrument_rows)
    stems = collections.Counter(path.stem for path in pairs.values())
    for path, labelled in pairs.items():
        name = f"{labelled.parent.name}-" * (stems[labelled.stem] > 1) + labelled.stem
        true, (phases_found, source) = {PHASES: actual[labelled].phases}, guessed[path]
        predicted, file = {PHASES: phases_found}, source.with_name(INSTRUMENTS_FILE)
        if source.name == TIMELINE and file.exists() and (its := _partner(labelled, in_view)):
            true[INSTRUMENTS] = in_view[its]
            predicted[INSTRUMENTS] = _predicted_instruments(file, in_view[its].labels)
        seconds = _seconds(name, actual[labelled], guessed[path], partial)
        videos[name] = Compared(seconds, true, predicted)
    lacking = {
        "predictions": actual.keys() - pairs.values(),
        "truth": guessed.keys() - pairs.keys(),
    }
    notes = [*dict.fromkeys(footage.notes), *(each.reason for each in footage.skipped)]
    notes += [
        f"Not scored, for lack of {what}: {some_of(sorted(path.name for path in paths))}."
        for what, paths in lacking.items()
        if paths
    ]
    results = score_tracks(dict(sorted(videos.items())), relaxed_seconds=relaxed_seconds)
    if instruments and "instruments" not in results:
        raise UserError(
            f"No timeline of a video in {instruments} has an {INSTRUMENTS_FILE} beside it."
        )
    return results | {"notes": notes + results["notes"]}
