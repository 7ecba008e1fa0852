"""Labelled videos, pictures and instruments as jobs for the records writer."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from input_pipeline.clips.settings import ClipSettings
from input_pipeline.phases.instruments import Change, presence_at, presence_changes
from input_pipeline.phases.labelled_pictures import Pictures, plan_pictures, store_pictures
from input_pipeline.phases.labelled_videos import LabelledSet, LabelledVideo, store_video
from input_pipeline.records.store import Record
from input_pipeline.records.writer import Skipped
from surgical_jax.media.video import is_picture


@dataclasses.dataclass(frozen=True)
class VideoWithInstruments:
    video: LabelledVideo
    changes: Sequence[Change]

    @property
    def frame_count(self) -> int:
        return self.video.frame_count


# A job's repr identifies it, so a video without instruments stays a bare LabelledVideo: records
# that an earlier release wrote, or began to write, are then recognised.
Job = LabelledVideo | VideoWithInstruments | Pictures


def plan_labelled(found: LabelledSet) -> Sequence[Job]:
    names = found.instruments.names
    if not names and not found.picture_times:
        return found.videos
    changes = {video: presence_changes(spans, names) for video, spans in found.in_view.items()}
    videos = [
        VideoWithInstruments(video, changes.get(video.name, ()))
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
