"""Average precision of instrument presence, beside what a constant score would get."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vidlpro_jax.evaluation.phase_metrics import deviation


def average_precision(present: np.ndarray, scores: np.ndarray) -> float | None:
    """The mean precision at each positive, or None without one. Equal scores share a threshold."""
    if not np.any(present):
        return None
    order = np.argsort(-scores, kind="stable")
    thresholds = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits = np.cumsum(present[order])[thresholds]
    return float(np.diff(hits, prepend=0) @ (hits / (thresholds + 1)) / hits[-1])


def mean_of_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def by_instrument(truth: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
    rows = []
    for column, its_scores in zip(truth.T, scores.T, strict=True):
        present = column[column >= 0] == 1
        rows.append(
            {
                "count": int(present.sum()),
                "average_precision": average_precision(present, its_scores[column >= 0]),
                "chance": float(present.mean()) if present.any() else None,
            }
        )
    return rows


def instrument_scores(
    truth: np.ndarray, scores: np.ndarray, videos: Sequence[str] | np.ndarray, names: Sequence[str]
) -> dict[str, Any]:
    """`truth` [frames, instruments] is 1, 0, or -1 where it is not labelled, and so not scored.

    `map` pools the frames of all videos, and `video_map` is the mean of each video's own. An
    instrument that is never in view has no average precision, and is left out of a mean.
    """
    truth, scores, videos = np.asarray(truth), np.asarray(scores, float), np.asarray(videos)
    if not truth.shape == scores.shape == (len(videos), len(names)):
        raise ValueError("Every frame needs a video, and a truth and a score for each instrument.")

    def means(rows: Sequence[dict[str, Any]]) -> dict[str, float | None]:
        return {
            "map": mean_of_known([row["average_precision"] for row in rows]),
            "chance": mean_of_known([row["chance"] for row in rows]),
        }

    pooled = by_instrument(truth, scores)
    by_video = {
        str(name): means(by_instrument(truth[videos == name], scores[videos == name]))
        for name in np.unique(videos)
    }
    video_maps = [row["map"] for row in by_video.values() if row["map"] is not None]
    return {
        "count": int((truth >= 0).any(axis=1).sum()),
        "map": means(pooled)["map"],
        "video_map": mean_of_known(video_maps),
        "deviations": {"video_map": deviation(video_maps)},
        "baselines": {
            "chance": {
                "map": means(pooled)["chance"],
                "video_map": mean_of_known([row["chance"] for row in by_video.values()]),
            }
        },
        "by_instrument": dict(zip(names, pooled, strict=True)),
        "by_video": by_video,
    }
