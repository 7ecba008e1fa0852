"""Where the endoscope's picture is within the frame, and whether there is a picture at all."""

from collections.abc import Iterable

import numpy as np

from surgical_jax.media.images import Box, resize_short_side
from surgical_jax.media.sources import VideoSource

SAMPLED_FRAMES = 32
_WORKING_SIDE = 180
# Borders are dark grey and noisy more often than they are black.
_BRIGHTEST_BORDER = 40
_ABOVE_BORDER = 14
# Text and logos on a dead screen cover less of it than this.
_LEAST_PICTURE_SHARE = 0.04
_FLAT_TOLERANCE = 5


def _lit(frame: np.ndarray) -> np.ndarray:
    brightness = frame.max(axis=-1)
    border = np.percentile(brightness[::4, ::4], 3)
    return brightness > (border if border <= _BRIGHTEST_BORDER else 0) + _ABOVE_BORDER


def is_blank(frame: np.ndarray) -> bool:
    """Whether a frame is black or of one flat colour, but for a small overlay such as NO SIGNAL."""
    stride = max(min(frame.shape[:2]) // 48, 1)
    sample = frame[::stride, ::stride]
    lit = sample[_lit(sample)].astype(np.int16)
    if not len(lit):
        return True
    varied = np.abs(lit - np.median(lit, axis=0)).max(axis=-1) > _FLAT_TOLERANCE
    return bool(varied.sum() < _LEAST_PICTURE_SHARE * sample[..., 0].size)


def _main_span(profile: np.ndarray) -> tuple[int, int]:
    """The longest run that is well lit. A logo or a side panel makes a shorter one of its own."""
    edges = np.flatnonzero(np.diff(profile > 0.15 * profile.max(), prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    longest = np.argmax(stops - starts)
    return int(starts[longest]), int(stops[longest])


def crop_of_frames(frames: Iterable[np.ndarray]) -> Box | None:
    """The box around the picture in fractions of the frame, or None if there is no border."""
    small = (resize_short_side(frame, _WORKING_SIDE) for frame in frames)
    masks = [_lit(frame) for frame in small if not is_blank(frame)]
    masks = [mask for mask in masks if mask.shape == masks[0].shape]
    if not masks:
        return None
    # Dark anatomy comes and goes, so a pixel that is lit now and then belongs to the picture.
    picture = np.mean(masks, axis=0) >= 0.2
    if picture.mean() < _LEAST_PICTURE_SHARE:
        return None
    left, right = _main_span(picture.mean(axis=0))
    top, bottom = _main_span(picture[:, left:right].mean(axis=1))
    height, width = picture.shape
    if (right - left, bottom - top) == (width, height):
        return None
    x0, y0, x1, y1 = np.round([left / width, top / height, right / width, bottom / height], 4)
    return float(x0), float(y0), float(x1), float(y1)


def estimate_crop(source: VideoSource, folder_fps: float = 1.0) -> Box | None:
    """One box for a whole video, from frames spread over it. Blank ones and gaps have no say.

    If a case's parts differ in shape, the box holds the picture of each.
    """
    from surgical_jax.media.video import Recording, is_picture

    count = 1 if is_picture(source) else SAMPLED_FRAMES
    recording = Recording(source, folder_fps)
    times = (np.arange(count) + 0.5) * recording.info.duration_ms / count
    frames = [frame for frame in recording.frames(times, _WORKING_SIDE) if frame is not None]
    shapes = {frame.shape for frame in frames if not is_blank(frame)}
    if len(recording.paths) == 1 or len(shapes) < 2:
        return crop_of_frames(frames)
    boxes = [crop_of_frames(f for f in frames if f.shape == shape) for shape in shapes]
    left, top, right, bottom = zip(*(box or (0.0, 0.0, 1.0, 1.0) for box in boxes), strict=True)
    return (min(left), min(top), max(right), max(bottom)) if all(boxes) else None
