"""Pairs anyone's predictions with the truth, by file name and frame number, and scores them."""

import collections
import itertools
import math
import re
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.datasets.phase_benchmarks import PhaseDataset, phase_dataset, phase_datasets
from input_pipeline.phases.label_files import read_phase_file
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment, joined
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.quantities import counted
from surgical_jax.tables.workbooks import WORKBOOK_SUFFIXES
from surgical_jax.timeline.track import PHASES
from vidlpro_jax.evaluation.scoring import Compared, phase_track, score_tracks

_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", *WORKBOOK_SUFFIXES)
_Labels = dict[str, Mapping[int, str]]


def _video_name(path: Path) -> str:
    return re.sub(r"(?i)^label_(?=\d+$)|[-_](phase|pred|predictions?)$", "", path.stem)


def _files(source: Path) -> dict[str, Path]:
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a folder with a file for each video.")
    files: dict[str, Path] = {}
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith((".", "~$")):
            first = files.setdefault(operation_key(_video_name(path)), path)
            if first != path:
                raise UserError(f"{first} and {path.name} are for the same video. Remove one.")
    if not files:
        raise UserError(f"{source} holds no label files ({', '.join(_SUFFIXES)}).")
    return files


def _recognise(files: Iterable[Path]) -> PhaseDataset | None:
    names = [path.name for path in files]
    for dataset in phase_datasets().values():
        if all(re.fullmatch("|".join(dataset.label_files), name, re.IGNORECASE) for name in names):
            return dataset
    return None


def benchmark_labels(
    truth: Path, name: str | None = None
) -> tuple[PhaseDataset, dict[str, tuple[Path, Mapping[int, str]]]] | None:
    """If `truth` is a benchmark's label files, each video's file and phases by millisecond."""
    paths = [truth] if not truth.is_dir() else [p for p in truth.iterdir() if p.suffix in _SUFFIXES]
    dataset = phase_dataset(name) if name else _recognise(paths)
    if not (dataset and paths):
        return None
    try:
        return dataset, {
            _video_name(x): (x, dataset.read_labels(x)) for x in _files(truth).values()
        }
    except UserError:
        if name:
            raise
        return None  # One's own tables may be named as a benchmark's are.


def _read_sides(
    pairs: Mapping[str, tuple[Path, Path]], name: str | None, needs_times: bool
) -> list[_Labels]:
    """Truth and predictions as written if they share a form, else in their benchmark's terms.

    Only a benchmark's terms are milliseconds.
    """
    dataset = phase_dataset(name) if name else _recognise(truth for truth, _ in pairs.values())
    in_json = any(path.suffix.lower() == ".json" for pair in pairs.values() for path in pair)
    if needs_times and not dataset:
        raise UserError(
            "--relaxed needs to know how long a frame lasts. Pass --label_fps, or --dataset."
        )
    if not (dataset and (name or in_json or needs_times)):
        sides = [{v: read_phase_file(pair[side]) for v, pair in pairs.items()} for side in (0, 1)]
        by_picture = {file.by_picture for side in sides for file in side.values()}
        by_id = {
            all(label.isdecimal() for file in side.values() for label in set(file.labels.values()))
            for side in sides
        }
        if len(by_picture) == 1 and (len(by_id) == 1 or not dataset):
            return [{video: file.labels for video, file in side.items()} for side in sides]
        if not dataset:
            raise UserError(
                "Some files have the columns path and label and others frame and phase, which "
                "count differently. Say whose numbering they follow with --dataset."
            )
    return [{v: dataset.read_labels(pair[side]) for v, pair in pairs.items()} for side in (0, 1)]


def _paired_frames(truth: Mapping[int, str], predicted: Mapping[int, str], path: Path) -> list[int]:
    """Predictions may be evenly sparser than the truth, but may not leave out a part of it."""
    frames = sorted(truth.keys() & predicted.keys())
    rows = np.searchsorted(sorted(truth), frames)
    step = statistics.median_low(np.diff(rows).tolist() or [1])
    if not frames or np.diff([0, *rows, len(truth) - 1]).max() > step:
        raise UserError(
            f"{path} has predictions for {len(frames):,} of the truth's {len(truth):,} rows, and "
            "leaves part of the video out. Check that both number their frames alike, or pass "
            "--partial to score the frames that they share."
        )
    return frames


def score_files(
    truth: Path,
    predictions: Path,
    dataset: str | None = None,
    partial: bool = False,
    relaxed_seconds: float = 0,
    label_fps: float | None = None,
) -> dict[str, Any]:
    """`sequence_scores` of two folders, or of two files, with `notes` on what was left out."""
    true_files, predicted_files = _files(truth), _files(predictions)
    if truth.is_file() and predictions.is_file():
        predicted_files = dict.fromkeys(true_files, predictions)
    pairs = {
        _video_name(p): (p, predicted_files[k])
        for k, p in true_files.items()
        if k in predicted_files
    }
    if not pairs:
        raise UserError(
            f"No file in {predictions} ({some_of(predicted_files, 3)}) is named like one in "
            f"{truth} ({some_of(true_files, 3)}). Give each video the same name in both."
        )
    left_out: dict[str, list[str]] = collections.defaultdict(list)
    for key in sorted(true_files.keys() ^ predicted_files.keys()):
        lacking = "predictions" if key in true_files else "truth"
        left_out[f"Not scored, for lack of {lacking}"].append(
            (true_files | predicted_files)[key].name
        )
    by_rate = label_fps and not dataset
    actual, guessed = _read_sides(pairs, dataset, needs_times=bool(relaxed_seconds) and not by_rate)
    frame_ms = 1000 / label_fps if label_fps and by_rate else 1
    videos = {}
    for video, (_, path) in sorted(pairs.items()):
        true, predicted = actual[video], guessed[video]
        frames = (
            sorted(true.keys() & predicted.keys())
            if partial
            else _paired_frames(true, predicted, path)
        )
        for kind, rows in (
            ("Truth without a prediction", true),
            ("Predictions without truth", predicted),
        ):
            if len(rows) > len(frames):
                left_out[f"{kind}, not scored"].append(
                    f"{counted(len(rows) - len(frames), 'row')} of {video}"
                )
        seconds = np.array(frames) * frame_ms / 1000
        spans = list(itertools.pairwise([*seconds.tolist(), math.inf]))
        sides = (
            phase_track(joined(Segment(*s, side[f]) for s, f in zip(spans, frames, strict=True)))
            for side in (true, predicted)
        )
        if frames:
            videos[video] = Compared(seconds, *({PHASES: track} for track in sides))
    scores = score_tracks(videos, relaxed_seconds=relaxed_seconds)
    notes = [f"{why}: {some_of(what)}." for why, what in left_out.items()]
    return scores | {"notes": notes + scores["notes"]}
