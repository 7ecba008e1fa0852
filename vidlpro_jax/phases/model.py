"""A fitted phase model, ready to use on a recording or on live frames."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import Encoded, encode
from surgical_jax.encoders.frames import VideoFrames, step_times_ms
from surgical_jax.encoders.predictor import Predictor
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, part_of
from surgical_jax.media.cases import as_case
from surgical_jax.media.images import ImageLike
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span, spans_where, total_seconds, within
from surgical_jax.storage.cache import CacheChoice, open_cache
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import clock_time
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, UNFAMILIAR, Track, reason_track
from vidlpro_jax.evaluation.sequence_metrics import segments_of
from vidlpro_jax.phases.arrays import is_array_file, read_features
from vidlpro_jax.phases.backbone import Backbone, GivenFeatures
from vidlpro_jax.phases.bundle import PhaseBundle, read_phase_bundle
from vidlpro_jax.phases.coarse_to_fine import (
    bisected,
    coarse_stride,
    first_ticks,
    nearest,
    open_gaps,
)
from vidlpro_jax.phases.intervals import duration_intervals
from vidlpro_jax.phases.recogniser import (
    Probabilities,
    Recogniser,
    at_step,
    causal_step,
    decode,
    first_state,
    usable_scores,
)
from vidlpro_jax.phases.remaining import Survival
from vidlpro_jax.phases.review import Review
from vidlpro_jax.phases.tracks import as_tracks, together

# A shorter stretch of blank or unfamiliar frames, as when the lens touches tissue, keeps its phase.
LONGEST_BLANK_SECONDS = 10
_STEP_SECONDS = (0.01, 600)
_EXCERPT_SHARE = 0.1  # Of the longest training operation.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What is happening `time` seconds after a stream's first frame.

    Without a signal, or in unfamiliar footage, `label` and `confidence` are None and the
    dictionaries are empty. `tracks` has the probabilities of each further track, such as the steps.
    The operation is as likely as not to end within `remaining_seconds`, and `remaining_low` and
    `remaining_high` are a 90% interval of that time.
    """

    time: float
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    instruments: dict[str, float]
    tracks: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    remaining_seconds: float | None = None
    remaining_low: float | None = None
    remaining_high: float | None = None


class Stream:
    """One operation, live. Each frame costs the same time, and nothing grows."""

    def __init__(self, bundle: PhaseBundle, step_seconds: float) -> None:
        self.step_seconds, self._bundle = step_seconds, bundle
        self._model = at_step(bundle.recogniser, step_seconds)
        self._state = first_state(bundle.recogniser)
        self._further = {k: at_step(x.recogniser, step_seconds) for k, x in bundle.tracks.items()}
        self._states = {k: first_state(x.recogniser) for k, x in bundle.tracks.items()}
        self._survival = Survival.of(bundle.recogniser.workflow)
        self._frames = self._unusable_frames = 0

    def push(self, frame: ImageLike | None) -> Estimate:
        """Takes the next RGB frame, `step_seconds` after the last, or None for a lost one.

        A model that was fitted with `--features` takes the frame's features instead.
        """
        return self.push_features(self._bundle.backbone.live(frame))

    def push_features(self, vector: np.ndarray) -> Estimate:
        bundle, further, before = self._bundle, {}, self._state.total[-1]
        self._state, main = causal_step(self._model, self._state, vector)
        for name, model in self._further.items():
            self._states[name], further[name] = causal_step(model, self._states[name], vector)
        values = together(main, further, bundle.tracks)
        phases, instruments = values[PHASES], values[INSTRUMENTS]
        time = round(self._frames * self.step_seconds, 3)
        self._frames += 1
        usable = self._state.total[-1]
        self._unusable_frames = 0 if usable > before else self._unusable_frames + 1
        is_strange_start = not usable and not np.isnan(vector[0])
        if is_strange_start or self._unusable_frames * self.step_seconds > LONGEST_BLANK_SECONDS:
            return Estimate(time, None, None, {}, {})
        return Estimate(
            time,
            bundle.labels[phases.argmax()],
            float(phases.max()),
            dict(zip(bundle.labels, phases.tolist(), strict=True)),
            dict(zip(bundle.instruments, instruments.tolist(), strict=True)),
            {
                name: dict(zip(model.labels, values[name].tolist(), strict=True))
                for name, model in bundle.tracks.items()
                if not np.isnan(values[name][0])
            },
            *self._survival.remaining(self._state.expected.states, phases),
        )


