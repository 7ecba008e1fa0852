"""Whether a frame still needs the crop that a model's training frames had."""

import math
from collections.abc import Sequence

# Proportions that differ by less than this share are the same.
_SAME_SHAPE = 0.03


def is_whole(
    size: Sequence[int], crop: Sequence[float], cropped_sizes: Sequence[Sequence[int]]
) -> bool:
    """Whether a picture of this (width, height) is a whole video frame, and not yet cropped.

    People ask about both, so its proportions decide: it is whichever they are nearer to. Where the
    crop keeps the proportions, a picture that is no larger than the training pictures is cropped.
    """
    shape = math.log(size[0] / size[1])
    left, top, right, bottom = crop
    widening = math.log((bottom - top) / (right - left))
    shapes = [math.log(width / height) for width, height in cropped_sizes]
    from_cropped = min(abs(shape - cropped) for cropped in shapes)
    from_whole = min(abs(shape - cropped - widening) for cropped in shapes)
    if abs(from_whole - from_cropped) < _SAME_SHAPE:
        return min(size) > max(map(min, cropped_sizes))
    return from_whole < from_cropped
