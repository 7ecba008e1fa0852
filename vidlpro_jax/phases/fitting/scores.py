"""Scores of a phase model's predictions, each beside the controls' scores on the same frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from vidlpro_jax.evaluation.instrument_metrics import instrument_scores
from vidlpro_jax.evaluation.sequence_metrics import sequence_scores
from vidlpro_jax.phases.elapsed_time import (
    ElapsedTimeBaseline,
    elapsed_time_shares,
    fit_elapsed_time,
)
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures
from vidlpro_jax.phases.recogniser import Probabilities, Recogniser, decode, frame_scores

MODES = ("offline", "causal")
CONTROLS = ("each_frame", "elapsed_share", "elapsed_time")
_CONFIDENCE_BINS = 10


class Prediction(NamedTuple):
    """For each of `MODES` and `CONTROLS`, the probabilities at the video's labelled frames."""

    video: LabelledFeatures
    methods: dict[str, Probabilities]


def predict(
    recogniser: Recogniser, clock: ElapsedTimeBaseline, video: LabelledFeatures
) -> Prediction:
    scores = video.on_every_tick(frame_scores(recogniser.readout, video.features()), np.nan)
    decoded = decode(recogniser, scores, video.step_seconds)
    methods = {
        name: Probabilities(*(part[video.ticks].astype(np.float32) for part in found))
        for name, found in decoded._asdict().items()
    }
    count = decoded.offline.phases.shape[1]
    for name, causal in (("elapsed_share", False), ("elapsed_time", True)):
        shares = elapsed_time_shares(clock, video, causal).astype(np.float32)
        methods[name] = Probabilities(shares[:, :count], shares[:, count:])
    return Prediction(video, methods)


def calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The expected calibration error over ten equal ranges of confidence, and those ranges."""
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    rows = [
        {
            "count": int((bins == index).sum()),
            "confidence": float(confidence[bins == index].mean(dtype=float)),
            "accuracy": float(right[bins == index].mean()),
        }
        for index in np.unique(bins)
    ]
    error = sum(row["count"] * abs(row["confidence"] - row["accuracy"]) for row in rows)
    return {
        "error": error / len(right),
        "confidence": float(confidence.mean(dtype=float)),
        "bins": rows,
    }


def score_predictions(
    predictions: Sequence[Prediction],
    labels: Sequence[str],
    instruments: Sequence[str],
    causal: bool = False,
    relaxed_seconds: float = 0,
) -> dict[str, Any]:
    """One mode's scores, with both under `by_mode` and the controls' under `baselines`."""
    videos = [each.video for each in predictions]
    truth = np.concatenate([video.phases for video in videos])
    presence = np.concatenate([video.instruments for video in videos])
    times_ms = 1000 * np.concatenate([video.seconds for video in videos])
    numbers = np.repeat(np.arange(len(videos)), [len(video.phases) for video in videos])

    def named(scores: dict[str, Any]) -> dict[str, Any]:
        """Videos are scored by number, which is much quicker than by name."""
        by_video = {videos[int(number)].name: row for number, row in scores["by_video"].items()}
        relaxed = {"relaxed": named(scores["relaxed"])} if "relaxed" in scores else {}
        return scores | {"by_video": by_video} | relaxed

    def score(method: str) -> dict[str, Any]:
        found = (each.methods[method] for each in predictions)
        phases, in_view = map(np.concatenate, zip(*found, strict=True))
        guesses = phases.argmax(axis=1)
        scores = named(sequence_scores(truth, guesses, numbers, labels, times_ms, relaxed_seconds))
        if method in MODES:
            scores["calibration"] = calibration(phases.max(axis=1), guesses == truth)
        if (presence == 1).any():
            tools = instrument_scores(presence, in_view, numbers, instruments)
            scores["instruments"] = named(tools)
        return scores

    by_mode = {mode: score(mode) for mode in MODES}
    headline = by_mode["causal" if causal else "offline"]
    baselines = headline["baselines"] | {name: score(name) for name in CONTROLS}
    return headline | {"causal": causal, "baselines": baselines, "by_mode": by_mode}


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
    videos: Sequence[LabelledFeatures], phase_count: int, folds: int
) -> list[Prediction]:
    """For every whole video. Scattered frames are not tested, but leave with their operation."""
    operations = sorted({video.operation for video in videos if not video.scattered})
    found = {}
    for fold in tqdm(range(folds), "Cross-validation", unit="fold", leave=False, disable=None):
        held_out = set(operations[fold::folds])
        training = [video for video in videos if video.operation not in held_out]
        recogniser, clock = (
            fit_recogniser(training, phase_count),
            fit_elapsed_time(training, phase_count),
        )
        for video in videos:
            if video.operation in held_out and not video.scattered:
                found[video] = predict(recogniser, clock, video)
    return [found[video] for video in videos if video in found]
