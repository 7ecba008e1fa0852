"""The readout: a ridge regression from features to every phase and instrument.

Ridge regression gives the fit without each operation almost for free, and the later stages learn
from the scores of those fits. Time is linear in the operations and memory is flat, because they
are fitted in shards whose weights are averaged.
"""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from vidlpro_jax.phases.frame_scores import Layout, Readout, lag_ticks, readout_inputs
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures

_SHARD_OPERATIONS, _SHARD_FRAMES = 50, 8000
_VIDEO_FRAMES = 500  # More of one video add little, as its frames are so alike.
# This many scattered frames weigh as much as a whole operation.
_FULL_WEIGHT_FRAMES = 100
# For each standardised feature, where an operation weighs 1. Being fixed, it fades as data grows.
PENALTY = 1 / 1500


class Sample(NamedTuple):
    """Frames of a shard. `targets` are 1, 0 or UNKNOWN, and `videos` index the shard's."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    videos: np.ndarray


def frame_weights(phases: np.ndarray) -> np.ndarray:
    """They sum to 1. A phase weighs as the root of its length, so that short ones are not lost."""
    weights = np.bincount(phases)[phases] ** -0.5
    return weights / weights.sum()


def sample_frames(phases: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` frames, evenly spread within each phase, and the weight of each."""
    weights = frame_weights(phases)
    if len(phases) <= count:
        return np.arange(len(phases)), weights
    order = np.argsort(phases, kind="stable")
    rows = order[
        np.flatnonzero(np.diff(np.floor(weights[order].cumsum() * count + 0.5), prepend=0))
    ]
    chosen = phases[rows]
    return rows, np.bincount(phases, weights)[chosen] / np.bincount(chosen)[chosen]


def _video_weight(video: LabelledFeatures) -> float:
    return min(len(video.phases) / _FULL_WEIGHT_FRAMES, 1) if video.scattered else 1


def shards_of(videos: Sequence[LabelledFeatures]) -> list[list[LabelledFeatures]]:
    """Operations are dealt out in turn, so the first shard always has a whole one."""
    operations = collections.defaultdict(list)
    for video in sorted(videos, key=lambda video: video.scattered):
        operations[video.operation].append(video)
    count = min(math.ceil(sum(map(_video_weight, videos)) / _SHARD_OPERATIONS), len(operations))
    groups = list(operations.values())
    return [[video for group in groups[start::count] for video in group] for start in range(count)]


def sample_of(
    videos: Sequence[LabelledFeatures],
    phase_count: int,
    frames: int,
    take: Callable[[LabelledFeatures, np.ndarray, np.ndarray], np.ndarray],
) -> Sample:
    """Up to that many `frames`. `take` gets a video, its features and the chosen rows."""
    parts, total = [], sum(map(_video_weight, videos))
    for index, video in enumerate(videos):
        features, weight = video.features(), _video_weight(video)
        seen = np.flatnonzero(~np.isnan(features[:, 0]))
        count = math.ceil(min(frames * weight / total, _VIDEO_FRAMES))
        strata = np.where(video.rare, video.phases.max() + 1, video.phases)
        chosen, weights = sample_frames(strata[seen], count)
        rows = seen[chosen]
        targets = video.targets(phase_count)[rows]
        parts.append((take(video, features, rows), targets, weight * weights, 0 * rows + index))
    return Sample(*map(np.concatenate, zip(*parts, strict=True)))


