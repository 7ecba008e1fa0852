"""A phase model's predictions and scores, beside its controls', and their cross-validation."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track, TrackNames
from vidlpro_jax.evaluation.scoring import Compared, score_tracks
from vidlpro_jax.phases.elapsed_time import (
    ElapsedTimeBaseline,
    elapsed_time_shares,
)
from vidlpro_jax.phases.fitting.durations import duration_scores
from vidlpro_jax.phases.fitting.start import Start
from vidlpro_jax.phases.fitting.tracks import fit_tracks
from vidlpro_jax.phases.frame_scores import Layout, Readout, are_unfamiliar
from vidlpro_jax.phases.hmm import pool_ticks
from vidlpro_jax.phases.intervals import duration_intervals
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures
from vidlpro_jax.phases.model import withheld
from vidlpro_jax.phases.recogniser import (
    Probabilities,
    Recogniser,
    decode,
    each_frame,
    order_only,
    usable_scores,
)
from vidlpro_jax.phases.review import Guide, simulated_review
from vidlpro_jax.phases.tracks import TrackModels, apart, as_tracks, together

MODES = ("offline", "causal")
CONTROLS = ("each_frame", "order_only", "elapsed_share", "elapsed_time")
ANSWERS = (0, 3, 5, 10, 20)
_REVIEWED_VIDEOS, _REVIEWED_TICKS = 40, 1500


class Prediction(NamedTuple):
    """A video's true tracks, and those of each of `MODES` and `CONTROLS`.

    `unfamiliar` counts the frames to which a timeline would give no phase for that reason. `guide`
    starts a review, with the pictures or without, and gives its true phases. `intervals` are those
    of the offline durations, within the labelled time.
    """

    video: LabelledFeatures
    truth: Mapping[str, Track]
    methods: dict[str, Mapping[str, Track]]
    unfamiliar: int
    guide: Callable[[bool], tuple[Guide, np.ndarray]]
    intervals: np.ndarray

    def durations(self, mode: str) -> np.ndarray:
        """[phases, 4]: the true and the predicted seconds, and the interval's ends or NaN."""
        video, count = self.video, len(self.truth[PHASES].labels)
        best = self.methods[mode][PHASES].values[video.ticks].argmax(axis=1)
        seconds = [
            video.step_seconds * np.bincount(x, minlength=count) for x in (video.phases, best)
        ]
        ends = np.pad(self.intervals, ((0, count - len(self.intervals)), (0, 0)))
        return np.column_stack([*seconds, ends if mode == "offline" else np.nan * ends])


def _by_method(
    recogniser: Recogniser,
    baseline: ElapsedTimeBaseline,
    video: LabelledFeatures,
    features: np.ndarray,
) -> tuple[dict[str, Probabilities], np.ndarray]:
    """What each of `MODES` and `CONTROLS` finds at every tick, and the offline evidence."""
    step = video.step_seconds

    def scores(readout: Readout) -> np.ndarray:
        found = usable_scores(recogniser, readout, features, step, video.ticks)
        return video.on_every_tick(found, np.nan)

    offline, evidence = decode(recogniser, scores(recogniser.offline.readout), step, causal=False)
    found = {
        "offline": offline,
        "causal": decode(recogniser, scores(recogniser.causal.readout), step, causal=True)[0],
        "each_frame": each_frame(recogniser, scores(recogniser.readout)),
        "order_only": order_only(recogniser, len(evidence), step),
    }
    for name, causal in (("elapsed_share", False), ("elapsed_time", True)):
        shares = video.on_every_tick(elapsed_time_shares(baseline, video, causal), np.nan)
        found[name] = Probabilities(*np.hsplit(shares, [evidence.shape[1]]))
    return found, evidence


