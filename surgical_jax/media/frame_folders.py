"""Folders of numbered pictures."""

import itertools
import re
import statistics
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.images import IMAGE_SUFFIXES

_COPY_MARK = re.compile(r"( ?\(\d+\)|( -)? copy( \d+)?)+$", re.IGNORECASE)


def frame_number(name: str) -> int | None:
    """The last number in a file's name: 30 for video01_000030.png and for 000030 (1).png."""
    stem = name.rpartition(".")[0] or name
    numbers = re.findall(r"\d+", _COPY_MARK.sub("", stem)) or re.findall(r"\d+", stem)
    return int(numbers[-1]) if numbers else None


def _is_copy(path: Path) -> bool:
    return bool(_COPY_MARK.search(path.stem))


def numbered_frames(folder: Path) -> dict[int, Path]:
    """The folder's pictures in the order of their numbers. A copy stands in for a lost original."""
    pictures = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    ]
    frames: dict[int, Path] = {}
    for path in sorted(pictures, key=lambda path: (_is_copy(path), path.name)):
        number = frame_number(path.name)
        if number is None:
            continue
        first = frames.setdefault(number, path)
        if first.stem != path.stem and not _is_copy(path):
            raise UserError(
                f"{folder} has two frames numbered {number}: {first.name} and {path.name}. "
                "Give each video a folder of its own."
            )
    if len(frames) == 1 and sum(map(_is_copy, pictures)) > 2:
        raise UserError(
            f"The pictures in {folder} all have the number {min(frames)} before their brackets. "
            "Name them 000001.png, 000002.png and so on."
        )
    return dict(sorted(frames.items()))


def timed_frames(folder: Path, fps: float) -> list[tuple[float, Path]]:
    """Each picture with its time in milliseconds. A missing number leaves a gap, shifting nothing.

    The usual step between numbers counts as one frame, so 0, 25, 50 reads like 1, 2, 3.
    """
    frames = numbered_frames(folder)
    if not frames:
        raise UserError(f"{folder} holds no numbered pictures, such as 000001.png.")
    first = next(iter(frames))
    step = statistics.median_low([b - a for a, b in itertools.pairwise(frames)] or [1])
    return [((number - first) / step * 1000 / fps, path) for number, path in frames.items()]
