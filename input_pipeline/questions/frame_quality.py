"""Tells frames that are too blurred or too covered to ask about."""

import einops
import numpy as np
from PIL import Image

MIN_SHARPNESS = 0.22

_SIDE = 168
_TILES = 7
_FINE, _COARSE = 2, 8
# In grey levels. It keeps sensor and JPEG noise on a smooth picture from passing for detail.
_NOISE = 5.0
_FLAT, _DARK = 2.0, 12.0
_MOST_BLANK = 0.7


def frame_fault(frame: np.ndarray, min_sharpness: float = MIN_SHARPNESS) -> str:
    """ "occluded", "blurred", or "" for a usable frame."""
    grey = _middle(frame)
    tiles = einops.rearrange(grey, "(a h) (b w) -> (a b) (h w)", a=_TILES, b=_TILES)
    if np.mean((tiles.std(1) < _FLAT) | (tiles.mean(1) < _DARK)) > _MOST_BLANK:
        return "occluded"
    return "blurred" if _sharpness(grey) < min_sharpness else ""


def _middle(frame: np.ndarray) -> np.ndarray:
    """A square inside the endoscope's circle, whose own sharp edge says nothing of focus."""
    height, width = frame.shape[:2]
    reach = min(height, width) / 3
    box = (width / 2 - reach, height / 2 - reach, width / 2 + reach, height / 2 + reach)
    grey = Image.fromarray(frame).convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS, box)
    return np.asarray(grey, np.float32)


def _sharpness(grey: np.ndarray) -> float:
    """Fine detail over coarse detail, which exposure hardly moves, along the worse axis."""

    def detail(lines: np.ndarray, step: int) -> float:
        curvature = lines[2 * step :] - 2 * lines[step:-step] + lines[: -2 * step]
        return float(np.sqrt(np.mean(curvature**2)))

    return min(detail(lines, _FINE) / (detail(lines, _COARSE) + _NOISE) for lines in (grey, grey.T))