def predict(
    recogniser: Recogniser,
    baseline: ElapsedTimeBaseline,
    video: LabelledFeatures,
    labels: Sequence[str],
    instruments: Sequence[str],
    models: TrackModels | None = None,
    tracks: Mapping[str, TrackNames] | None = None,
) -> Prediction:
    """`labels`, and those of the video's further `tracks`, may go on past those of the model."""
    features, step, count = video.features(), video.step_seconds, len(recogniser.alone.bias)
    edges, models = np.arange(np.asarray(video.ticks)[-1] + 2) * step, models or {}
    main, evidence = _by_method(recogniser, baseline, video, features)
    further = {
        k: _by_method(x.recogniser, x.baseline, video, features)[0] for k, x in models.items()
    }
    methods: dict[str, Mapping[str, Track]] = {}
    for method, found in main.items():
        own = {name: its[method] for name, its in further.items()}
        # A control's steps stay its own, whatever phase it names.
        values = (together if method in MODES else apart)(found, own, models)
        for name, rows in values.items():
            values[name] = video.on_every_tick(rows[video.ticks].astype(np.float32), np.nan)
        methods[method] = as_tracks(values, labels[:count], instruments, models, edges)

    def true_track(flags: np.ndarray, names: Sequence[str], exclusive: bool) -> Track:
        is_known = (flags == 1).any(axis=1, keepdims=True) if exclusive else flags != UNKNOWN
        rows = np.where(is_known, flags == 1, np.nan).astype(np.float32)
        return Track(names, edges, video.on_every_tick(rows, np.nan), exclusive)

    truth = {
        PHASES: true_track(np.eye(len(labels))[video.phases], labels, True),
        INSTRUMENTS: true_track(video.instruments, instruments, False),
        **{name: true_track(video.tracks[name], *its) for name, its in (tracks or {}).items()},
    }
    strange = video.on_every_tick(
        are_unfamiliar(recogniser.familiar, recogniser.layout, features), 0
    )
    lost = withheld(np.zeros_like(strange), strange, step, causal=False)
    (pooled, stride), workflow = pool_ticks(evidence, _REVIEWED_TICKS), recogniser.workflow

    def guide(with_pictures: bool) -> tuple[Guide, np.ndarray]:
        phases = video.on_every_tick(video.phases, UNKNOWN)[::stride]
        askable = (phases != UNKNOWN) & (phases < count)
        return Guide(workflow, stride * step, with_pictures * pooled, askable), phases

    seconds = step * (video.on_every_tick(video.phases, UNKNOWN) != UNKNOWN)
    best = methods["offline"][PHASES].values.argmax(axis=1)
    intervals = duration_intervals(workflow, step, evidence, seconds, best)
    return Prediction(video, truth, methods, int(lost.sum()), guide, intervals)


def review_scores(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """By the number of answers, from a simulated reviewer who knows the labels."""
    some = predictions[:: math.ceil(len(predictions) / _REVIEWED_VIDEOS)]
    seeing, blind = (
        np.array([simulated_review(*each.guide(pictures), ANSWERS) for each in some])
        for pictures in (True, False)
    )
    return {
        str(count): {
            "accuracy": seeing[:, row, 0].mean().item(),
            "worst_accuracy": seeing[:, row, 0].min().item(),
            "expected_accuracy": seeing[:, row, 1].mean().item(),
            "order_only": blind[:, row, 0].mean().item(),
        }
        for row, count in enumerate(ANSWERS)
    }


def score_predictions(
    predictions: Sequence[Prediction], causal: bool = False, relaxed_seconds: float = 0
) -> dict[str, Any]:
    """One mode's scores, with both under `by_mode` and the controls' under `baselines`."""
    labels, chosen = predictions[0].truth[PHASES].labels, "causal" if causal else "offline"

    def score(method: str) -> dict[str, Any]:
        videos = {
            each.video.name: Compared(each.video.seconds, each.truth, each.methods[method])
            for each in predictions
        }
        return score_tracks(videos, labels, relaxed_seconds, calibrated=method in MODES)

    by_mode = {mode: score(mode) for mode in MODES}
    headline = by_mode[chosen]
    baselines = headline["baselines"] | {name: score(name) for name in CONTROLS}
    unfamiliar = sum(each.unfamiliar for each in predictions) / headline["count"]
    found = {"causal": causal, "baselines": baselines, "by_mode": by_mode, "unfamiliar": unfamiliar}
    durations = np.array([each.durations(chosen) for each in predictions])
    return headline | found | duration_scores(durations, labels)


_ONE_EACH_UP_TO, _USUAL_FOLDS = 8, 5


def fold_count(operations: int, asked: int | None) -> int:
    if asked is None:
        return operations if operations <= _ONE_EACH_UP_TO else _USUAL_FOLDS
    if not 2 <= asked <= operations:
        raise UserError(
            f"--folds is {asked}, and there are {operations} whole operations. Give 2 to "
            f"{operations}, or leave it out."
        )
    return asked


def cross_validate(
    videos: Sequence[LabelledFeatures],
    labels: Sequence[str],
    instruments: Sequence[str],
    layout: Layout,
    folds: int,
    tracks: Mapping[str, TrackNames] | None = None,
    starts: Mapping[str, Start] | None = None,
) -> list[Prediction]:
    """For every whole video. Scattered frames are not tested, but leave with their operation."""
    operations = sorted({video.operation for video in videos if not video.scattered})
    found = {}
    for fold in tqdm(range(folds), "Cross-validation", unit="fold", leave=False, disable=None):
        held_out = set(operations[fold::folds])
        training = [video for video in videos if video.operation not in held_out]
        recogniser, baseline, models = fit_tracks(
            training, len(labels), layout, tracks or {}, starts or {}
        )
        for video in videos:
            if video.operation in held_out and not video.scattered:
                found[video] = predict(
                    recogniser, baseline, video, labels, instruments, models, tracks
                )
    return [found[video] for video in videos if video in found]
