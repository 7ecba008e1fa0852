"""A coarse reading against every step, and the time that `vidlpro live` says remains.

    python -m benchmarks.phase_models_in_time records RECORDS VIDEOS
    python -m benchmarks.phase_models_in_time simulated LABELS

RECORDS are labelled operations, each left out in turn, and VIDEOS has each as NAME.mp4. LABELS has
a label file for each operation: half train and half are tested, on simulated features.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.phase_models import operations
from benchmarks.simulated_operations import LAYOUT, read_sequences
from input_pipeline.phases.sequences import read_labelled_records
from surgical_jax.encoders.frames import VideoFrames
from vidlpro_jax.phases.backbone import load_backbone
from vidlpro_jax.phases.bundle import PhaseBundle
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting.fit import DEFAULT_BACKBONE
from vidlpro_jax.phases.fitting.records import Chosen, labelled_features
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures
from vidlpro_jax.phases.model import FittedPredictor
from vidlpro_jax.phases.recogniser import Recogniser, at_step, causal_step, first_state
from vidlpro_jax.phases.remaining import Survival

_SIMULATED_STEP = 4
_COLUMNS = "Minutes off, and for the control; percent in the interval; its width:"


def remaining_scores(
    recogniser: Recogniser, training: Sequence[LabelledFeatures], video: LabelledFeatures
) -> list[float]:
    """The control is the median length of `training`, less the elapsed time."""
    model, state, found = at_step(recogniser, video.step_seconds), first_state(recogniser), []
    survival = Survival.of(recogniser.workflow)
    for features in video.features():
        state, now = causal_step(model, state, features)
        found.append(survival.remaining(state.expected.states, now.phases))
    (median, low, high), elapsed = np.transpose(found) / 60, video.seconds / 60
    truth = elapsed[-1] + video.step_seconds / 60 - elapsed
    control = np.maximum(np.median([each.seconds[-1] for each in training]) / 60 - elapsed, 0)
    errors = [np.abs(each - truth).mean() for each in (median, control)]
    return [*errors, 100 * np.mean((low <= truth) & (truth <= high)), np.median(high - low)]


def on_records(path: Path, folder: Path) -> None:
    records, backbone = read_labelled_records(path), load_backbone(DEFAULT_BACKBONE)
    backbone = backbone.with_regions() if records.instruments else backbone
    chosen = [Chosen(records, each, each.operation) for each in records.sequences]
    backbone, labels = backbone.reading(chosen[0].preprocessing), records.labels
    videos = [
        dataclasses.replace(each, instruments=each.instruments[:, :0])
        for each in labelled_features(chosen, labels, records.instruments, backbone, cache=True)
    ]
    for video in videos:
        others = [each for each in videos if each.operation != video.operation]
        recogniser = fit_recogniser(others, len(labels), backbone.layout)
        baseline = fit_elapsed_time(others, len(labels))
        bundle = PhaseBundle(labels, [], backbone.provenance, backbone, recogniser, baseline)
        for step in (video.step_seconds, None):
            predictor, file = FittedPredictor(bundle, step, False), folder / f"{video.name}.mp4"
            found = predictor.predict(file).main.labels_at(video.seconds)
            right = np.mean(found == np.array(labels)[video.phases])
            read = len(predictor.read(VideoFrames(file), cache=True).blank)
            print(f"{video.name}, step {step}: {right:.1%} right from {read} frames")
        print(_COLUMNS, np.round(remaining_scores(recogniser, others, video), 1), flush=True)


def on_simulated(path: Path) -> None:
    sequences = read_sequences(path)
    count, half = max(each.max() for each in sequences) + 1, len(sequences) // 2
    with tempfile.TemporaryDirectory() as folder:
        videos = operations(sequences, count, range(len(sequences)), _SIMULATED_STEP, Path(folder))
        recogniser = fit_recogniser(videos[:half], count, LAYOUT)
        found = [remaining_scores(recogniser, videos[:half], each) for each in videos[half:]]
    print(_COLUMNS, np.mean(found, axis=0).round(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["records", "simulated"])
    parser.add_argument("paths", type=Path, nargs="+")
    args = parser.parse_args()
    (on_records if args.data == "records" else on_simulated)(*args.paths)


if __name__ == "__main__":
    main()
