"""A decoded frame as the RGB picture that a player shows."""

import math
from typing import Any

import av
import numpy as np
from PIL import Image

from surgical_jax.media.images import resize

_UNSPECIFIED_COLOURS = 2
# A display matrix (a, b, c, d) sends the pixel (x, y) to (a x + c y, b x + d y).
Matrix = tuple[int, int, int, int]


def is_untagged_hd(frame: Any) -> bool:
    """Players take such a picture for BT.709, whereas FFmpeg's converter assumes BT.601."""
    if frame.colorspace != _UNSPECIFIED_COLOURS:
        return False
    short, long = sorted((frame.width, frame.height))
    has_chroma = len(frame.format.components) >= 3 and not frame.format.is_rgb
    return (long >= 1280 or short > 576) and has_chroma


def display_matrix(frame: Any) -> Matrix | None:
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    return (a, b, c, d) if a * d != b * c else None


def orientation(matrix: Matrix) -> tuple[bool, float]:
    """Whether to swap top and bottom, and by how many degrees then to turn anticlockwise."""
    a, b, c, d = matrix
    return a * d < b * c, math.degrees(math.atan2(-b / math.hypot(b, d), a / math.hypot(a, c)))


def _orient(image: np.ndarray, matrix: Matrix) -> np.ndarray:
    mirrored, degrees = orientation(matrix)
    image = image[::-1] if mirrored else image
    if abs(degrees - 90 * round(degrees / 90)) > 1:
        return np.asarray(Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR))
    return np.rot90(image, round(degrees / 90))


class Converter:
    """Converts the frames of one stream. Setting up FFmpeg's scaler costs more than using it."""

    def __init__(self, side: int | None = None) -> None:
        self._shape: Any = {"width": side, "height": side, "interpolation": "AREA"} if side else {}
        self._scaler = av.video.reformatter.VideoReformatter()
        self._matrices: dict[int, Matrix | None] = {}

    def picture(self, frame: Any, pixel_aspect: float) -> np.ndarray:
        colours = av.video.reformatter.Colorspace.ITU709 if is_untagged_hd(frame) else None
        rgb = self._scaler.reformat(frame, format="rgb24", src_colorspace=colours, **self._shape)
        image = rgb.to_ndarray()
        if 0.2 < pixel_aspect < 5 and not self._shape:
            image = resize(image, round(frame.width * pixel_aspect), frame.height)
        # Reading side data keeps a frame in memory until the garbage collector comes by.
        if frame.rotation not in self._matrices:
            self._matrices[frame.rotation] = display_matrix(frame)
        matrix = self._matrices[frame.rotation]
        return np.ascontiguousarray(_orient(image, matrix) if matrix else image)
