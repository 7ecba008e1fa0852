"""Chooses the frames of a recording to judge."""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, if_cached, part_of
from surgical_jax.media.identity import VideoId
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span
from surgical_jax.storage.cache import CacheChoice, open_cache
from surgical_jax.storage.files import PathLike
from surgical_jax.timeline.timeline import SYNTHETIC_MODEL
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import PromptSource
from vidlpro_jax.screening.changes import new_views, unlike_the_judged
from vidlpro_jax.screening.scoring import FrameScorer, screening_prompts
from vidlpro_jax.screening.stretches import CONTINUING_SHARE, Screening, outside_frames

MODEL, STEP_SECONDS, THRESHOLD = "siglip", 1.0, 0.5
# With a longer step, a copy could show a picture for two seconds that was never judged.
_STEP_RANGE = (0.01, 2.0)
# Where the verdict changes, a step is divided into this many.
_FINER = 4


class Screener:
    """Finds the stretches of recordings that are outside the body.

    Args:
        model: A model of pictures and texts, or its name. A name is loaded when first needed.
        step: Seconds between judged frames, up to 2. A clear, steady view gets every fifth.
        threshold: The score from which a frame is outside. A lower one flags more.
        prompts: Replaces the built-in prompts labelled `inside`, `outside` or both.
        dtype: The precision of a model that is named.
    """

    def __init__(
        self,
        model: PathLike | Embedder = MODEL,
        *,
        step: float = STEP_SECONDS,
        threshold: float = THRESHOLD,
        prompts: PromptSource | None = None,
        dtype: str = "auto",
    ) -> None:
        low, high = _STEP_RANGE
        if not low <= step <= high:
            raise UserError(
                f"The step is {step:g}. Give {low} to {high:g} seconds, so that no picture that "
                f"is shown for {high:g} seconds is passed over."
            )
        if not 0 < threshold < 1:
            raise UserError(f"The threshold is {threshold:g}. Give a score between 0 and 1.")
        described = screening_prompts(prompts)
        self._scorer = FrameScorer(model, described, dtype)
        self.settings: dict[str, Any] = {
            "model": self._scorer.name,
            "step": step,
            "threshold": threshold,
            "prompts": described,
        }

    def __copy__(self) -> "Screener":
        """It loads the model for itself, on its own device."""
        other = object.__new__(Screener)
        other.settings, other._scorer = self.settings, copy.copy(self._scorer)
        return other

    def load(self) -> None:
        """Loads the model, the first time."""
        self._scorer.load()

    def screen(
        self,
        video: VideoSource | VideoFrames,
        cache: CacheChoice = True,
        progress: Progress | None = None,
        every_frame: bool = False,
    ) -> Screening:
        """Judges each new view, each step beside a doubtful one, and more where verdicts change.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files.
            cache: A folder for the frames' scores, True for the user's cache folder, or False.
            progress: Called with the share of the video that has been read, from 0 to 1.
            every_frame: For a copy. Judges every step, and each frame unlike the last judged one.
        """
        source = video if isinstance(video, VideoFrames) else VideoFrames(video)
        identity = VideoId.of(source.case) if every_frame else None
        kept, end_ms, share = open_cache(cache), source.duration_ms, 0.3 if every_frame else 1
        step_ms, last = round(1000 * self.settings["step"]), max(end_ms - 1, 0)
        times = np.union1d(np.arange(0, end_ms, step_ms), [last])
        if not every_frame:
            views = np.union1d(new_views(source, step_ms, kept, part_of(progress, 0, 0.6)), [last])
            found = encode(self._scorer, source, views, kept, part_of(progress, 0.6, 0.9))
            is_clear = found.vectors.values[:, 0] < CONTINUING_SHARE * self.settings["threshold"]
            after = np.searchsorted(views, times)
            times = np.union1d(views, times[~(is_clear[after] & is_clear[(after - 1).clip(0)])])
        start = 0 if every_frame else 0.9
        found = encode(self._scorer, source, times, kept, part_of(progress, start, share))
        scores = found.vectors.values[:, 0]
        is_outside = outside_frames(scores, self.settings["threshold"])
        [changes] = np.nonzero(np.diff(np.where(np.isnan(scores), -1, is_outside)))
        finer = np.linspace(times[changes], times[changes + 1], _FINER, endpoint=False)
        times = np.union1d(times, finer.astype(int))
        screening = self._judge(source, times, kept, part_of(progress, share, share))
        if not every_frame:
            rest = functools.partial(self.screen, source.case, kept, every_frame=True)
            return dataclasses.replace(screening, of_every_frame=rest)
        changed = unlike_the_judged(source, screening, part_of(progress, share, 0.5))
        times = np.union1d(times, np.array(changed, int))
        screening = self._judge(source, times, kept, part_of(progress, 0.5, 1))
        return dataclasses.replace(screening, video=identity)

    def _judge(
        self, source: VideoFrames, times: np.ndarray, cache: CacheChoice, progress: Progress | None
    ) -> Screening:
        found = encode(self._scorer, source, times, cache, progress)
        screening = Screening.of(
            source.case, found.vectors, self.settings, found.gaps, source.parts
        )
        notices = [*screening.notices, *[SYNTHETIC_MODEL] * self._scorer.synthetic]
        return dataclasses.replace(screening, notices=notices)

    def cached(self, video: VideoSource, cache: CacheChoice = True) -> Screening | None:
        """What `screen` would give, or None if that needs the model."""
        return if_cached(functools.partial(self.screen, video, cache))

    def outside(
        self, video: VideoSource, cache: CacheChoice = True, progress: Progress | None = None
    ) -> list[Span]:
        return self.screen(video, cache, progress).outside
