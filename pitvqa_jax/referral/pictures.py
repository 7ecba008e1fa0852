"""Whether a picture looks like the training frames to the model's own image encoder.

A frame's patch features are summarised in one vector, and the training frames' vectors by one
Gaussian: probabilistic PCA (Tipping and Bishop, 1999). Only the Gaussian is kept, so a bundle holds
nothing of any single frame.
"""

import base64
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.crop import is_blank

FEWEST_FRAMES = 20
_AXES = 32
_FOLDS = 8
_LARGEST_FOLD = 0.8
# Recordings hold some black or outside frames, which must not become familiar.
_KEPT_SHARE = 0.9
# Of a standardised feature's variance. Below it, rounding in bfloat16 would count as novelty.
_LEAST_VARIANCE = 0.01
Summaries = np.ndarray  # [frames, features]. Exports ship this code, and have no jaxtyping.


def summarise(features: Any, patches: int) -> Any:
    """Each feature's mean and spread over a frame's patches, which are its last tokens.

    It takes NumPy or JAX arrays of [frames, tokens, width].
    """
    xp = features.__array_namespace__()
    features = features[:, -patches:].astype(xp.float32)
    return xp.concat([features.mean(1), features.std(1)], axis=-1)


class _Gaussian(NamedTuple):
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


def _fit_gaussian(summaries: Summaries) -> _Gaussian:
    def standardised(rows: Summaries) -> tuple[np.ndarray, np.ndarray, Summaries]:
        mean, scale = rows.mean(0), np.maximum(rows.std(0), 1e-6)
        return mean, scale, (rows - mean) / scale

    far = np.linalg.norm(standardised(summaries)[2], axis=1)
    mean, scale, standard = standardised(summaries[far <= np.quantile(far, _KEPT_SHARE)])
    frames, features = standard.shape
    _, singular, axes = np.linalg.svd(standard, full_matrices=False)
    count, variances = min(_AXES, frames // 4, features // 2), singular**2 / frames
    variances = np.r_[variances[:count], variances[count:].sum() / (features - count)]
    return _Gaussian(mean, scale, np.maximum(variances, _LEAST_VARIANCE), axes[:count])


_STORED_AS = _Gaussian(*map(np.dtype, ("<f4", "<f4", "<f4", "<f2")))  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class PictureCheck:
    """A picture is unfamiliar if its distance is above `limit`. With None there is no check.

    The Gaussian's arrays are kept as base64 text, so that they travel with config.json.
    """

    limit: float | None = None
    frames: int = 0
    mean: str = ""
    scale: str = ""
    variances: str = ""
    axes: str = ""

    @functools.cached_property
    def _gaussian(self) -> _Gaussian:
        mean, scale, variances, axes = (
            np.frombuffer(base64.b64decode(getattr(self, name)), stored).astype(np.float32)
            for name, stored in _STORED_AS._asdict().items()
        )
        return _Gaussian(mean, scale, variances, axes.reshape(len(variances) - 1, len(mean)))

    def distances(self, summaries: Summaries) -> np.ndarray:
        try:
            return self._gaussian.distances(summaries)
        except ValueError as error:
            raise UserError(
                "The model's check for unfamiliar pictures is damaged. Fit it again with "
                "`pitvqa calibrate`."
            ) from error

    def are_unfamiliar(self, summaries: Summaries) -> np.ndarray:
        if self.limit is None:
            return np.zeros(len(summaries), bool)
        return ~(self.distances(summaries) <= self.limit)  # So that NaN is unfamiliar.

    def refuses_as_blank(self, pixels: np.ndarray) -> bool:
        """A small image encoder may see nothing odd in a black frame, so it is not relied on."""
        return self.limit is not None and is_blank(pixels)

    def admitting(self, validation: Summaries) -> "PictureCheck":
        """With the limit raised, if need be, so that frames like these are familiar too."""
        if self.limit is None or not len(validation):
            return self
        return dataclasses.replace(self, limit=max(self.limit, _fence(self.distances(validation))))


def _fence(distances: np.ndarray) -> float:
    """Tukey's far-out fence. Unlike a high quantile, it is not moved by a few black frames."""
    lower, upper = np.quantile(distances, [0.25, 0.75])
    return float(upper + 3 * (upper - lower))


def _folds(operations: Sequence[str]) -> Iterator[np.ndarray]:
    """Masks of whole operations. If one operation is nearly all, of consecutive frames."""
    folds = np.unique(operations, return_inverse=True)[1] % _FOLDS
    if np.bincount(folds).max() > _LARGEST_FOLD * len(folds):
        folds = np.arange(len(folds)) * _FOLDS // len(folds)
    return (folds == fold for fold in np.unique(folds))


def fit_picture_check(summaries: Summaries, operations: Sequence[str]) -> PictureCheck:
    """From training frames, each with its operation. Under FEWEST_FRAMES give no check.

    The limit comes from each operation's distances to a Gaussian of the other operations, since
    the frames that a model is asked about are of operations that it has not seen.
    """
    if len(summaries) < FEWEST_FRAMES or not np.isfinite(summaries).all():
        return PictureCheck()
    summaries = summaries.astype(np.float64)
    unseen = [
        _fit_gaussian(summaries[~out]).distances(summaries[out]) for out in _folds(operations)
    ]
    arrays = (
        base64.b64encode(array.astype(stored).tobytes()).decode()
        for array, stored in zip(_fit_gaussian(summaries), _STORED_AS, strict=True)
    )
    return PictureCheck(_fence(np.concatenate(unseen)), len(summaries), *arrays)
