"""Scores timelines against a table or an export of labels, at every labelled second."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_instruments, read_labels
from input_pipeline.clips.manifest import read_span
from input_pipeline.phases.instruments import (
    InstrumentNames,
    InView,
    presence_at,
    presence_changes,
)
from input_pipeline.phases.labelled_videos import in_time_order, stretches_of
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.tables.columns import Columns
from surgical_jax.tables.labels import find_label, operation_key
from surgical_jax.tables.quantities import clock_time, counted
from surgical_jax.tables.reader import find_header, possible_names, read_table
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import first_lines
from vidlpro_jax.evaluation.instrument_metrics import instrument_scores
from vidlpro_jax.evaluation.score_files import NO_PHASE, benchmark_labels, score_labels

TIMELINE, INSTRUMENTS = "timeline.csv", "instruments.csv"
# Labels often run to the next whole second, and a header's duration is a few frames out.
_END_TOLERANCE_MS = 2000

_Span = tuple[int, int | None, str]


@dataclasses.dataclass
class _Video:
    """Its phases in order. `source` is the file that gives them."""

    spans: list[_Span]
    source: Path

    def labels_at(self, times_ms: np.ndarray) -> np.ndarray:
        """The phase at each time, or "" where there is none."""
        starts, ends, labels = zip(*self.spans, strict=True)
        rows = np.searchsorted(starts, times_ms, "right") - 1
        inside = (rows >= 0) & (times_ms < np.array([end or math.inf for end in ends])[rows])
        return np.where(inside, np.array(labels, object)[rows], "")


def timeline_files(source: Path) -> list[Path]:
    """The timelines at `source`. Files with a frame column, as `evaluate` writes, are none."""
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
    return {
        path: _Video([(a, b, row.text("label")) for a, b, row in in_time_order(its)], its[0].source)
        for path, its in by_video.items()
    }


def _benchmark_videos(truth: Path, dataset: str | None) -> dict[Path, _Video]:
    videos = {}
    for name, labels in benchmark_labels(truth, dataset).items():
        seconds = {time // 1000: label for time, label in labels.items() if time % 1000 == 0}
        spans: list[_Span] = [(1000 * a, 1000 * b, label) for a, b, label in stretches_of(seconds)]
        videos[Path(f"{name}.mp4")] = _Video(spans, truth)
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
    """The labelled seconds that the timeline covers, in milliseconds."""
    true_end, end = truth.spans[-1][1], predicted.spans[-1][1]
    if not (true_end or end):
        raise UserError(f"The last row of {name} has no end in the labels or the timeline. Add it.")
    times = np.arange(0, true_end or end or 0, 1000)
    times = times[truth.labels_at(times) != ""]
    first, stop = predicted.spans[0][0], end or math.inf
    missed = (times < first - _END_TOLERANCE_MS) | (times >= stop + _END_TOLERANCE_MS)
    if missed.any() and not partial:
        raise UserError(
            f"{predicted.source} leaves out {missed.sum():,} labelled seconds of {name}, from "
            f"{clock_time(times[missed][0])}. Check that both are of the same video, or pass "
            "--partial to score the seconds that they share."
        )
    return times[(times >= first) & (times < stop)]


def _instrument_columns(path: Path, names: Sequence[str], times_ms: np.ndarray) -> np.ndarray:
    """[times, names]. A row holds until the next. What the file does not score gets 0."""
    *_, header = find_header((line for _, line in first_lines(path)), Columns(("time",)), path)
    columns = [find_label(name, header) for name in names]
    rows = list(read_table(path, ["time"], [column for column in columns if column]))
    if not rows or not any(columns):
        raise UserError(f"{path} has no scores for any of {some_of(names)}.")
    scores = np.array([[r.number(c) if c and r.has(c) else 0 for c in columns] for r in rows])
    starts = [row.milliseconds("time") for row in rows]
    return scores[np.maximum(np.searchsorted(starts, times_ms, "right") - 1, 0)]


def _score_instruments(
    rows: Sequence[Row], scored: Mapping[Path, tuple[str, Path, np.ndarray]]
) -> dict[str, Any] | None:
    """`scored` has each video's name, its timeline's file and the times that are scored."""
    spelling = InstrumentNames()
    in_view: dict[Path, list[InView]] = collections.defaultdict(list)
    for row in rows:
        names = spelling.in_cell(row, "label", separators="|")
        in_view[row.path("video")] += [InView(*read_span(row), name) for name in names]
    names, truth, scores, videos = spelling.names, [], [], []
    for video, (name, timeline, times) in scored.items():
        file, labelled = timeline.with_name(INSTRUMENTS), _partner(video, in_view)
        if timeline.name == TIMELINE and file.exists() and labelled and names:
            changes = presence_changes(in_view[labelled], names)
            truth += [list(map(int, presence_at(changes, t))) or [-1] * len(names) for t in times]
            scores.append(_instrument_columns(file, names, times))
            videos += [name] * len(times)
    return instrument_scores(np.array(truth), np.vstack(scores), videos, names) if videos else None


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
    if not (actual := _benchmark_videos(truth, dataset)):
        labels = read_labels(truth.absolute(), footage)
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
    columns: tuple[list[str], list[str], list[str], list[int]] = [], [], [], []
    scored, stems = {}, collections.Counter(path.stem for path in pairs.values())
    for path, labelled in pairs.items():
        name = f"{labelled.parent.name}-" * (stems[labelled.stem] > 1) + labelled.stem
        times = _seconds(name, actual[labelled], guessed[path], partial)
        columns[0].extend(actual[labelled].labels_at(times))
        columns[1].extend(label or NO_PHASE for label in guessed[path].labels_at(times))
        columns[2].extend([name] * len(times))
        columns[3].extend(times.tolist())
        scored[labelled] = name, guessed[path].source, times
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
    if blank := columns[1].count(NO_PHASE):
        notes.append(f"Counted as wrong: {counted(blank, 'labelled second')} with no prediction.")
    results = score_labels(*columns, notes, relaxed_seconds)
    if instruments:
        instrument_rows = read_instruments(instruments.absolute(), footage, results["labels"])
    if found_scores := _score_instruments(instrument_rows, scored):
        results["instruments"] = found_scores
    elif instruments:
        raise UserError(f"No timeline of a video in {instruments} has an {INSTRUMENTS} beside it.")
    return results
