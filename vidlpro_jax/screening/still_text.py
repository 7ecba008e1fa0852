"""Where text may be burnt into the picture: thin strokes that stay while the scene moves."""

import collections
from collections.abc import Iterable

import numpy as np
from PIL import Image
from scipy import ndimage

from surgical_jax.media.images import Box

SHORT_SIDE = 360
# In pixels at that size. The edge of the endoscope's picture is no stroke: it has only one side.
_WIDEST_STROKE, _WORD_REACH, _LEAST_PIXELS = 7, (9, 25), 30
_STROKE_CONTRAST, _BLACK, _EDGE = 40, 24, 5
_LEAST_SHARE, _LEAST_FRAMES, _MOST_REGIONS = 0.6, 3, 12


def _strokes(frame: np.ndarray) -> np.ndarray:
    """Pixels of light strokes, and of dark ones."""
    grey = np.asarray(Image.fromarray(frame).convert("L"))
    # Video stores colour coarsely, which draws a fringe along a black border.
    near_black = ndimage.minimum_filter(frame.max(axis=-1), 2 * _WIDEST_STROKE) < _BLACK
    channels, size = np.dstack([grey, frame]), (_WIDEST_STROKE, _WIDEST_STROKE, 1)
    found = np.stack([ndimage.white_tophat(channels, size), ndimage.black_tophat(channels, size)])
    return np.where(near_black, found[..., 0], found.max(axis=-1)) > _STROKE_CONTRAST


def _regions(still: np.ndarray) -> list[tuple[int, Box]]:
    """Each group of strokes with its number of pixels. Its box is rounded outwards."""
    # Recorders leave a thin line along the frame's edge.
    still = np.pad(still[_EDGE:-_EDGE, _EDGE:-_EDGE], _EDGE)
    groups, _ = ndimage.label(ndimage.maximum_filter(still, _WORD_REACH))
    (height, width), regions = still.shape, []
    for rows, columns in ndimage.find_objects(groups):
        left, top = np.floor([100 * columns.start / width, 100 * rows.start / height]).tolist()
        right, bottom = np.ceil([100 * columns.stop / width, 100 * rows.stop / height]).tolist()
        box = left / 100, top / 100, right / 100, bottom / 100
        regions.append((int(still[rows, columns].sum()), box))
    return regions


def find_still_text(frames: Iterable[np.ndarray]) -> list[tuple[Box, np.ndarray]]:
    """The largest regions, each with a frame that shows it, from frames spread over a recording."""
    by_shape = collections.defaultdict(list)
    for frame in frames:
        by_shape[frame.shape].append(frame)
    found = []
    for alike in (each for each in by_shape.values() if len(each) >= _LEAST_FRAMES):
        still = np.max(np.mean(list(map(_strokes, alike)), axis=0), axis=0) >= _LEAST_SHARE
        found += [(*region, alike[len(alike) // 2]) for region in _regions(still)]
    found.sort(key=lambda each: -each[0])
    return [(box, frame) for pixels, box, frame in found[:_MOST_REGIONS] if pixels >= _LEAST_PIXELS]
