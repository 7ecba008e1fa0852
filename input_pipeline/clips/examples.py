"""Clip records as the frames and text of examples, augmented for training."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from input_pipeline.clips.records import Clip, ClipRecords
from input_pipeline.loader import epoch_order, example_rng
from surgical_jax.media.images import decode_jpeg, open_jpeg, resample, resize_square
from surgical_jax.media.sampling import sample_frames
from surgical_jax.tables.labels import label_as_text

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
    # The most that brightness and contrast change; half that by channel.
    colour_jitter: float = 0.0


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


def middle_frames(clip: Clip, frames: int, size: int) -> np.ndarray:
    """What evaluation sees: uint8 [frames, size, size, 3]."""
    chosen = sample_frames(len(clip.frames), frames)
    return np.stack([resize_square(decode_jpeg(clip.frames[index]), size) for index in chosen])


class BalancedOrder:
    """Takes the labels in turn, and each label's clips in their own shuffled epochs."""

    def __init__(self, labels: list[str], seed: int) -> None:
        _, classes = np.unique(labels, return_inverse=True)
        self._members = [np.flatnonzero(classes == index) for index in range(classes.max() + 1)]
        self._orders = [epoch_order(len(members), seed) for members in self._members]

    def __getitem__(self, position: int) -> int:
        turn, label = divmod(position, len(self._members))
        return int(self._members[label][self._orders[label][turn]])


@dataclasses.dataclass
class TrainingClips:
    """The endless stream of training examples, by position. Only the frames used are decoded."""

    records: ClipRecords
    frames: int
    size: int
    augmentation: Augmentation
    seed: int
    label_as_caption: float = 0.0
    balance_labels: bool = False

    def __post_init__(self) -> None:
        labels = self.records.labels() if self.balance_labels else []
        self._order = (
            BalancedOrder(labels, self.seed)
            if any(labels)
            else epoch_order(len(self.records), self.seed)
        )

    def __getitem__(self, position: int) -> tuple[np.ndarray, str]:
        clip, rng = self.records[self._order[position]], example_rng(self.seed, position)
        chosen = sample_frames(len(clip.frames), self.frames, rng)
        pictures = [open_jpeg(clip.frames[index]) for index in chosen]
        pixels = augment(pictures, self.size, self.augmentation, rng)
        by_label = clip.label and rng.random() < self.label_as_caption
        return pixels, label_as_text(clip.label) if by_label else clip.caption
