"""Whether a frame is like those that a model learnt from, by a vector that summarises it.

The training frames' vectors are described by one Gaussian: probabilistic PCA (Tipping and Bishop,
1999). Only the Gaussian is kept, so a bundle holds nothing of any single frame.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

FEWEST_FRAMES = 20
_AXES = 32
_FOLDS = 8
_LARGEST_FOLD = 0.8
# Of a standardised feature's variance. Below it, rounding in bfloat16 would count as novelty.
_LEAST_VARIANCE = 0.01
Summaries = np.ndarray  # [frames, features]. Exports ship this code, and have no jaxtyping.


class Gaussian(NamedTuple):
    """`variances` are those along each of the axes, and last in every other direction."""

    mean: np.ndarray
    scale: np.ndarray
    variances: np.ndarray
    axes: np.ndarray

    def distances(self, summaries: Summaries) -> np.ndarray:
        """Mahalanobis distances, scaled so that a typical training frame's is about 1."""
        standard = (summaries - self.mean) / self.scale
        along = standard @ self.axes.T
        across = np.square(standard - along @ self.axes).sum(1) / self.variances[-1]
        return np.sqrt(((np.square(along) / self.variances[:-1]).sum(1) + across) / len(self.mean))


def _fit_gaussian(summaries: Summaries, kept_share: float) -> Gaussian:
    def standardised(rows: Summaries) -> tuple[np.ndarray, np.ndarray, Summaries]:
        mean, scale = rows.mean(0), np.maximum(rows.std(0), 1e-6)
        return mean, scale, (rows - mean) / scale

    far = np.linalg.norm(standardised(summaries)[2], axis=1)
    mean, scale, standard = standardised(summaries[far <= np.quantile(far, kept_share)])
    frames, features = standard.shape
    _, singular, axes = np.linalg.svd(standard, full_matrices=False)
    count, variances = min(_AXES, frames // 4, features // 2), singular**2 / frames
    variances = np.r_[variances[:count], variances[count:].sum() / (features - count)]
    return Gaussian(mean, scale, np.maximum(variances, _LEAST_VARIANCE), axes[:count])


def fence(distances: np.ndarray) -> float:
    """Tukey's far-out fence. Unlike a high quantile, it is not moved by a few black frames."""
    lower, upper = np.quantile(distances, [0.25, 0.75])
    return float(upper + 3 * (upper - lower))


def _folds(operations: Sequence[str]) -> Iterator[np.ndarray]:
    """Masks of whole operations. If one operation is nearly all, of consecutive frames."""
    folds = np.unique(operations, return_inverse=True)[1] % _FOLDS
    if np.bincount(folds).max() > _LARGEST_FOLD * len(folds):
        folds = np.arange(len(folds)) * _FOLDS // len(folds)
    return (folds == fold for fold in np.unique(folds))


def fit_familiar(
    summaries: Summaries, operations: Sequence[str], kept_share: float = 1
) -> tuple[Gaussian, float] | None:
    """The Gaussian of the most ordinary `kept_share`, and the distance up to which it is familiar.

    That limit comes from each operation's distances to a Gaussian of the other operations, since
    the frames that a model is asked about are of operations that it has not seen.
    """
    if len(summaries) < FEWEST_FRAMES or not np.isfinite(summaries).all():
        return None
    rows = summaries.astype(np.float64)
    unseen = [_fit_gaussian(rows[~x], kept_share).distances(rows[x]) for x in _folds(operations)]
    return _fit_gaussian(rows, kept_share), fence(np.concatenate(unseen))
