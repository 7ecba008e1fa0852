"""A fitted phase model, ready to use on a recording or on live frames."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.cases import as_case
from surgical_jax.media.gaps import Gap
from surgical_jax.media.images import ImageLike, read_image
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.video import Recording
from surgical_jax.nn.prediction import unusual_dtype
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import clock_time
from vidlpro_jax.evaluation.sequence_metrics import segments_of
from vidlpro_jax.inference.outside import Screen, screen_first, within
from vidlpro_jax.inference.sliding_windows import Progress, steps_between_reports
from vidlpro_jax.inference.timeline import Timeline
from vidlpro_jax.phases import features
from vidlpro_jax.phases.bundle import PhaseBundle, read_phase_bundle
from vidlpro_jax.phases.recogniser import at_step, causal_step, decode, first_state, frame_scores
from vidlpro_jax.phases.recording_features import recording_features, step_edges

logger = logging.getLogger(__name__)

# The phase goes on through a shorter blackout, as when the lens touches tissue.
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
        stored = features.as_stored(picture, bundle.preprocessing)
        vector = features.live_features(bundle.backbone, stored)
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
        self.preprocessing, self.fingerprint = bundle.preprocessing, bundle.fingerprint
        self.provenance, self.synthetic = bundle.provenance, bundle.provenance.synthetic
        self.dtype = bundle.backbone.dtype

    def _step_seconds(self, step: float | None) -> float:
        low, high = _STEP_SECONDS
        if step is not None and not low <= step <= high:
            raise UserError(f"The step is {step}. Give {low} to {high} seconds.")
        return step or 1 / self.preprocessing["fps"]

    def stream(self, step: float | None = None) -> Stream:
        """Starts a live operation, with a frame every `step` seconds: by default as in training."""
        return Stream(self.bundle, self._step_seconds(step))

    def _reporting(
        self, rows: Iterator[np.ndarray], count: int, so_far: Callable[[np.ndarray], object]
    ) -> Iterator[np.ndarray]:
        """Passes the features on, and calls `so_far` with the scores of all that have passed."""
        stages = []
        while stage := list(itertools.islice(rows, steps_between_reports(count))):
            yield from stage
            stages.append(frame_scores(self.bundle.recogniser.readout, np.stack(stage)))
            so_far(np.concatenate(stages))

    def phases(
        self,
        video: VideoSource,
        *,
        causal: bool = False,
        step: float | None = None,
        cache: bool | PathLike = True,
        progress: Progress | None = None,
        so_far: Callable[[Timeline], object] | None = None,
        screen: Screen | None = None,
    ) -> Timeline:
        """The phases and instruments of a video, a folder of frames, a Case or a list of its parts.

        Args:
            causal: Each moment is judged from the video up to then, exactly as a `stream` would.
            step: Seconds from one frame to the next. By default, as in training.
            cache: A folder for the features, True for the user's cache folder, or False.
            progress: Called with the share of the video that has been read.
            so_far: Called now and then with the timeline of that share. The cache skips both.
            screen: A `Screener`. What it finds outside the body is marked, and gets no phase.
        """
        case, seconds = as_case(video), self._step_seconds(step)
        recording = Recording(case, self.preprocessing["folder_fps"])
        duration = recording.info.duration_ms / 1000
        longest = float(self.bundle.clock.seconds)
        if duration < _EXCERPT_SHARE * longest:
            logger.warning(
                "%s lasts %s, and the model learnt from whole operations of up to %s. It takes an "
                "excerpt for the start of one, so do not trust these phases or their confidence.",
                case.path.name,
                clock_time(1000 * duration),
                clock_time(1000 * longest),
            )
        times = step_edges(duration, seconds)
        outside, progress = screen_first(screen, recording, cache, progress)

        def timeline_of(scores: np.ndarray, gaps: Sequence[Gap] = ()) -> Timeline:
            # A view of the room is no evidence of a phase. But screening looks ahead to find it.
            ignored = within(times[: len(scores)].round(3), () if causal else outside)
            evidence = np.where(ignored[:, None], np.nan, scores)
            decoded = decode(self.bundle.recogniser, evidence, seconds)
            phases, instruments = decoded.causal if causal else decoded.offline
            lost = _without_signal(np.isnan(scores[:, 0]), seconds, causal)
            phases[lost] = instruments[lost] = np.nan
            return Timeline(
                video=case.path,
                prompts={label: [label] for label in self.labels},
                edges=np.minimum(times[: len(scores) + 1], duration).round(3),
                probabilities=phases,
                look_ahead=0.0 if causal else duration,
                crop=None,
                settings={
                    "step": seconds,
                    "causal": causal,
                    "calibrated": True,
                    "instruments": self.instruments,
                    "weights": self.fingerprint,
                    "synthetic": self.synthetic,
                    **unusual_dtype(self),
                },
                instruments=dict(zip(self.instruments, instruments.T, strict=True)),
                gaps=gaps,
                parts=recording.spans if len(case.parts) > 1 else (),
            ).screened(screen, outside)

        def reporting(rows: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
            if so_far is None:
                return rows
            return self._reporting(rows, len(times) - 1, lambda some: so_far(timeline_of(some)))

        with features.features_folder(cache) as folder:
            reader = self.bundle.backbone, self.preprocessing, recording
            found, gaps = recording_features(*reader, times[:-1], folder, progress, reporting)
            return timeline_of(frame_scores(self.bundle.recogniser.readout, found), gaps)


def load(model: PathLike, dtype: str = "auto") -> PhaseModel:
    return PhaseModel(read_phase_bundle(model, dtype))
