"""The optional stage that finds what is outside the body. The caller supplies the model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from input_pipeline.curation.settings import Filters
from input_pipeline.curation.speech.narration import NarratedClip, cut_clips
from input_pipeline.curation.videos import UNREADABLE, Video, update_videos
from surgical_jax.errors import UserError
from surgical_jax.storage.cache import Cache
from surgical_jax.tables.quantities import clock_time

OUTSIDE_THE_BODY = "outside the body"

Screen = Callable[[Path, Path], Sequence[tuple[float, float]]]
"""From a video and a folder for its cache, the stretches outside the body in seconds."""


class UnscreenableError(UserError):
    """A `Screen` cannot read a video, which is then dropped. Any other error ends the run."""


def _screen(screen: Screen, cache: Cache, video: Video) -> Video:
    try:
        stretches = screen(video.path, cache.folder / "screening")
    except UnscreenableError as error:
        return video.dropped(UNREADABLE, error)
    outside_ms = tuple((round(1000 * start), round(1000 * end)) for start, end in stretches)
    return dataclasses.replace(video, outside_ms=outside_ms)


def screen_videos(
    videos: Sequence[Video], screen: Screen, filters: Filters, cache: Cache, scheduler: str | None
) -> list[Video]:
    """It is the slowest check, so it passes over a video that has no clip left."""

    def has_clips(video: Video) -> bool:
        clips = cut_clips(video.speech(cache), video.duration_ms, filters)
        return any(not clip.reason for clip in clips)

    waiting = [video for video in videos if not video.reason and has_clips(video)]
    # One copy of the model already uses every core, or the whole GPU.
    job = functools.partial(_screen, screen, cache)
    return update_videos(job, videos, waiting, "Screening", 1, scheduler)


def screened(clip: NarratedClip, video: Video) -> NarratedClip:
    """The clip, rejected if any of it is outside the body."""
    for start, end in () if clip.reason else video.outside_ms:
        if start < clip.end_ms and clip.start_ms < end:
            detail = f"from {clock_time(start)} to {clock_time(end)}"
            return dataclasses.replace(clip, reason=OUTSIDE_THE_BODY, detail=detail)
    return clip
