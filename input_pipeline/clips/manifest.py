"""A clip manifest, read into the clips to cut from each video."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

from input_pipeline.records.footage import Relate, Use, by_names
from input_pipeline.records.splits import assign_splits, read_split, refuse_namesakes
from surgical_jax.errors import UserError
from surgical_jax.media.video import is_picture
from surgical_jax.tables.labels import FirstSpelling
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.rows import Row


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


def default_operation(video: Path) -> str:
    if video.is_dir():
        return video.resolve().name
    return video.parent.resolve().name if is_picture(video) else video.stem


def default_operations(videos: Iterable[Path]) -> dict[Path, str]:
    names = {video: default_operation(video) for video in dict.fromkeys(videos)}
    refuse_namesakes({v.parent if is_picture(v) else v: name for v, name in names.items()})
    return names


def read_span(row: Row) -> tuple[int, int | None]:
    start = row.milliseconds("start") if row.has("start") else 0
    end = row.milliseconds("end") if row.has("end") else None
    if end is not None and end <= start:
        raise UserError(
            f"{row.where}: end ({clock_time(end)}) must come after start ({clock_time(start)})."
        )
    return start, end


def read_clips(
    rows: Iterable[Row],
    validation_share: float,
    earlier_splits: Mapping[str, str] | None = None,
    relate: Relate = by_names,
) -> dict[Path, list[ClipRow]]:
    """Each video's clips, every one with its split. Videos are in the order of first mention."""
    clips, label, operation_name = [], FirstSpelling(), FirstSpelling()
    for row in rows:
        if not row.has("caption"):
            raise UserError(f"{row.where}: caption is empty. Fill it in or remove the row.")
        video = row.path("video")
        texts = row.text("caption"), row.text("transcript"), label(row.text("label"))
        operation = operation_name(row.text("operation"))
        clips.append(
            (video, ClipRow(*read_span(row), *texts, operation, read_split(row), row.where))
        )
    named = {video: clip.operation for video, clip in reversed(clips) if clip.operation}
    named |= {
        video: operation_name(name)
        for video, name in default_operations(v for v, _ in clips if v not in named).items()
    }
    clips = [(v, dataclasses.replace(c, operation=c.operation or named[v])) for v, c in clips]
    splits = assign_splits(
        ((clip.operation, clip.split) for _, clip in clips),
        validation_share,
        earlier=earlier_splits,
        same=relate(Use(clip.operation, v, clip.start_ms, clip.end_ms) for v, clip in clips),
    )
    by_video: dict[Path, list[ClipRow]] = {}
    for video, clip in clips:
        split = clip.split or splits[clip.operation]
        by_video.setdefault(video, []).append(dataclasses.replace(clip, split=split))
    return by_video
