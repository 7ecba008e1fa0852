"""Learnt attention over a frame's regions, for instruments.

An instrument fills a small part of the picture, and the labels do not say which. So each has a
linear score for a region, and the frame's logit is the soft maximum of those scores.
"""

import collections
from collections.abc import Sequence

import numpy as np
import scipy.optimize
from scipy.special import expit, log_expit, logsumexp

from vidlpro_jax.phases.fitting.readout import sample_of, shards_of
from vidlpro_jax.phases.frame_scores import Layout
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures

_FRAMES, _FOLDS, _ITERATIONS = 3000, 4, 30
_SHARPNESS = 2  # Of the soft maximum.
_PENALTY = 0.03  # Where an operation weighs 1.


def _fit(regions: np.ndarray, present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`regions` is [frames, regions, token], and the others are [frames, instruments]."""
    share = ((weights * present).sum(0) / np.maximum(weights.sum(0), 1e-9)).clip(0.01, 0.99)
    # A rare instrument's frames count for more, as the root of their rarity.
    weights = weights / np.sqrt(np.where(present, share, 1 - share))
    weights /= np.sqrt(share) + np.sqrt(1 - share)
    flat = regions.reshape(-1, regions.shape[-1])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, bias = np.split(values.reshape(-1, present.shape[1]), [-1])
        scores = (flat @ (_SHARPNESS * matrix).astype(np.float32)).reshape(*regions.shape[:2], -1)
        pooled = logsumexp(scores, axis=1)
        logits = (pooled - np.log(regions.shape[1])) / _SHARPNESS + bias
        error = weights * (expit(logits) - present)
        attended = np.exp(scores - pooled[:, None]) * error[:, None].astype(np.float32)
        slope = flat.T @ attended.reshape(len(flat), -1) + 2 * _PENALTY * matrix
        value = -np.vdot(weights, log_expit(np.where(present, logits, -logits)))
        return value + _PENALTY * np.vdot(matrix, matrix), np.append(slope, error.sum(axis=0))

    start, options = np.zeros((flat.shape[1] + 1) * present.shape[1]), {"maxiter": _ITERATIONS}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return _SHARPNESS * found.x.reshape(-1, present.shape[1])[:-1]


def fit_attention(
    videos: Sequence[LabelledFeatures], layout: Layout
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A `Readout`'s attention, and for each operation one that was fitted without it."""
    labelled = [video for video in videos if (video.instruments != UNKNOWN).any()]
    attention = np.zeros((layout.token, 0))
    if not labelled or videos[0].features().shape[1] == layout.summary:
        return attention, collections.defaultdict(lambda: attention)
    shard = shards_of(labelled)[0]
    regions, targets, weights, index = sample_of(
        shard, 0, _FRAMES, lambda _, features, rows: layout.regions(features[rows])
    )
    regions = regions.astype(np.float32)
    regions -= regions.mean(axis=(0, 1))
    spread = np.maximum(regions.std(axis=(0, 1)), 1e-6)
    # The tissue's few strong directions are damped, so that they do not swamp the instruments'.
    flat = regions.reshape(-1, layout.token)
    variances, axes = np.linalg.eigh(flat.T @ flat / len(flat) / np.outer(spread, spread))
    whitening = axes / np.sqrt(variances + 1) / spread[:, None]
    regions = (flat @ whitening).reshape(regions.shape)

    def fitted(rows: np.ndarray) -> np.ndarray:
        known = weights[rows, None] * (targets[rows] != UNKNOWN)
        return whitening @ _fit(regions[rows], targets[rows] == 1, known)

    names, numbers = np.unique([video.operation for video in shard], return_inverse=True)
    folds, attention = numbers[index] % _FOLDS, fitted(index >= 0)
    without = collections.defaultdict[str, np.ndarray](lambda: attention)
    for fold in np.unique(folds) if len(names) > 1 else ():
        without |= dict.fromkeys(names[fold::_FOLDS].tolist(), fitted(folds != fold))
    return attention, without
