"""What turns a recording into a timeline."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.encoders.encoding import Encoded, encode
from surgical_jax.encoders.frames import VideoFrames, Windows
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, part_of
from surgical_jax.media.cases import Case
from surgical_jax.media.parts import PlacedFile
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.timeline.timeline import SYNTHETIC_MODEL, Timeline, source_notices
from surgical_jax.timeline.track import Track

logger = logging.getLogger(__name__)


class Screen(Protocol):
    """Finds what is outside the body, as `vidlpro_jax.screening.finding.Screener` does."""

    settings: dict[str, Any]

    def load(self) -> object:
        """Loads its model, so that a failure to do so is not taken for a video's."""

    def screen(
        self, video: VideoFrames, cache: CacheChoice, progress: Progress | None
    ) -> Timeline: ...


class Predictor(abc.ABC):
    """A model with its settings: an encoder, and a way from its vectors to tracks.

    Attributes:
        labels: The phases that it names.
        settings: All that its timelines depend on, besides the video. Defaults are filled in, so
            that two ways of asking for the same thing are equal.
    """

    encoder: Encoder
    labels: list[str]
    settings: dict[str, Any]

    @abc.abstractmethod
    def moments(self, source: VideoFrames) -> Windows | np.ndarray:
        """Where to look first: the `at` of `encode`."""

    @abc.abstractmethod
    def tracks(
        self, encoded: Encoded, duration: float, outside: Sequence[Span]
    ) -> tuple[dict[str, Track], dict[str, Any]]:
        """The tracks by name, phases first, and what to add to `settings` for this recording.

        `encoded` may be only the beginning of the `duration`, which is in seconds.
        """

    def notices(self, timeline: Timeline, duration: float) -> list[str]:
        """Its own doubts about a timeline, which may be the beginning of that many seconds."""
        return []

    def stream(self) -> Any:
        """Starts a live operation, whose `push` takes a frame at a time."""
        raise UserError("Only a phase model reads live frames. Make one with `vidlpro fit`.")

    def read(
        self,
        source: VideoFrames,
        cache: CacheChoice,
        progress: Progress | None = None,
        so_far: Callable[[Encoded], object] | None = None,
    ) -> Encoded:
        """The vectors of its `moments`, and of any more that those call for."""
        return encode(self.encoder, source, self.moments(source), cache, progress, so_far)

    def timeline(
        self,
        case: Case,
        encoded: Encoded,
        duration: float,
        parts: Sequence[PlacedFile] = (),
        screening: Timeline | None = None,
    ) -> Timeline:
        """Its `tracks`, with their settings and notices."""
        tracks, own = self.tracks(encoded, duration, screening.outside if screening else ())
        timeline = Timeline(case, tracks, self.settings | own, encoded.gaps, parts)
        timeline = timeline.screened(screening) if screening else timeline
        notices = source_notices(case, encoded.gaps, parts) + self.notices(timeline, duration)
        synthetic = [SYNTHETIC_MODEL] * self.encoder.synthetic
        return dataclasses.replace(timeline, notices=notices + synthetic)

    def predict(
        self,
        video: VideoSource,
        *,
        cache: CacheChoice = True,
        progress: Progress | None = None,
        so_far: Callable[[Timeline], object] | None = None,
        screen: Screen | None = None,
    ) -> Timeline:
        """The timeline of a whole recording.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files.
            cache: A folder for the vectors, True for the user's cache folder, or False.
            progress: Called with the share of the video that has been read, from 0 to 1.
            so_far: Called now and then with the timeline of that share. The cache skips both.
            screen: A `Screener`. What it finds outside the body is marked, and gets no phase.
        """
        source, screening = VideoFrames(video, self.encoder.preprocessing.folder_fps), None
        duration = source.duration_ms / 1000
        if screen:
            if not hasattr(screen, "screen"):
                raise UserError(f"screen is {screen!r}. Pass a Screener.")
            screening = screen.screen(source, cache, part_of(progress, 0, 0.5))
            progress = part_of(progress, 0.5, 1)

        def timeline_of(encoded: Encoded) -> Timeline:
            return self.timeline(source.case, encoded, duration, source.parts, screening)

        report = (lambda beginning: so_far(timeline_of(beginning))) if so_far else None
        timeline = timeline_of(self.read(source, cache, progress, report))
        for doubt in self.notices(timeline, duration):
            logger.warning("%s", doubt)
        return timeline
