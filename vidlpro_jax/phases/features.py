"""How a frame is prepared for a phase model: from its own pixels alone, never from later video.

The ONNX export ships these functions.
"""

import numpy as np

from surgical_jax.media.crop import crop_of_frames
from surgical_jax.media.images import cut_out, decode_jpeg, encode_jpeg, resize_short_side

# A narrower lit patch is a dark scene, and not the endoscope's whole picture.
_LEAST_SIDE = 0.4


def without_border(frame: np.ndarray) -> np.ndarray:
    """Cuts off the black around the endoscope's picture, which differs between cameras."""
    box = crop_of_frames([frame])
    wide_enough = box and min(box[2] - box[0], box[3] - box[1]) >= _LEAST_SIDE
    return cut_out(frame, box if wide_enough else None)


def as_stored(frame: np.ndarray, short_side: int | None, crop: bool) -> np.ndarray:
    """A new frame as the training records would hold it, JPEG's losses included."""
    picture = without_border(frame) if crop else frame
    return decode_jpeg(encode_jpeg(resize_short_side(picture, short_side)))
