"""Chooses the frames of a recording to judge."""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np
from PIL import Image

from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, counted_frames, if_cached, part_of
from surgical_jax.media.identity import VideoId
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span
from surgical_jax.media.video import Recording
from surgical_jax.storage.cache import CacheChoice, open_cache
from surgical_jax.storage.files import PathLike
from surgical_jax.timeline.timeline import SYNTHETIC_MODEL
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import PromptSource
from vidlpro_jax.screening.blanking import frame_times_ms
from vidlpro_jax.screening.scoring import FrameScorer, screening_prompts
from vidlpro_jax.screening.stretches import Screening, outside_frames

MODEL, STEP_SECONDS, THRESHOLD = "siglip", 1.0, 0.5
# With a longer step, a picture that is shown for two seconds could pass unseen.
_STEP_RANGE = (0.01, 2.0)
# Where the verdict changes, a step is divided into this many.
_FINER = 4
# Frames are compared as a grid of colours. In docs/measurements.md, this change is a third of the
# least that lies between tissue and a view outside.
_GRID, _CHANGE = (16, 16), 0.2
_DARKEST = 32  # Or the noise of a dark picture would count.


def _top_quarter(grid: np.ndarray) -> float:
    """So that neither a black border nor a still part of the picture thins a change out."""
    cells = np.sort(grid.max(axis=-1), axis=None)
    return float(cells[-len(cells) // 4 :].mean())


def _differs(grid: np.ndarray, judged: np.ndarray) -> bool:
    brightness = max(_top_quarter(grid), _top_quarter(judged), _DARKEST)
    return _top_quarter(np.abs(grid - judged)) > _CHANGE * brightness


def _changed_frames(
    recording: Recording, screening: Screening, progress: Progress | None
) -> list[int]:
    """The time of each frame that a copy would show, and that is unlike the last judged one."""
    judged = np.rint(1000 * screening.times).astype(int)
    times = np.union1d(judged, frame_times_ms(recording))
    times = times[~screening.is_unsafe[np.searchsorted(judged, times, "right") - 1]]
    frames = counted_frames(recording.frames(times), "Comparing frames", len(times), progress)
    changed, last = [], None
    for time, is_judged, frame in zip(times.tolist(), np.isin(times, judged), frames, strict=True):
        if frame is not None:  # A lost frame is black in the copy.
            grid = np.asarray(Image.fromarray(frame).resize(_GRID, Image.Resampling.BOX), float)
            if is_judged or last is None or _differs(grid, last):
                changed.append(time)
                last = grid
    return changed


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
        every_frame: bool = False,
    ) -> Screening:
        """Judges a frame of each step and the last, and then more where the verdict changes.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files.
            cache: A folder for the frames' scores, True for the user's cache folder, or False.
            progress: Called with the share of the video that has been read, from 0 to 1.
            every_frame: Also judges each frame that is unlike the last judged one, as a copy needs.
        """
        source = video if isinstance(video, VideoFrames) else VideoFrames(video)
        identity = VideoId.of(source.case) if every_frame else None
        kept, end_ms, share = open_cache(cache), source.duration_ms, 0.3 if every_frame else 1
        steps = np.arange(0, end_ms, round(1000 * self.settings["step"]))
        times = np.union1d(steps, [max(end_ms - 1, 0)])
        found = encode(self._scorer, source, times, kept, part_of(progress, 0, share))
        scores = found.vectors.values[:, 0]
        is_outside = outside_frames(scores, self.settings["threshold"])
        [changes] = np.nonzero(np.diff(np.where(np.isnan(scores), -1, is_outside)))
        finer = np.linspace(times[changes], times[changes + 1], _FINER, endpoint=False)
        times = np.union1d(times, finer.astype(int))
        screening = self._judge(source, times, kept, part_of(progress, share, share))
        if not every_frame:
            rest = functools.partial(self.screen, source.case, kept, every_frame=True)
            return dataclasses.replace(screening, of_every_frame=rest)
        changed = _changed_frames(source.recording, screening, part_of(progress, share, 0.5))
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
