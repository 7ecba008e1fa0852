"""Training augmentation. One draw serves all frames of a clip, so motion survives it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from surgical_jax.media.images import resize_square

_MOST_STRETCH = 4 / 3


@dataclasses.dataclass(frozen=True)
class Augmentation:
    min_crop_area: float = 1.0
    flip: bool = False
    colour_jitter: float = (
        0.0  # The most that brightness and contrast change; half that by channel.
    )


def _crop_fractions(rng: np.random.Generator, min_area: float) -> np.ndarray:
    area = rng.uniform(min_area, 1)
    # Limited so that the box fits the frame with its area intact.
    stretch = min(_MOST_STRETCH, 1 / area) ** rng.uniform(-1, 1)
    sides = np.minimum(np.sqrt([area * stretch, area / stretch]), 1)
    corner = rng.uniform(0, 1 - sides)
    return np.concatenate([corner, np.minimum(corner + sides, 1)])


def augment(
    frames: Sequence[np.ndarray], size: int, settings: Augmentation, rng: np.random.Generator
) -> np.ndarray:
    """Returns uint8 [frames, size, size, 3]."""
    box = _crop_fractions(rng, settings.min_crop_area)
    clip = np.stack(
        [resize_square(f, size, tuple(box * np.tile(f.shape[1::-1], 2))) for f in frames]
    )
    if settings.flip and rng.random() < 0.5:
        clip = clip[:, :, ::-1]
    if settings.colour_jitter:
        brightness, contrast, *tint = rng.uniform(-1, 1, 5) * settings.colour_jitter
        gain = (1 + brightness) * (1 + np.array(tint) / 2)
        levels = np.arange(256)[:, None]
        table = ((levels + contrast * (levels - clip.mean())) * gain).clip(0, 255).astype(np.uint8)
        clip = np.stack([table[:, channel][clip[..., channel]] for channel in range(3)], axis=-1)
    return clip
