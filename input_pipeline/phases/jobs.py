"""Labelled videos, pictures and instruments as jobs for the records writer."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from input_pipeline.clips.records import Clip, to_record
from input_pipeline.clips.settings import ClipSettings
from input_pipeline.phases.instruments import (
    UNKNOWN,
    Change,
    as_flags,
    presence_at,
    presence_changes,
)
from input_pipeline.phases.labelled_videos import LabelledSet, LabelledVideo, store_video
from input_pipeline.records.splits import some_of
from input_pipeline.records.store import Record
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.crop import estimate_crop
from surgical_jax.media.images import cut_out, encode_jpeg, read_image, resize_short_side
from surgical_jax.media.video import is_picture
from surgical_jax.tables.labels import label_as_text
from surgical_jax.timeline.track import INSTRUMENTS, TrackNames

_PICTURES_PER_JOB = 300


@dataclasses.dataclass(frozen=True)
class Picture:
    """`sequence` is the record's `video`. Timed pictures of one operation share it."""

    source: LabelledVideo
    sequence: str
    time_ms: int
    presence: str


@dataclasses.dataclass(frozen=True)
class Pictures:
    """One job: pictures of one operation, in the order of their times."""

    pictures: Sequence[Picture]

    @property
    def frame_count(self) -> int:
        return len(self.pictures)


def plan_pictures(found: LabelledSet, changes: Mapping[str, Sequence[Change]]) -> list[Pictures]:
    taken = {video.name for video in found.videos if video.name not in found.picture_times}
    groups: dict[tuple[str, str], list[Picture]] = collections.defaultdict(list)
    for video in found.videos:
        if is_picture(video.path):
            time = found.picture_times.get(video.name)
            shared = video.operation + "-frames" * (video.operation in taken)
            presence = presence_at(changes.get(video.name, ()), 0)
            picture = Picture(video, video.name if time is None else shared, time or 0, presence)
            groups[video.operation, video.split].append(picture)
    jobs = []
    for (operation, _), pictures in groups.items():
        pictures.sort(key=lambda picture: picture.time_ms)
        moments = collections.Counter((each.sequence, each.time_ms) for each in pictures)
        if twins := [p.source.path.name for p in pictures if moments[p.sequence, p.time_ms] > 1]:
            raise UserError(
                f"{some_of(twins)} of operation {operation} share a time. Give each picture its "
                "own, or name their operations in an operation column."
            )
        starts = range(0, len(pictures), _PICTURES_PER_JOB)
        jobs += [Pictures(pictures[start : start + _PICTURES_PER_JOB]) for start in starts]
    return jobs


def store_pictures(settings: ClipSettings, job: Pictures) -> Iterator[tuple[str, Record] | Skipped]:
    for picture in job.pictures:
        source, label = picture.source, picture.source.stretches[0].label
        try:
            crop = estimate_crop(source.path) if settings.crop else None
            pixels = resize_short_side(cut_out(read_image(source.path), crop), settings.short_side)
        except UserError as error:
            yield Skipped(str(source.path), str(error))
            continue
        clip = Clip(
            operation=source.operation,
            start_ms=picture.time_ms,
            end_ms=picture.time_ms + round(1000 / settings.fps),
            caption=label_as_text(label),
            label=label,
            frames=[encode_jpeg(pixels)],
            frame_labels=[label],
            frame_times_ms=[picture.time_ms],
            video=picture.sequence,
            crop=crop,
            frame_instruments=[picture.presence],
        )
        yield source.split, to_record(clip)


@dataclasses.dataclass(frozen=True)
class VideoWithInstruments:
    video: LabelledVideo
    changes: Sequence[Change]

    @property
    def frame_count(self) -> int:
        return self.video.frame_count


@dataclasses.dataclass(frozen=True)
class VideoWithTracks(VideoWithInstruments):
    """`names` are there so that a renamed label makes it another job."""

    names: Mapping[str, TrackNames]


# A job's repr identifies it, so a video without instruments stays a bare LabelledVideo: records
# that an earlier release wrote, or began to write, are then recognised.
Job = LabelledVideo | VideoWithInstruments | Pictures


def _with_tracks(
    found: LabelledSet, video: LabelledVideo, instruments: Sequence[Change], fps: float
) -> tuple[Change, ...]:
    """The changes of presence from one stored frame to the next, further tracks included."""
    frames = np.concatenate([np.arange(first, stop) for first, stop, _ in video.stretches])
    times_ms, own = np.rint(frames * (1000 / fps)).astype(int), found.tracks.get(video.name, {})
    blocks = []
    for name, (labels, _) in (
        {INSTRUMENTS: (found.instruments.names, False)} | found.track_names
    ).items():
        values = np.full((len(frames), len(labels)), np.nan)
        if name in own:
            values = own[name].with_labels(labels, np.nan).sampled(times_ms / 1000, 1 / fps)
        blocks.append(np.nan_to_num(values, nan=UNKNOWN).astype(np.int8))
    given = as_flags([presence_at(instruments, x) for x in times_ms], blocks[0].shape[1])
    blocks[0] = np.where(blocks[0] == UNKNOWN, given, blocks[0])
    rows = zip(times_ms.tolist(), np.hstack(blocks) + ord("0"), strict=True)
    changes = (Change(time, row.tobytes().decode()) for time, row in rows)
    return tuple(next(run) for _, run in itertools.groupby(changes, lambda x: x.presence))


def plan_labelled(found: LabelledSet, fps: float) -> Sequence[Job]:
    names = found.instruments.names
    if not (names or found.picture_times or found.tracks):
        return found.videos
    changes = {video: presence_changes(spans, names) for video, spans in found.in_view.items()}
    if found.tracks:
        changes = {
            x.name: _with_tracks(found, x, changes.get(x.name, ()), fps) for x in found.videos
        }
    tracks = found.track_names
    job = functools.partial(VideoWithTracks, names=tracks) if tracks else VideoWithInstruments
    videos = [
        job(video, changes.get(video.name, ()))
        for video in found.videos
        if not is_picture(video.path)
    ]
    return [*videos, *plan_pictures(found, changes)]


def videos_of(job: Job) -> list[Path]:
    if isinstance(job, Pictures):
        return []
    return [job.path if isinstance(job, LabelledVideo) else job.video.path]


def store_labelled(settings: ClipSettings, job: Job) -> Iterator[tuple[str, Record] | Skipped]:
    if isinstance(job, LabelledVideo):
        yield from store_video(settings, job)
    elif isinstance(job, Pictures):
        yield from store_pictures(settings, job)
    else:
        for item in store_video(settings, job.video):
            if not isinstance(item, Skipped):
                times = item[1]["frame_times_ms"]
                item[1]["frame_instruments"] = [presence_at(job.changes, time) for time in times]
            yield item