def ridge(x: np.ndarray, y: np.ndarray, groups: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The weights from all rows, and then from all but the rows of each group."""
    penalty = PENALTY * x.shape[1]
    if x.shape[1] <= len(x) // 4:
        gram, cross = x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y
        for rows in (np.arange(0), *groups):
            yield np.linalg.solve(gram - x[rows].T @ x[rows], cross - x[rows].T @ y[rows])
        return
    # With many features the dual form is smaller, and one inverse serves for every group.
    kernel = x @ x.T
    kernel[np.diag_indices_from(kernel)] += penalty
    factor, _ = scipy.linalg.cho_factor(kernel.T, lower=True, overwrite_a=True)
    inverse = np.tril(scipy.linalg.lapack.spotri(factor, lower=True, overwrite_c=True)[0])
    inverse += np.tril(inverse, -1).T
    dual = inverse @ y
    yield x.T @ dual
    for rows in groups:
        block = inverse[rows]
        yield x.T @ (dual - block.T @ np.linalg.solve(block[:, rows], dual[rows]))


def _fit_shard(sample: Sample, groups: Sequence[np.ndarray], summary: int) -> np.ndarray:
    """[1 + groups, width + 1, targets]: weights and bias, from all and without each group's rows.

    Targets are standardised, so that rare and common ones have scores of a like size.
    """
    known, width = sample.targets != UNKNOWN, sample.features.shape[1]
    found = np.zeros((1 + len(groups), width + 1, known.shape[1]), np.float32)
    # An instrument learns only from the frames in which it was labelled.
    patterns, pattern_of = np.unique(known, axis=1, return_inverse=True)
    for index, rows in enumerate(patterns.T):
        if not rows.any():
            continue
        columns, weights = pattern_of.ravel() == index, sample.weights[rows].astype(np.float32)
        x, y = sample.features[rows], sample.targets[rows][:, columns]
        shares = weights / weights.sum()
        mean, y = shares @ x, y - shares @ y
        x -= mean
        x *= np.sqrt(weights)[:, None]
        spread = np.sqrt(np.einsum("ij,ij->j", x, x) / weights.sum())
        spread = np.maximum(spread, 1e-3 * spread.mean() + 1e-12)
        if changes := width - summary:  # Motion weighs as much as looks, with fewer inputs.
            spread *= np.sqrt(2 / width * np.repeat([summary, changes], [summary, changes]))
        x /= spread
        y *= np.sqrt(weights[:, None] / np.maximum(shares @ y**2, 1e-3))
        left_out = [np.flatnonzero(group[rows]) for group in groups]
        for fit, solved in zip(found, ridge(x, y, left_out), strict=True):
            fit[:, columns] = np.vstack([solved / spread[:, None], -(mean / spread) @ solved])
    return found


def fit_readout(
    videos: Sequence[LabelledFeatures], phase_count: int, layout: Layout, lags: np.ndarray
) -> tuple[Readout, dict[str, Readout]]:
    """The readout, and for up to 50 whole operations the one that was fitted without it.

    An operation with no other to learn from gets the readout itself. None has attention yet.
    """

    def inputs(video: LabelledFeatures, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        ticks = np.arange(len(features)) if video.ticks is None else video.ticks
        steps = lag_ticks(lags, video.step_seconds) * (not video.scattered)
        return readout_inputs(layout, features, ticks, rows, steps)

    shards = shards_of(videos)
    operations = list(dict.fromkeys(video.operation for video in shards[0] if not video.scattered))
    alone = len({video.operation for video in videos}) == 1
    sums: np.ndarray = np.zeros(1)
    labelled: np.ndarray = np.zeros(1)
    for shard in shards:
        sample = sample_of(shard, phase_count, _SHARD_FRAMES, inputs)
        names = np.array([video.operation for video in shard])
        held_out = operations if shard is shards[0] and not alone else []
        groups = [(names == name)[sample.videos] for name in held_out]
        fits = _fit_shard(sample, groups, layout.summary)
        weight = sample.weights @ (sample.targets != UNKNOWN)
        sums, labelled = sums + weight * fits, labelled + weight
    averaged = (sums / np.maximum(labelled, 1e-9)).astype(np.float32)
    none = np.zeros((layout.token, 0))
    readout, *others = (Readout(fit[:-1].copy(), fit[-1].copy(), lags, none) for fit in averaged)
    return readout, dict(zip(operations, others or [readout], strict=True))
