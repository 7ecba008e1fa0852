"""What became of every video and clip. It is read from the cache anew, never held in memory."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipeline.curation.captions.captioner import request_key, stored_caption
from input_pipeline.curation.captions.replies import NoCaptionError, strays_from
from input_pipeline.curation.duplicates import DUPLICATE
from input_pipeline.curation.outside import OUTSIDE_THE_BODY, screened
from input_pipeline.curation.settings import Captioning, Filters
from input_pipeline.curation.speech.narration import (
    NO_SPEECH,
    PAST_THE_END,
    NarratedClip,
    cut_clips,
)
from input_pipeline.curation.videos import BAD_TRANSCRIPT, NO_AUDIO, UNREADABLE, Video
from surgical_jax.storage.cache import Cache
from surgical_jax.tables.quantities import clock_time

STRAYS = "shares almost no terms with its narration"


class Rejection(NamedTuple):
    stage: str
    video: Path | str
    reason: str
    detail: str = ""
    span_ms: tuple[int, int] | None = None
    text: str = ""

    @property
    def span(self) -> str:
        return " to ".join(map(clock_time, self.span_ms or ()))

    def skipped(self) -> dict[str, str]:
        return {
            "source": f"{self.video}, {self.span}" if self.span else str(self.video),
            "reason": f"{self.reason}: {self.detail}" if self.detail else self.reason,
        }


class Stage(NamedTuple):
    """A line of the funnel: how many videos or clips are left after a stage."""

    name: str
    unit: str
    left: int


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Without `captioning`, a clip's caption is its narration. `failures` is by request key."""

    videos: Sequence[Video]
    cache: Cache
    filters: Filters
    captioning: Captioning | None = None
    failures: Mapping[str, NoCaptionError] = dataclasses.field(default_factory=dict)
    is_screened: bool = False

    def _clips(self, video: Video) -> Iterator[NarratedClip]:
        if not video.reason:
            for clip in cut_clips(video.speech(self.cache), video.duration_ms, self.filters):
                yield screened(clip, video)

    def _caption(self, narration: str) -> str | NoCaptionError:
        if self.captioning is None:
            return narration
        failure = self.failures.get(request_key(narration, self.captioning))
        caption = failure or stored_caption(narration, self.captioning, self.cache)
        return caption or NoCaptionError("not asked yet")

    def narrations(self) -> Iterator[str]:
        """Those that pass the filters."""
        for video in self.videos:
            yield from (clip.narration for clip in self._clips(video) if not clip.reason)

    def rows(self) -> Iterator[dict[str, object]]:
        """The captioned clips, as rows of a manifest."""
        for video in self.videos:
            for clip in self._clips(video):
                if not clip.reason and isinstance(caption := self._caption(clip.narration), str):
                    yield {
                        "video": str(video.path),
                        "start": clip.start_ms / 1000,
                        "end": clip.end_ms / 1000,
                        "operation": video.operation,
                        "flag": STRAYS if strays_from(clip.narration, caption) else "",
                        "caption": caption,
                        "transcript": clip.narration,
                    }

    def rejections(self) -> Iterator[Rejection]:
        """Dropped videos and clips."""
        for video in self.videos:
            if video.reason:
                yield Rejection("video", video.path, video.reason, video.detail)
            for clip in self._clips(video):
                place = (clip.start_ms, clip.end_ms), clip.narration
                if clip.reason:
                    stage = "screen" if clip.reason == OUTSIDE_THE_BODY else "filter"
                    yield Rejection(stage, video.path, clip.reason, clip.detail, *place)
                elif isinstance(failure := self._caption(clip.narration), NoCaptionError):
                    yield Rejection("caption", video.path, failure.reason, failure.detail, *place)

    def remarks(self) -> Iterator[Rejection]:
        """Text of Whisper's that was left out of the narration, and remarks on transcript files."""
        for video in self.videos:
            for reason, detail, text in video.remarks:
                yield Rejection("transcript", video.path, reason, detail, text=text)
            for start, end, text, why in () if video.reason else video.discarded(self.cache):
                yield Rejection("whisper", video.path, "doubtful text", why, (start, end), text)

    def funnel(self) -> list[Stage]:
        """The counts up to captioning."""
        videos = collections.Counter(video.reason for video in self.videos)
        clips = collections.Counter(c.reason for v in self.videos for c in self._clips(v))
        readable = len(self.videos) - videos[UNREADABLE] - videos[BAD_TRANSCRIPT]
        audible = readable - videos[NO_AUDIO]
        cut = clips.total() - clips[PAST_THE_END]
        return [
            Stage("found", "videos", len(self.videos)),
            Stage("readable", "videos", readable),
            Stage("with audio or a transcript", "videos", audible),
            Stage("distinct", "videos", audible - videos[DUPLICATE]),
            Stage("cut", "clips", cut),
            Stage("with speech", "clips", cut - clips[NO_SPEECH]),
            Stage("past the filters", "clips", clips[""] + clips[OUTSIDE_THE_BODY]),
            *[Stage("inside the body", "clips", clips[""])] * self.is_screened,
        ]