def withheld(blank: np.ndarray, unfamiliar: np.ndarray, step: float, causal: bool) -> np.ndarray:
    """The ticks with no phase. Live, a stretch is known to be long only after a while."""
    unusable = blank | unfamiliar
    _, starts, stops = segments_of(unusable)
    run = np.repeat(np.arange(len(starts)), stops - starts)
    lasted = (np.arange(len(blank)) + 1 if causal else stops[run]) - starts[run]
    nothing_yet = np.logical_and.accumulate(unusable) if causal else unusable.all()
    return unusable & (lasted * step > LONGEST_BLANK_SECONDS) | unfamiliar & nothing_yet


def _keyframe_ticks(source: VideoFrames, times_ms: np.ndarray) -> np.ndarray:
    return np.unique(np.searchsorted(times_ms, source.recording.keyframes_ms.round()))


class FittedPredictor(Predictor):
    """A phase model at one `step`, in seconds. Unless that is given, not every step is read."""

    encoder: Backbone

    def __init__(self, bundle: PhaseBundle, step: float | None, causal: bool) -> None:
        low, high = _STEP_SECONDS
        if step is not None and not low <= step <= high:
            raise UserError(f"The step is {step}. Give {low} to {high} seconds.")
        self._bundle, self.encoder, self.labels = bundle, bundle.backbone, bundle.labels
        self._step, self._causal = float(step or 1 / self.encoder.preprocessing.fps), causal
        self.settings = {"step": self._step, "causal": causal, "calibrated": True}
        self.settings |= self.encoder.settings() | {"weights": bundle.fingerprint}
        self._recognisers = [bundle.recogniser, *(x.recogniser for x in bundle.tracks.values())]
        # Instruments and events come and go in seconds, and motion is read from nearby frames.
        is_quick = bundle.instruments or not all(x.exclusive for x in bundle.tracks.values())
        has_motion = any(len(x.offline.readout.lags) for x in self._recognisers)
        self._stride = 1
        if not (step or causal or is_quick or has_motion):
            self._stride = coarse_stride((x.workflow for x in self._recognisers), self._step)
        self.settings |= {"coarse_step": self._stride * self._step} if self._stride > 1 else {}

    def stream(self) -> Stream:
        return Stream(self._bundle, self._step)

    def moments(self, source: VideoFrames) -> np.ndarray:
        times = step_times_ms(source.duration_ms, self._step)
        if self._stride == 1:
            return times
        return times[first_ticks(len(times), self._stride, _keyframe_ticks(source, times))]

    def read(
        self,
        source: VideoFrames,
        cache: CacheChoice,
        progress: Progress | None = None,
        so_far: Callable[[Encoded], object] | None = None,
    ) -> Encoded:
        if self._stride == 1:
            return super().read(source, cache, progress, so_far)
        kept, times = open_cache(cache), step_times_ms(source.duration_ms, self._step)
        encoded = super().read(source, kept, part_of(progress, 0, 0.5), so_far)
        # There are passes to spare, since what is read may move a boundary into another gap.
        for number in range(1, self._stride.bit_length() + 3):
            read = np.searchsorted(times / 1000, encoded.vectors.edges[:-1])
            is_open = np.diff(encoded.blank)
            for recogniser in self._recognisers:
                scores, _ = self._scores(recogniser, encoded)
                is_open |= open_gaps(recogniser, scores, self._step, read, self._stride)
            if len(more := bisected(read, is_open, _keyframe_ticks(source, times))) == len(read):
                break
            part = part_of(progress, 1 - 0.5**number, 1 - 0.5 ** (number + 1))
            encoded = encode(self.encoder, source, times[more], kept, part)
        return encoded

    def notices(self, timeline: Timeline, duration: float) -> list[str]:
        name, longest = timeline.case.path.name, float(self._bundle.baseline.seconds)
        found = []
        if seconds := total_seconds([x for x in timeline.segments if x.note == UNFAMILIAR]):
            found.append(
                f"{clock_time(1000 * seconds)} of {name} is unlike the footage that the model "
                "learnt from, and has no phase."
            )
        if duration < _EXCERPT_SHARE * longest and not self._bundle.recogniser.causal.partial_share:
            found.append(
                f"{name} lasts {clock_time(1000 * duration)}, and an earlier release fitted this "
                f"model to whole operations of up to {clock_time(1000 * longest)}. Do not trust "
                "its confidence on an excerpt: run `vidlpro fit` again."
            )
        return found

    def _edges(self, encoded: Encoded) -> np.ndarray:
        """Of every step, whether or not its frame was read."""
        if self._stride == 1:
            return encoded.vectors.edges
        end = encoded.vectors.edges[-1]
        return np.append(step_times_ms(round(1000 * end), self._step) / 1000, end)

    def _scores(self, recogniser: Recogniser, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """For every step, with whether it is blank. They are those of the nearest frame read."""
        rows = nearest(encoded.vectors.edges[:-1], self._edges(encoded)[:-1])
        mode = recogniser.causal if self._causal else recogniser.offline
        scores = usable_scores(recogniser, mode.readout, encoded.vectors.values, self._step)
        return scores[rows], encoded.blank[rows]

    def _decode(
        self, recogniser: Recogniser, encoded: Encoded, outside: Sequence[Span]
    ) -> tuple[Probabilities, np.ndarray, np.ndarray, np.ndarray]:
        """As `decode`, and which steps are blank, and which unfamiliar."""
        (scores, blank), causal = self._scores(recogniser, encoded), self._causal
        unfamiliar = np.isnan(scores[:, 0]) & ~blank
        # A view of the room is no evidence of a phase. But screening looks ahead to find it.
        scores[within(self._edges(encoded)[:-1], () if causal else outside)] = np.nan
        return *decode(recogniser, scores, self._step, causal), blank, unfamiliar

    def _encoded(self, video: VideoSource, cache: CacheChoice) -> Encoded:
        return self.read(VideoFrames(video, self.encoder.preprocessing.folder_fps), cache)

    def review(self, video: VideoSource, cache: CacheChoice = True, **options: Any) -> Review:
        kept, recogniser = open_cache(cache), self._bundle.recogniser
        timeline = self.predict(video, cache=kept, **options)
        _, evidence, *_ = self._decode(recogniser, self._encoded(video, kept), timeline.outside)
        return Review(timeline, recogniser.workflow, self._step, evidence)

    def tracks(
        self, encoded: Encoded, duration: float, outside: Sequence[Span]
    ) -> tuple[dict[str, Track], dict[str, Any]]:
        bundle, causal, edges = self._bundle, self._causal, self._edges(encoded)
        main, evidence, blank, unfamiliar = self._decode(bundle.recogniser, encoded, outside)
        further = {
            name: self._decode(model.recogniser, encoded, outside)[0]
            for name, model in bundle.tracks.items()
        }
        values = together(main, further, bundle.tracks)
        lost = withheld(blank, unfamiliar, self._step, causal)
        intervals = {}
        if not causal:  # They are drawn with the whole recording in view.
            seconds = np.diff(edges) * ~(lost | within(edges[:-1], outside))
            model = bundle.recogniser.workflow, self._step
            ends = duration_intervals(*model, evidence, seconds, values[PHASES].argmax(axis=1))
            intervals = dict(zip(bundle.labels, ends.tolist(), strict=True))
        for each in values.values():
            each[lost] = np.nan
        tracks = as_tracks(values, bundle.labels, bundle.instruments, bundle.tracks, edges)
        if spans := spans_where(lost & unfamiliar, edges):
            tracks[UNFAMILIAR] = reason_track(UNFAMILIAR, spans)
        return tracks, {
            "prompts": {label: [label] for label in bundle.labels},
            "instruments": bundle.instruments,
            "look_ahead": 0.0 if causal else duration,
            "crop": None,
            "intervals": intervals,
        }


class ArrayPredictor(FittedPredictor):
    """For a model that was fitted with `--features`. A file of features stands for a recording."""

    encoder: GivenFeatures

    def _encoded(self, video: VideoSource, cache: CacheChoice) -> Encoded:
        if not is_array_file(path := as_case(video).path):
            raise self.encoder.refusal()
        file = read_features(path, self.encoder.description["features_fps"])
        if (width := file.vectors.shape[1]) != self.encoder.width:
            raise UserError(
                f"{path} has {width} features a frame, and the model takes {self.encoder.width}. "
                "Compute them as for the fit, with a row for each frame."
            )
        duration_ms = round(1000 * file.seconds)
        rows = file.at((times_ms := step_times_ms(duration_ms, self._step)) / 1000)
        return Encoded.of(times_ms, duration_ms, rows, np.isnan(rows[:, 0]))

    def predict(self, video: VideoSource, **options: Any) -> Timeline:
        if options.get("screen"):
            raise UserError("Screening needs pictures, and this model has none. Leave it out.")
        encoded = self._encoded(video, cache=False)
        return self.timeline(as_case(video), encoded, float(encoded.vectors.edges[-1]))


class PhaseModel:
    """Made by `vidlpro_jax.load` from the output of `vidlpro fit`.

    Attributes:
        labels, instruments: What it names.
        tracks: The labels of each further track, such as the steps.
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
        self.tracks = {name: model.labels for name, model in bundle.tracks.items()}

    def predictor(
        self, step: float | None = None, causal: bool = False, **zero_shot: Any
    ) -> FittedPredictor:
        """The options of a model that needs prompts may be given, if they are empty."""
        if given := [name for name, value in zero_shot.items() if value]:
            raise UserError(f"A phase model knows its phases. Leave out {' and '.join(given)}.")
        if isinstance(self.bundle.backbone, GivenFeatures):  # Every row is there already.
            every_step = 1 / self.preprocessing.fps if step is None else step
            return ArrayPredictor(self.bundle, every_step, causal)
        return FittedPredictor(self.bundle, step, causal)

    def stream(self, step: float | None = None) -> Stream:
        """Starts a live operation, with a frame every `step` seconds: by default as in training."""
        return self.predictor(step).stream()

    def phases(
        self, video: VideoSource, *, causal: bool = False, step: float | None = None, **options: Any
    ) -> Timeline:
        """The phases and instruments of a recording.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files. For a
                model that was fitted with `--features`, a .npy or .npz file of those.
            causal: Each moment is judged from the video up to then, exactly as a `stream` would.
            step: Seconds from one frame to the next. By default it is as in training, and frames
                are passed over where the phase is clear.
            options: `cache`, `progress`, `so_far` and `screen`, as for `Predictor.predict`.
        """
        return self.predictor(step, causal).predict(video, **options)

    def review(self, video: VideoSource, *, step: float | None = None, **options: Any) -> Review:
        """Starts a guided review of a recording. The arguments are as for `phases`."""
        return self.predictor(step).review(video, **options)


def load(model: PathLike, dtype: str = "auto") -> PhaseModel:
    return PhaseModel(read_phase_bundle(model, dtype))
