"""What the model is shown of a frame."""

import numpy as np

from surgical_jax.media.crop import is_blank
from surgical_jax.media.images import resize_square

# A border is dark grey and noisy more often than it is black.
_BRIGHTEST_BORDER = 24
# A smaller lit patch is part of a dark scene, and would lose its context if it were enlarged.
_LEAST_SIDE = 0.4
_MARK_CONTRAST = 32
# A recorder that has lost its signal may still draw its clock or a message this near the edge.
_OVERLAY_BAND = 0.1


def _lit_span(lit: np.ndarray) -> slice:
    [places] = np.nonzero(lit)
    if not len(places) or places[-1] + 1 - places[0] < _LEAST_SIDE * len(lit):
        return slice(None)
    return slice(places[0], places[-1] + 1)


def as_judged(frame: np.ndarray, size: int) -> np.ndarray:
    """The frame without its black bars, squashed to a square.

    `media.crop` would also cut off a panel beside the endoscope's picture, which may show a face.
    """
    lit = frame.max(axis=-1) > _BRIGHTEST_BORDER
    return resize_square(frame[_lit_span(lit.any(axis=1)), _lit_span(lit.any(axis=0))], size)


def shows_nothing(frame: np.ndarray) -> bool:
    """Whether a frame is black or of one colour.

    `is_blank` alone also passes a slide that holds a line of text, which may be a patient's name.
    """
    if not is_blank(frame):
        return False
    background = np.median(frame[::4, ::4], axis=(0, 1))
    if background.max() <= _BRIGHTEST_BORDER:
        top, left = (round(_OVERLAY_BAND * side) for side in frame.shape[:2])
        frame = frame[top : frame.shape[0] - top, left : frame.shape[1] - left]
    return bool(np.abs(frame - background).max() <= _MARK_CONTRAST)
