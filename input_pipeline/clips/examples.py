"""Clip records as the frames and text of training and evaluation examples."""

import dataclasses

import numpy as np

from input_pipeline.clips.augment import Augmentation, augment
from input_pipeline.clips.records import Clip, ClipRecords
from input_pipeline.loader import epoch_order, example_rng
from surgical_jax.labels import label_as_text
from surgical_jax.media.images import decode_jpeg, open_jpeg, resize_square
from surgical_jax.media.sampling import sample_frames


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
