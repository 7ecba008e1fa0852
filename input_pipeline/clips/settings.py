"""How frames are stored in clip records. It imports quickly, for the commands' --help."""

import argparse
import dataclasses
from typing import Any

from surgical_jax.errors import UserError

_RANGES = {
    "short_side": (16, 2160),
    "fps": (0.01, 60),
    "max_frames": (1, 1000),
    "folder_fps": (0.01, 1000),
}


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


def add_record_flags(parser: argparse.ArgumentParser) -> None:
    group, default = parser.add_argument_group("stored frames"), ClipSettings()
    for name, meaning in (
        ("short_side", "pixels on a frame's short side; smaller frames are kept as they are"),
        ("fps", "frames stored for each second of video"),
        ("max_frames", "frames in a record; a longer clip has this many, spread over all of it"),
        ("folder_fps", "pictures for each second in a folder of numbered frames"),
    ):
        value = getattr(default, name)
        group.add_argument(
            f"--{name}",
            type=type(value),
            default=value,
            metavar="N",
            help=f"{meaning} (default: {value})",
        )
    group.add_argument(
        "--crop", action="store_true", help="cut each video down to the endoscope's picture"
    )


def record_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The values of `add_record_flags`, as keyword arguments for `prepare_clips`."""
    return {field.name: getattr(args, field.name) for field in dataclasses.fields(ClipSettings)}
