"""From a frame's features to a score for each phase and instrument, and to its familiarity."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from surgical_jax.encoders.familiarity import Gaussian
from surgical_jax.storage.cache import release_pages

# Attention gives logits, which are about this many times the size of the ridge regression's scores.
ATTENTION_SCALE = 8
_FRAMES_AT_ONCE = 256


class Layout(NamedTuple):
    """A frame's features are `summary` numbers, and then any regions, of `token` numbers each.

    The summary ends with the `last_block` of the tower, which starts with its pooled token.
    """

    summary: int
    last_block: int
    token: int

    @property
    def changing(self) -> slice:
        """The features whose change over time is read as motion."""
        return slice(self.summary - self.last_block, self.summary)

    @property
    def pooled(self) -> slice:
        """It says what a picture is of, and little of the camera."""
        return slice(self.changing.start, self.changing.start + self.token)

    def regions(self, features: np.ndarray) -> np.ndarray:
        """[frames, regions, token]."""
        count = (features.shape[1] - self.summary) // self.token
        return features[:, self.summary :].reshape(len(features), count, self.token)


class Readout(NamedTuple):
    """Scores are `inputs @ weights + bias`: a column for each phase, then for each instrument.

    The inputs are the summary, and its change until each of `lags`, in seconds. `attention`
    [token, instruments] finds an instrument in the regions, if there are any.
    """

    weights: np.ndarray
    bias: np.ndarray
    lags: np.ndarray
    attention: np.ndarray


class Familiar(NamedTuple):
    """A frame is unfamiliar if its pooled token is further than `limit` from the `gaussian`."""

    gaussian: Gaussian
    limit: np.ndarray


def all_familiar(layout: Layout) -> Familiar:
    ones = np.ones(layout.token)
    return Familiar(Gaussian(ones, ones, np.ones(2), ones[None]), np.array(np.inf))


def lag_ticks(lags: np.ndarray, step_seconds: float) -> np.ndarray:
    """0 where frames are so far apart that their difference is no motion."""
    ticks = np.sign(lags) * np.maximum(np.rint(np.abs(lags) / step_seconds), 1)
    return np.where(step_seconds <= 2 * np.abs(lags), ticks, 0).astype(int)


def readout_inputs(
    layout: Layout, features: np.ndarray, ticks: np.ndarray, rows: np.ndarray, lags: np.ndarray
) -> np.ndarray:
    """For some `rows`. `lags` count ticks. Towards a missing or blank frame, nothing changes."""
    parts = [features[rows, : layout.summary].astype(np.float32)]
    for lag in lags:
        others = np.searchsorted(ticks, ticks[rows] + lag).clip(max=len(ticks) - 1)
        change = features[others, layout.changing] - parts[0][:, layout.changing]
        parts.append(np.nan_to_num(change) * (ticks[others] == ticks[rows] + lag)[:, None])
    return np.hstack(parts)


def _batches(features: np.ndarray) -> Iterator[np.ndarray]:
    """Features are mapped from a file, and need never be in memory all at once."""
    for rows in np.array_split(np.arange(len(features)), len(features) // _FRAMES_AT_ONCE + 1):
        yield rows
        release_pages(features)


def frame_scores(
    readout: Readout,
    layout: Layout,
    features: np.ndarray,
    step_seconds: float,
    ticks: np.ndarray | None = None,
) -> np.ndarray:
    """For a frame at each of `ticks`, or of every step. A blank frame's row is NaN in both."""
    ticks = np.arange(len(features)) if ticks is None else ticks
    lags, weights, found = lag_ticks(readout.lags, step_seconds), readout.weights.astype(float), []
    for rows in _batches(features):
        scores = readout_inputs(layout, features, ticks, rows, lags) @ weights + readout.bias
        if count := readout.attention.shape[1]:
            logits = layout.regions(features[rows]).astype(float) @ readout.attention
            scores[:, -count:] += logsumexp(logits, axis=1) / ATTENTION_SCALE
        found.append(scores)
    return np.concatenate(found)


def are_unfamiliar(familiar: Familiar, layout: Layout, features: np.ndarray) -> np.ndarray:
    """A flag for each frame. A blank one is not."""
    tokens = (features[rows, layout.pooled] for rows in _batches(features))
    return (
        np.concatenate([familiar.gaussian.distances(x.astype(float)) for x in tokens])
        > familiar.limit
    )
