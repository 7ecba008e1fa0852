"""Training augmentation. One draw serves all frames of a clip, so motion survives it."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from surgical_jax.labels import label_as_text
from surgical_jax.media.images import resample

_MOST_STRETCH = 4 / 3
# What a mirror makes false, in English and the commonest other languages of captions.
_SIDES = re.compile(
    r"\b(left|right)(wards?|most|hand\w*)?\b|clockwise|o['’ ]clock"
    r"|\b(link(s|e[mnrs]?)|recht(s|e[mnrs]?)|gauches?|droite?s?|(izquierd|derech|esquerd)[ao]s?"
    r"|direit[ao]s?|(sinistr|destr)[aeio])\b|\b((с|на|в)?(лев|прав)(а|о|ы|ая|ую|ой|ый|ом|ого))\b"
    r"|[左右]|왼|오른|좌측|우측",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    min_crop_area: float = 1.0
    flip: bool = False
    colour_jitter: float = (
        0.0  # The most that brightness and contrast change; half that by channel.
    )


def names_a_side(text: str) -> bool:
    return _SIDES.search(label_as_text(text)) is not None


def _crop_fractions(rng: np.random.Generator, min_area: float) -> np.ndarray:
    area = rng.uniform(min_area, 1)
    # Limited so that the box fits the frame with its area intact.
    stretch = min(_MOST_STRETCH, 1 / area) ** rng.uniform(-1, 1)
    sides = np.minimum(np.sqrt([area * stretch, area / stretch]), 1)
    corner = rng.uniform(0, 1 - sides)
    return np.concatenate([corner, np.minimum(corner + sides, 1)])


def augment(
    frames: Sequence[Image.Image], size: int, settings: Augmentation, rng: np.random.Generator
) -> np.ndarray:
    """Returns uint8 [frames, size, size, 3]. Pillow's images spare copies of the whole frames."""
    box = _crop_fractions(rng, settings.min_crop_area)
    crops = [resample(f, size, size, tuple(box * np.tile(f.size, 2))) for f in frames]
    if settings.flip and rng.random() < 0.5:
        crops = [ImageOps.mirror(crop) for crop in crops]
    clip = np.stack([np.asarray(crop) for crop in crops])
    if settings.colour_jitter:
        brightness, contrast, *tint = rng.uniform(-1, 1, 5) * settings.colour_jitter
        gain = (1 + brightness) * (1 + np.array(tint) / 2)
        levels = np.arange(256)[:, None]
        table = ((levels + contrast * (levels - clip.mean())) * gain).clip(0, 255).astype(np.uint8)
        clip = np.stack([table[:, channel][clip[..., channel]] for channel in range(3)], axis=-1)
    return clip
