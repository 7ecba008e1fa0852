"""The image-free baselines: what elapsed time alone says of the phase and the instruments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures

_BINS, _BLUR_BINS = 100, 2.0


class ElapsedTimeBaseline(NamedTuple):
    """How common each phase, and then each instrument, is in each bin of time.

    `by_share` cuts every operation into equal parts, which needs its end. `by_time` cuts the
    longest one's `seconds`, and so could run live.
    """

    by_share: np.ndarray
    by_time: np.ndarray
    seconds: np.ndarray


def _bins(video: LabelledFeatures, seconds: float | None) -> np.ndarray:
    times = video.seconds
    shares = times / (seconds or times[-1] + video.step_seconds)
    return np.minimum(shares * _BINS, _BINS - 1).astype(int)


def _table(videos: Sequence[LabelledFeatures], count: int, seconds: float | None) -> np.ndarray:
    sums, totals = np.zeros((2, _BINS, count + videos[0].instruments.shape[1]))
    for video in videos:
        labels, bins = video.targets(count), _bins(video, seconds)
        edges = np.flatnonzero(np.diff(bins, prepend=-1))
        frames = np.diff(edges, append=len(bins))[:, None]  # Each video has one vote in a bin.
        sums[bins[edges]] += np.add.reduceat(labels == 1, edges, dtype=int) / frames
        totals[bins[edges]] += np.add.reduceat(labels != UNKNOWN, edges, dtype=int) / frames
    sums, totals = scipy.ndimage.gaussian_filter1d([sums, totals], _BLUR_BINS, axis=1)
    return sums / np.maximum(totals, 1e-9)


def fit_elapsed_time(videos: Sequence[LabelledFeatures], count: int) -> ElapsedTimeBaseline:
    videos = [video for video in videos if not video.scattered]
    longest = max(video.seconds[-1] + video.step_seconds for video in videos)
    return ElapsedTimeBaseline(
        _table(videos, count, None), _table(videos, count, longest), np.array(longest)
    )


def elapsed_time_shares(
    baseline: ElapsedTimeBaseline, video: LabelledFeatures, causal: bool
) -> np.ndarray:
    """[frames, phases + instruments]."""
    if causal:
        return baseline.by_time[_bins(video, float(baseline.seconds))]
    return baseline.by_share[_bins(video, None)]
