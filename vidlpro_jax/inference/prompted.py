"""A recording's phases from descriptions of them, by windows that slide along it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import VideoFrames, Windows
from surgical_jax.encoders.predictor import Predictor
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Span
from surgical_jax.timeline.track import PHASES, Track, moving_average
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import PromptClassifier, PromptSource, load_prompts

MAX_WINDOW_SECONDS = 600


def plan_windows(
    model: Embedder,
    window: float | None = None,
    step: float | None = None,
    frames: int | None = None,
    causal: bool = False,
) -> Windows:
    """`window` and `step` are in seconds. What is not given follows the model's training."""
    trained = model.preprocessing
    for name, seconds in {"window": window, "step": step}.items():
        if seconds is not None and not 0 < seconds <= MAX_WINDOW_SECONDS:
            raise UserError(f"The {name} is {seconds}. Give up to {MAX_WINDOW_SECONDS} seconds.")
    window = window or min(trained.clip_seconds, MAX_WINDOW_SECONDS)
    step = step or max(window / 9, min(trained.step_seconds, window), 1)
    length, stride = (max(round(seconds * trained.fps), 1) for seconds in (window, step))
    return Windows(1000 / trained.fps, length, stride, frames or trained.num_frames, causal)


class PromptedPredictor(Predictor):
    """Gives each moment of a recording the class of the nearest prompt.

    Args:
        prompts: A list of labels, a mapping from label to one or more descriptions, a file with
            the columns label and prompt, or a built-in name such as "cholec80".
        window: Seconds that the model sees at once. By default, as long as its training clips.
        step: Seconds from one window to the next.
        frames: How many frames of each window it sees. By default, as in training.
        smooth: Averages the probabilities over this many seconds.
        causal: Windows and smoothing end at each moment, instead of being centred on it.
    """

    def __init__(
        self,
        model: Embedder,
        prompts: PromptSource | None = None,
        *,
        window: float | None = None,
        step: float | None = None,
        frames: int | None = None,
        smooth: float = 0.0,
        causal: bool = False,
    ) -> None:
        if prompts is None:
            raise UserError("This model does not know your phases. Describe them with prompts.")
        if not 0 <= smooth <= MAX_WINDOW_SECONDS:
            raise UserError(f"Smoothing is {smooth}. Give 0 to {MAX_WINDOW_SECONDS} seconds.")
        described, self.encoder = load_prompts(prompts), model
        self._windows = plan_windows(model, window, step, frames, causal)
        self._classifier = PromptClassifier(model.embed_texts, described, model.temperature)
        self.labels = list(described)
        self.settings = {
            "prompts": described,
            **self._windows.in_seconds(),
            "smooth": float(smooth),
            "causal": causal,
            "calibrated": False,
            **model.settings(),
        }

    def moments(self, source: VideoFrames) -> Windows:
        return self._windows

    def tracks(
        self, encoded: Encoded, duration: float, outside: Sequence[Span]
    ) -> tuple[dict[str, Track], dict[str, Any]]:
        """A row for each frame that was read, so that a loss of signal shows to the frame."""
        windows, tick = self._windows, self._windows.tick_ms / 1000
        by_step = self._classifier.probabilities(encoded.vectors.values).astype(float)
        by_tick = by_step[np.arange(len(encoded.blank)) // windows.step]
        by_tick[encoded.blank] = np.nan
        rows = max(round(self.settings["smooth"] / tick), 1)
        edges = np.minimum(np.arange(len(by_tick) + 1) * tick, duration).round(3)
        phases = Track(self.labels, edges, moving_average(by_tick, rows, windows.causal), True)
        look_ahead = (windows.look_ahead_ticks + (0 if windows.causal else rows // 2)) * tick
        return {PHASES: phases}, {"look_ahead": look_ahead, "crop": encoded.crop}
