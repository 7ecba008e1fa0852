"""A phase model's predictions and scores, beside its controls', and their cross-validation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.timeline.track import PHASES, Track
from vidlpro_jax.evaluation.scoring import Compared, score_tracks
from vidlpro_jax.phases.elapsed_time import (
    ElapsedTimeBaseline,
    elapsed_time_shares,
    fit_elapsed_time,
)
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures
from vidlpro_jax.phases.recogniser import Probabilities, Recogniser, decode, frame_scores

MODES = ("offline", "causal")
CONTROLS = ("each_frame", "elapsed_share", "elapsed_time")


class Prediction(NamedTuple):
    """A video's true tracks, and those of each of `MODES` and `CONTROLS`."""

    video: LabelledFeatures
    truth: Mapping[str, Track]
    methods: dict[str, Mapping[str, Track]]


def predict(
    recogniser: Recogniser,
    baseline: ElapsedTimeBaseline,
    video: LabelledFeatures,
    labels: Sequence[str],
    instruments: Sequence[str],
) -> Prediction:
    """`labels` may go on past those that the model knows."""
    scores = video.on_every_tick(frame_scores(recogniser.readout, video.features()), np.nan)
    edges, count = np.arange(len(scores) + 1) * video.step_seconds, len(recogniser.alone.bias)

    def tracks(values: np.ndarray, phases: int) -> Mapping[str, Track]:
        """From a row for each labelled frame, with that many phases and then the instruments."""
        rows = video.on_every_tick(values.astype(np.float32), np.nan)
        return Probabilities(*np.hsplit(rows, [phases])).tracks(labels[:phases], instruments, edges)

    decoded = decode(recogniser, scores, video.step_seconds)._asdict()
    methods = {
        name: tracks(np.hstack(found)[video.ticks], count) for name, found in decoded.items()
    }
    for name, causal in (("elapsed_share", False), ("elapsed_time", True)):
        methods[name] = tracks(elapsed_time_shares(baseline, video, causal), count)
    targets = video.targets(len(labels))
    truth = tracks(np.where(targets == UNKNOWN, np.nan, targets), len(labels))
    return Prediction(video, truth, methods)


def score_predictions(
    predictions: Sequence[Prediction], causal: bool = False, relaxed_seconds: float = 0
) -> dict[str, Any]:
    """One mode's scores, with both under `by_mode` and the controls' under `baselines`."""

    def score(method: str) -> dict[str, Any]:
        videos = {
            video.name: Compared(video.seconds, truth, methods[method])
            for video, truth, methods in predictions
        }
        labels = predictions[0].truth[PHASES].labels
        return score_tracks(videos, labels, relaxed_seconds, calibrated=method in MODES)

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
    videos: Sequence[LabelledFeatures],
    labels: Sequence[str],
    instruments: Sequence[str],
    folds: int,
) -> list[Prediction]:
    """For every whole video. Scattered frames are not tested, but leave with their operation."""
    operations = sorted({video.operation for video in videos if not video.scattered})
    found = {}
    for fold in tqdm(range(folds), "Cross-validation", unit="fold", leave=False, disable=None):
        held_out = set(operations[fold::folds])
        training = [video for video in videos if video.operation not in held_out]
        fitted = fit_recogniser(training, len(labels)), fit_elapsed_time(training, len(labels))
        for video in videos:
            if video.operation in held_out and not video.scattered:
                found[video] = predict(*fitted, video, labels, instruments)
    return [found[video] for video in videos if video in found]
