"""Starts the two projections from the backbones' features, by canonical correlation analysis.

Surgical frames look much alike to a general backbone, so a random projection needs thousands of
steps to find what differs. This finds it in one pass.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from surgical_jax.nn.noise import example_seeds
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.trees import Params
from vidlpro_jax.modeling.model import VidLPRO

_RIDGE = 0.3  # On features of unit variance.
_LEAST_WEIGHT = 0.01  # A direction that is zero on both sides would get no gradient.


def _covariance(parts: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    count, sums, products = 0, np.zeros(()), np.zeros(())
    for part in parts:
        rows = part.astype(np.float64)
        count, sums, products = count + len(rows), sums + rows.sum(0), products + rows.T @ rows
    mean = sums / count
    return mean, products / count - np.outer(mean, mean)


def _whitening(covariance: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-6))
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    return vectors / np.sqrt(values + _RIDGE) / deviations[:, None]


def canonical_maps(parts: Iterable[np.ndarray], split: int, size: int) -> list[Params]:
    """Two linear layers, for the columns before and after `split`, whose outputs agree best.

    Each output is weighted by its squared correlation.
    """
    mean, covariance = _covariance(parts)
    sides = slice(split), slice(split, None)
    first, second = (_whitening(covariance[side, side]) for side in sides)
    left, correlations, right = np.linalg.svd(first.T @ covariance[sides] @ second, False)
    weights = np.maximum(correlations[:size] ** 2, _LEAST_WEIGHT)
    # As large as a random projection's outputs, so that the same learning rate suits.
    weights *= np.sqrt(size) / np.linalg.norm(weights)
    kernels = (first @ left)[:, :size] * weights, (second @ right.T)[:, :size] * weights
    return [
        {"kernel": kernel, "bias": -mean[side] @ kernel}
        for side, kernel in zip(sides, kernels, strict=True)
    ]


def fit_projections(
    model: VidLPRO,
    params: Params,
    placement: Placement,
    read: Callable[[np.ndarray], Batch],
    count: int,
    batch_size: int,
) -> Params:
    """The projections' flat parameters, from `count` examples that `read` gives by number."""

    def features(params: Params, batch: Batch) -> Any:
        # Dropout is on, as in training. Else the fit would rely on directions that it drowns.
        seeds = example_seeds(jax.random.key(0), batch["position"])
        inputs = batch["clips"], batch["tokens"], batch["lengths"], seeds
        return model.apply({"params": params}, *inputs, method="summaries")

    def numbered(positions: np.ndarray) -> Batch:
        return read(positions) | {"position": positions.astype(np.int32)}

    config, encode = model.config, functools.partial(placement.jit(features), params)
    parts = placement.map_examples(encode, numbered, count, batch_size)
    shown = tqdm(parts, "Fitting the projections", -(-count // batch_size), unit="batch")
    maps = canonical_maps(shown, config.vision.width, config.embedding_size)
    return {
        f"heads/{side}_projection/{name}": value
        for side, layer in zip(("video", "text"), maps, strict=True)
        for name, value in layer.items()
    }
