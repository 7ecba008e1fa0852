"""A fitted phase model, ready to use on a recording or on live frames."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import VideoFrames, step_times_ms
from surgical_jax.encoders.predictor import Predictor
from surgical_jax.errors import UserError
from surgical_jax.media.images import ImageLike, read_image
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span, within
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import clock_time
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import Track
from vidlpro_jax.evaluation.sequence_metrics import segments_of
from vidlpro_jax.phases.bundle import PhaseBundle, read_phase_bundle
from vidlpro_jax.phases.recogniser import (
    Probabilities,
    at_step,
    causal_step,
    decode,
    first_state,
    frame_scores,
)

# A shorter blackout, as when the lens touches tissue, keeps the phase before it.
LONGEST_BLANK_SECONDS = 10
_STEP_SECONDS = (0.01, 600)
_EXCERPT_SHARE = 0.1  # Of the longest training operation.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What is happening `time` seconds after a stream's first frame.

    Without a signal, `label` and `confidence` are None and the dictionaries are empty.
    """

    time: float
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    instruments: dict[str, float]


class Stream:
    """One operation, live. Each frame costs the same time, and nothing grows."""

    def __init__(self, bundle: PhaseBundle, step_seconds: float) -> None:
        self.step_seconds, self._bundle = step_seconds, bundle
        self._model = at_step(bundle.recogniser, step_seconds)
        self._state = first_state(bundle.recogniser)
        self._frames = self._blank_frames = 0

    def push(self, frame: ImageLike | None) -> Estimate:
        """Takes the next RGB frame, `step_seconds` after the last, or None for a lost one."""
        bundle, picture = self._bundle, None if frame is None else read_image(frame)
        vector = bundle.backbone.live(picture)
        self._state, (phases, instruments) = causal_step(self._model, self._state, vector)
        time = round(self._frames * self.step_seconds, 3)
        self._frames += 1
        self._blank_frames = self._blank_frames + 1 if np.isnan(vector[0]) else 0
        if self._blank_frames * self.step_seconds > LONGEST_BLANK_SECONDS:
            return Estimate(time, None, None, {}, {})
        return Estimate(
            time,
            bundle.labels[phases.argmax()],
            float(phases.max()),
            dict(zip(bundle.labels, phases.tolist(), strict=True)),
            dict(zip(bundle.instruments, instruments.tolist(), strict=True)),
        )


def _without_signal(blank: np.ndarray, step_seconds: float, causal: bool) -> np.ndarray:
    """The ticks of long blackouts. Live, one is known to be long only after a while."""
    _, starts, stops = segments_of(blank)
    run = np.repeat(np.arange(len(starts)), stops - starts)
    lasted = (np.arange(len(blank)) + 1 if causal else stops[run]) - starts[run]
    return blank & (lasted * step_seconds > LONGEST_BLANK_SECONDS)


class FittedPredictor(Predictor):
    """A phase model at one `step`, in seconds."""

    def __init__(self, bundle: PhaseBundle, step: float | None, causal: bool) -> None:
        low, high = _STEP_SECONDS
        if step is not None and not low <= step <= high:
            raise UserError(f"The step is {step}. Give {low} to {high} seconds.")
        self._bundle, self.encoder, self.labels = bundle, bundle.backbone, bundle.labels
        self._step, self._causal = float(step or 1 / self.encoder.preprocessing.fps), causal
        self.settings = {"step": self._step, "causal": causal, "calibrated": True}
        self.settings |= self.encoder.settings() | {"weights": bundle.fingerprint}

    def stream(self) -> Stream:
        return Stream(self._bundle, self._step)

    def moments(self, source: VideoFrames) -> np.ndarray:
        return step_times_ms(source.duration_ms, self._step)

    def notices(self, source: VideoFrames) -> list[str]:
        longest_ms = 1000 * float(self._bundle.baseline.seconds)
        excerpt = (
            f"{source.name} lasts {clock_time(source.duration_ms)}, and the model learnt from "
            f"whole operations of up to {clock_time(longest_ms)}. It takes an excerpt for the "
            "start of one, so do not trust these phases or their confidence."
        )
        return [excerpt] if source.duration_ms < _EXCERPT_SHARE * longest_ms else []

    def tracks(
        self, encoded: Encoded, duration: float, outside: Sequence[Span]
    ) -> tuple[dict[str, Track], dict[str, Any]]:
        bundle, causal, edges = self._bundle, self._causal, encoded.vectors.edges
        scores = frame_scores(bundle.recogniser.readout, encoded.vectors.values)
        # A view of the room is no evidence of a phase. But screening looks ahead to find it.
        scores[within(edges[:-1], () if causal else outside)] = np.nan
        decoded = decode(bundle.recogniser, scores, self._step)
        phases, instruments = decoded.causal if causal else decoded.offline
        lost = _without_signal(encoded.blank, self._step, causal)
        phases[lost] = instruments[lost] = np.nan
        return Probabilities(phases, instruments).tracks(
            bundle.labels, bundle.instruments, edges
        ), {
            "prompts": {label: [label] for label in bundle.labels},
            "instruments": bundle.instruments,
            "look_ahead": 0.0 if causal else duration,
            "crop": None,
        }


class PhaseModel:
    """Made by `vidlpro_jax.load` from the output of `vidlpro fit`.

    Attributes:
        labels, instruments: What it names.
        preprocessing: How frames were stored for training, and so how they are read here.
        fingerprint: A hash of the weights.
        provenance: The operations that it and its backbone trained on, which cannot test it.
        synthetic: Whether it trained on synthetic data.
        dtype: The precision of its backbone.
    """

    def __init__(self, bundle: PhaseBundle) -> None:
        self.bundle, self.labels, self.instruments = bundle, bundle.labels, bundle.instruments
        self.preprocessing, self.fingerprint = bundle.backbone.preprocessing, bundle.fingerprint
        self.provenance, self.synthetic = bundle.provenance, bundle.provenance.synthetic
        self.dtype = bundle.backbone.dtype

    def predictor(
        self, step: float | None = None, causal: bool = False, **zero_shot: Any
    ) -> FittedPredictor:
        """The options of a model that needs prompts may be given, if they are empty."""
        if given := [name for name, value in zero_shot.items() if value]:
            raise UserError(f"A phase model knows its phases. Leave out {' and '.join(given)}.")
        return FittedPredictor(self.bundle, step, causal)

    def stream(self, step: float | None = None) -> Stream:
        """Starts a live operation, with a frame every `step` seconds: by default as in training."""
        return self.predictor(step).stream()

    def phases(
        self, video: VideoSource, *, causal: bool = False, step: float | None = None, **options: Any
    ) -> Timeline:
        """The phases and instruments of a recording.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files.
            causal: Each moment is judged from the video up to then, exactly as a `stream` would.
            step: Seconds from one frame to the next. By default, as in training.
            options: `cache`, `progress`, `so_far` and `screen`, as for `Predictor.predict`.
        """
        return self.predictor(step, causal).predict(video, **options)


def load(model: PathLike, dtype: str = "auto") -> PhaseModel:
    return PhaseModel(read_phase_bundle(model, dtype))
