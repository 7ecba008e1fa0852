"""Labels and pictures are joined by number, which is right only if both count at one rate."""

import itertools
import math
from collections.abc import Collection
from pathlib import Path

from surgical_jax.errors import UserError

_FEWEST_TO_JUDGE = 4


def _step(numbers: Collection[int]) -> int:
    return math.gcd(*(b - a for a, b in itertools.pairwise(sorted(numbers))))


def refuse_other_rate(folder: Path, labelled: Collection[int], pictures: Collection[int]) -> None:
    """Catches pictures numbered 0, 25, 50 beside labels numbered 0, 1, 2, and the reverse.

    Either side may be a sample or a first part of the other, so a refusal needs numbers that end
    far apart, and also a sign that the two sides cover the same stretch of the operation.
    """
    if min(len(labelled), len(pictures)) < _FEWEST_TO_JUDGE:
        return
    short, long = sorted((labelled, pictures), key=max)
    ratio = (max(long) + 1) / (max(short) + 1)
    rescaled = _step(long) > _step(short) and ratio > 1.5
    # Every frame of the video was extracted, and the labels are for each second.
    every_frame = long is pictures and ratio > 20 and len(labelled) > max(max(labelled) / 2, 30)
    if rescaled or every_frame:
        raise UserError(
            f"The pictures in {folder} are numbered up to {max(pictures):,} and their labels up to "
            f"{max(labelled):,}, so they count at different rates. Number the pictures as the "
            "labels are."
        )
