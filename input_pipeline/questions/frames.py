"""Takes an operation's annotated seconds from its video, leaving out unusable frames."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import einops
import numpy as np
from PIL import Image

from input_pipeline.questions.tables import Second, operation_name
from surgical_jax.errors import UserError
from surgical_jax.media.images import Box, encode_jpeg, resize_short_side
from surgical_jax.media.sources import find_videos
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike

MIN_SHARPNESS = 0.22

_SIDE = 168
_TILES = 7
_FINE, _COARSE = 2, 8
# In grey levels. It keeps sensor and JPEG noise on a smooth picture from passing for detail.
_NOISE = 5.0
_FLAT, _DARK = 2.0, 12.0
_MOST_BLANK = 0.7


def frame_fault(frame: np.ndarray, min_sharpness: float = MIN_SHARPNESS) -> str:
    """ "occluded", "blurred", or "" for a usable frame."""
    grey = _middle(frame)
    tiles = einops.rearrange(grey, "(a h) (b w) -> (a b) (h w)", a=_TILES, b=_TILES)
    if np.mean((tiles.std(1) < _FLAT) | (tiles.mean(1) < _DARK)) > _MOST_BLANK:
        return "occluded"
    return "blurred" if _sharpness(grey) < min_sharpness else ""


def _middle(frame: np.ndarray) -> np.ndarray:
    """A square inside the endoscope's circle, whose own sharp edge says nothing of focus."""
    height, width = frame.shape[:2]
    reach = min(height, width) / 3
    box = (width / 2 - reach, height / 2 - reach, width / 2 + reach, height / 2 + reach)
    grey = Image.fromarray(frame).convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS, box)
    return np.asarray(grey, np.float32)


def _sharpness(grey: np.ndarray) -> float:
    """Fine detail over coarse detail, which exposure hardly moves, along the worse axis."""

    def detail(lines: np.ndarray, step: int) -> float:
        curvature = lines[2 * step :] - 2 * lines[step:-step] + lines[: -2 * step]
        return float(np.sqrt(np.mean(curvature**2)))

    return min(detail(lines, _FINE) / (detail(lines, _COARSE) + _NOISE) for lines in (grey, grey.T))


_SHORT_SIDE = 384


@dataclasses.dataclass(frozen=True)
class FrameJob:
    """Usable frames go to `kept`, and the others to `dropped`, where a person can check them."""

    video: Path
    seconds: Sequence[Second]
    kept: Path
    dropped: Path
    crop: Box | None
    min_sharpness: float


def match_videos(folder: PathLike, operations: Iterable[str]) -> dict[str, Path]:
    """The video named like each operation: 02.mp4, video02.mp4 or video_02.mp4 for video_02."""
    wanted = {name.casefold(): name for name in operations}
    videos: dict[str, Path] = {}
    for video in find_videos(folder):
        operation = wanted.get(operation_name(video.stem).casefold())
        if operation and videos.setdefault(operation, video) != video:
            raise UserError(f"{videos[operation]} and {video} both match {operation}. Move one.")
    return videos


def frame_name(second: Second, suffix: str = ".jpg") -> str:
    return f"{second.time:05d}{suffix}"


def extract_frames(job: FrameJob) -> tuple[list[str], str]:
    """Each second's fault ("" if it is kept), and what is wrong with the video, if anything."""
    faults, problem = [], ""
    recording = Recording(job.video)
    frames = recording.frames([1000 * second.time for second in job.seconds], crop=job.crop)
    try:
        for second, frame in zip(job.seconds, frames, strict=True):
            if frame is None:
                faults.append("unreadable")
                continue
            frame = resize_short_side(frame, _SHORT_SIDE)
            fault = "occluded" if second.occluded else frame_fault(frame, job.min_sharpness)
            folder = job.dropped if fault else job.kept
            folder.mkdir(parents=True, exist_ok=True)
            (folder / frame_name(second)).write_bytes(encode_jpeg(frame, quality=95))
            faults.append(fault)
    except UserError as error:
        problem = str(error)
    problem = f"{recording.describe_gaps()} {problem}".strip()
    return faults + ["unreadable"] * (len(job.seconds) - len(faults)), problem
