"""Scores of whole timelines: their segments as well as their frames, and relaxed boundaries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vidlpro_jax.evaluation.phase_metrics import Labels, deviation, label_indices, phase_scores

OVERLAPS = (10, 25, 50)


class Segments(NamedTuple):
    """Runs of one label, each from frame `starts[i]` up to `stops[i]`."""

    labels: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def segments_of(frames: np.ndarray) -> Segments:
    changes = np.flatnonzero(frames[1:] != frames[:-1]) + 1
    starts = np.concatenate([[0], changes])
    return Segments(frames[starts], starts, np.concatenate([changes, [len(frames)]]))


def edit_score(truth: Segments, predicted: Segments) -> float:
    """One less the Levenshtein distance between the two orders of phases, per segment."""
    shorter, longer = sorted((truth.labels, predicted.labels), key=len)
    columns = np.arange(len(longer) + 1)
    distances = columns
    for row, label in enumerate(shorter, 1):
        best = np.minimum(distances[1:] + 1, distances[:-1] + (longer != label))
        # A run of insertions costs 1 a column, which a running minimum adds in one pass.
        distances = np.minimum.accumulate(np.concatenate([[row], best]) - columns) + columns
    return float(1 - distances[-1] / len(longer))


def matched_segments(truth: Segments, predicted: Segments) -> np.ndarray:
    """For each of `OVERLAPS`, how many true segments a prediction of their phase overlaps so far.

    Overlap is intersection over union. Each prediction counts for its best true segment only.
    """
    overlaps = np.zeros(len(truth.labels))
    firsts = np.searchsorted(truth.stops, predicted.starts, side="right")
    lasts = np.searchsorted(truth.starts, predicted.stops)
    for label, start, stop, first, last in zip(*predicted, firsts, lasts, strict=True):
        starts, stops = truth.starts[first:last], truth.stops[first:last]
        shared = np.minimum(stops, stop) - np.maximum(starts, start)
        union = np.maximum(stops, stop) - np.minimum(starts, start)
        ratios = shared / union * (truth.labels[first:last] == label)
        best = first + ratios.argmax()
        overlaps[best] = max(overlaps[best], ratios.max())
    return np.array([(overlaps >= percent / 100).sum() for percent in OVERLAPS])


def relax_boundaries(
    truth: np.ndarray, predicted: np.ndarray, times_ms: np.ndarray, seconds: float
) -> np.ndarray:
    """One video's predictions, put right where they change phase up to `seconds` late or early."""
    labels, starts, stops = segments_of(truth)
    segment = np.repeat(np.arange(len(labels)), stops - starts)
    before, after = np.maximum(segment - 1, 0), np.minimum(segment + 1, len(labels) - 1)
    late = (predicted == labels[before]) & (times_ms - times_ms[starts][segment] < seconds * 1000)
    early = (predicted == labels[after]) & (times_ms[starts][after] - times_ms <= seconds * 1000)
    return np.where(late | early, truth, predicted)


def _segment_scores(pairs: Sequence[tuple[Segments, Segments]]) -> dict[str, float]:
    """As in action segmentation: edit is a mean over videos, and F1 pools their segments."""
    matched = sum(matched_segments(*pair) for pair in pairs) + np.zeros(len(OVERLAPS))
    true, predicted = (sum(len(pair[side].labels) for pair in pairs) for side in (0, 1))
    return {
        "edit": float(np.mean([edit_score(*pair) for pair in pairs])),
        **{
            f"f1_at_{percent}": float(2 * hits / (true + predicted))
            for percent, hits in zip(OVERLAPS, matched, strict=True)
        },
        "segments": predicted / len(pairs),
        "true_segments": true / len(pairs),
    }


def sequence_scores(
    truth: Labels,
    predicted: Labels,
    videos: Sequence[str] | np.ndarray,
    labels: Sequence[str],
    times_ms: Sequence[float] | np.ndarray | None = None,
    relaxed_seconds: float = 0,
) -> dict[str, Any]:
    """`phase_scores`, with the edit score, segmental F1 and segments a video.

    Each video's frames are evenly spaced, and in order unless `times_ms` gives it. Every score is
    strict. With `relaxed_seconds`, which needs the times, `relaxed` holds a second set.
    """
    scores = phase_scores(truth, predicted, videos, labels)
    true, guessed = label_indices(truth, labels), label_indices(predicted, labels)
    times = np.arange(len(true)) if times_ms is None else np.asarray(times_ms)
    names, video, counts = np.unique(np.asarray(videos), return_inverse=True, return_counts=True)
    frames = np.split(np.lexsort((times, video)), np.cumsum(counts)[:-1])
    pairs = [(segments_of(true[rows]), segments_of(guessed[rows])) for rows in frames]
    scores |= _segment_scores(pairs)
    for name, pair in zip(names, pairs, strict=True):
        scores["by_video"][str(name)] |= _segment_scores([pair])
    scores["deviations"]["edit"] = deviation([row["edit"] for row in scores["by_video"].values()])
    majority = scores["baselines"]["majority"]
    constant = np.full(len(true), list(labels).index(majority["label"]))
    majority |= _segment_scores(
        [(pair[0], segments_of(constant[rows])) for pair, rows in zip(pairs, frames, strict=True)]
    )
    if relaxed_seconds:
        if times_ms is None:
            raise ValueError("Relaxed boundaries need each frame's time.")

        def relaxed(guesses: np.ndarray) -> dict[str, Any]:
            excused = guesses.copy()
            for rows in frames:
                excused[rows] = relax_boundaries(
                    true[rows], guesses[rows], times[rows], relaxed_seconds
                )
            return phase_scores(true, excused, videos, labels)

        control = relaxed(constant)
        scores["relaxed"] = relaxed(guessed) | {"seconds": relaxed_seconds, "boundaries": "relaxed"}
        baseline = scores["relaxed"]["baselines"]["majority"]
        baseline |= {key: control[key] for key in baseline if key != "label"}
    return scores
