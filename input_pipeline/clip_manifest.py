"""A clip manifest, read into the clips to cut from each video."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from input_pipeline.splits import assign_splits, read_split
from surgical_jax.errors import UserError
from surgical_jax.labels import FirstSpelling
from surgical_jax.media.video import is_picture
from surgical_jax.quantities import clock_time
from surgical_jax.tables import Row

OPTIONAL_COLUMNS = ("caption", "start", "end", "label", "operation", "split", "transcript")


@dataclasses.dataclass(frozen=True, slots=True)
class ClipRow:
    """`end_ms` is None for a clip that runs to the end of its video."""

    start_ms: int
    end_ms: int | None
    caption: str
    transcript: str
    label: str
    operation: str
    split: str
    where: str


def read_operation(row: Row, video: Path) -> str:
    if row.has("operation"):
        return row.text("operation")
    if video.is_dir():
        return video.resolve().name
    return video.parent.resolve().name if is_picture(video) else video.stem


def read_span(row: Row) -> tuple[int, int | None]:
    start = row.milliseconds("start") if row.has("start") else 0
    end = row.milliseconds("end") if row.has("end") else None
    if end is not None and end <= start:
        raise UserError(
            f"{row.where}: end ({clock_time(end)}) must come after start ({clock_time(start)})."
        )
    return start, end


def read_clips(rows: Iterable[Row], validation_share: float) -> dict[Path, list[ClipRow]]:
    """Each video's clips, every one with its split. Videos are in the order of first mention."""
    clips, label, operation_name = [], FirstSpelling(), FirstSpelling()
    for row in rows:
        if not row.has("caption"):
            raise UserError(f"{row.where}: caption is empty. Fill it in or remove the row.")
        video = row.path("video")
        texts = row.text("caption"), row.text("transcript"), label(row.text("label"))
        operation = operation_name(read_operation(row, video))
        clips.append(
            (video, ClipRow(*read_span(row), *texts, operation, read_split(row), row.where))
        )
    splits = assign_splits(((clip.operation, clip.split) for _, clip in clips), validation_share)
    by_video: dict[Path, list[ClipRow]] = {}
    for video, clip in clips:
        split = clip.split or splits[clip.operation]
        by_video.setdefault(video, []).append(dataclasses.replace(clip, split=split))
    return by_video
