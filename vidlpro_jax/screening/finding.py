"""Chooses the frames of a recording to judge."""

import copy
import functools
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, if_cached, part_of
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span
from surgical_jax.storage.cache import CacheChoice, open_cache
from surgical_jax.storage.files import PathLike
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import PromptSource
from vidlpro_jax.screening.scoring import FrameScorer, screening_prompts
from vidlpro_jax.screening.stretches import Screening, outside_frames

MODEL, STEP_SECONDS, THRESHOLD = "siglip", 1.0, 0.5
# With a longer step, a picture that is shown for two seconds could pass unseen.
_STEP_RANGE = (0.01, 2.0)
# Where the verdict changes, a step is divided into this many.
_FINER = 4


class Screener:
    """Finds the stretches of recordings that are outside the body.

    Args:
        model: A model of pictures and texts, or its name. A name is loaded when first needed.
        step: Seconds from one judged frame to the next, up to 2.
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
    ) -> Screening:
        """Judges a frame of each step and the last, and then more where the verdict changes.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files.
            cache: A folder for the frames' scores, True for the user's cache folder, or False.
            progress: Called with the share of the video that has been read, from 0 to 1.
        """
        source = video if isinstance(video, VideoFrames) else VideoFrames(video)
        kept, end_ms = open_cache(cache), source.duration_ms
        steps = np.arange(0, end_ms, round(1000 * self.settings["step"]))
        times = np.union1d(steps, [max(end_ms - 1, 0)])
        scores = encode(self._scorer, source, times, kept, progress).vectors.values[:, 0]
        is_outside = outside_frames(scores, self.settings["threshold"])
        [changes] = np.nonzero(np.diff(np.where(np.isnan(scores), -1, is_outside)))
        finer = np.linspace(times[changes], times[changes + 1], _FINER, endpoint=False)
        times = np.union1d(times, finer.astype(int))
        found = encode(self._scorer, source, times, kept, part_of(progress, 1, 1))
        return Screening.of(source.case, found.vectors, self.settings, found.gaps, source.parts)

    def cached(self, video: VideoSource, cache: CacheChoice = True) -> Screening | None:
        """What `screen` would give, or None if that needs the model."""
        return if_cached(functools.partial(self.screen, video, cache))

    def outside(
        self, video: VideoSource, cache: CacheChoice = True, progress: Progress | None = None
    ) -> list[Span]:
        return self.screen(video, cache, progress).outside
