"""How frames are stored in clip records. It imports quickly, for the commands' --help."""

import argparse
import dataclasses
import math
from typing import Any

from surgical_jax.errors import UserError

_RANGES = {
    "short_side": (16, 2160),
    "fps": (0.01, 60),
    "max_frames": (1, 1000),
    "folder_fps": (0.01, 1000),
}
# Training draws a frame from each quarter of a clip, and this leaves it a choice in each.
_FRAMES_IN_A_SHORT_CLIP = 8


@dataclasses.dataclass(frozen=True)
class ClipSettings:
    short_side: int = 256
    fps: float = 1.0
    max_frames: int = 45
    crop: bool = False
    folder_fps: float = 1.0

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise UserError(f"--{name} is {getattr(self, name)}. It must be {low} to {high}.")


def fps_for(clip_seconds: float) -> float:
    """The rate at which to store clips that may be this short: from 1 to 8 frames a second."""
    return float(math.ceil(_FRAMES_IN_A_SHORT_CLIP / max(clip_seconds, 1)))


def add_record_flags(parser: argparse.ArgumentParser) -> None:
    group, default = parser.add_argument_group("stored frames"), ClipSettings()
    for name, meaning in (
        ("short_side", "pixels on a frame's short side; smaller frames are kept as they are"),
        ("fps", "frames stored for each second of video"),
        ("max_frames", "frames in a record; a longer clip has this many, spread over all of it"),
        ("folder_fps", "pictures for each second in a folder of numbered frames"),
    ):
        value = getattr(default, name)
        shown = "1, or up to 8 if captioned clips are short" if name == "fps" else value
        group.add_argument(
            f"--{name}", type=type(value), metavar="N", help=f"{meaning} (default: {shown})"
        )
    group.add_argument(
        "--crop", action="store_true", help="cut each video down to the endoscope's picture"
    )


def record_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_record_flags` that were given, as keyword arguments for `prepare_clips`."""
    names = (field.name for field in dataclasses.fields(ClipSettings))
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
