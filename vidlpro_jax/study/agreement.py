"""How two sets of labels of the same recordings agree: kappa, boundaries and disputed stretches."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from surgical_jax.media.spans import Segment
from surgical_jax.tables.labels import label_key
from surgical_jax.timeline.track import Track
from vidlpro_jax.evaluation.scoring import NO_PHASE


def kappa(scores: Mapping[str, Any]) -> float | None:
    """Cohen's, over what both sides have labelled. None if chance alone would agree on all."""
    both = np.array(scores["labels"]) != NO_PHASE
    confusion = np.array(scores["confusion"], float)[both][:, both]
    total, by_chance = confusion.sum(), confusion.sum(axis=0) @ confusion.sum(axis=1)
    if total**2 == by_chance:
        return None
    return float((total * np.trace(confusion) - by_chance) / (total**2 - by_chance))


def _disagreements(truth: Track, predicted: Track) -> Iterator[dict[str, Any]]:
    edges = np.union1d(truth.edges, predicted.edges)
    edges = edges[np.isfinite(edges)].tolist()
    labels = zip(
        *(track.labels_at(np.array(edges[:-1])) for track in (truth, predicted)), strict=True
    )
    rows = zip(labels, itertools.pairwise(edges), strict=True)
    for (one, other), run in itertools.groupby(rows, lambda row: row[0]):
        spans = [span for _, span in run]
        start, end = round(spans[0][0], 3), round(spans[-1][1], 3)
        if label_key(one) != label_key(other) and end > start:
            yield {"start": start, "end": end, "truth": one or None, "predicted": other or None}


def _boundaries(truth: Track, predicted: Track) -> Iterator[dict[str, Any]]:
    """Each true segment after the first is paired with the one of its label that overlaps most."""
    own, others = ([x for x in track.segments() if x.label] for track in (truth, predicted))

    def overlap(one: Segment, other: Segment) -> float:
        shared = min(one.end, other.end) - max(one.start, other.start)
        return (
            shared if shared > 0 and label_key(str(one.label)) == label_key(str(other.label)) else 0
        )

    for each in own[1:]:
        shared, start = max(((overlap(each, x), x.start) for x in others), default=(0, 0))
        later = round(start - each.start, 3) if shared else None
        yield {"label": each.label, "time": each.start, "difference": later}


def differences(videos: Mapping[str, tuple[Track, Track]]) -> dict[str, Any]:
    """From each video's true and predicted phases. A positive difference is a later prediction."""
    boundaries = [{"video": k, **x} for k, pair in videos.items() for x in _boundaries(*pair)]
    seconds = np.array([x["difference"] for x in boundaries if x["difference"] is not None])
    return {
        "boundary_differences": {
            "count": len(boundaries),
            "matched": len(seconds),
            "median_seconds": float(np.median(abs(seconds))) if len(seconds) else None,
            "largest_seconds": float(abs(seconds).max()) if len(seconds) else None,
            "bias_seconds": float(seconds.mean()) if len(seconds) else None,
            "each": boundaries,
        },
        "disagreements": [
            {"video": name, **x} for name, pair in videos.items() for x in _disagreements(*pair)
        ],
    }
