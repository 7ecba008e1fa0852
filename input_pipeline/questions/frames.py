"""Takes an operation's annotated seconds from its video, leaving out unusable frames."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from input_pipeline.questions.frame_quality import frame_fault
from input_pipeline.questions.tables import Second, operation_name
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.media.images import Box, encode_jpeg, resize_short_side
from surgical_jax.media.sources import find_videos
from surgical_jax.media.video import Recording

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
