"""What `vidlpro fit` does not report: excerpts, and a guided review with mistakes.

    python -m benchmarks.phase_models_in_use records RECORDS
    python -m benchmarks.phase_models_in_use bypasses LABELS

RECORDS are labelled operations, each left out in turn. LABELS are MultiBypass140's JSON files: ten
train and the rest are reviewed, on simulated features.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.phase_models import operations
from benchmarks.simulated_operations import LAYOUT
from input_pipeline.phases.sequences import read_labelled_records
from surgical_jax.storage.files import read_json
from vidlpro_jax.phases.backbone import load_backbone
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting.fit import DEFAULT_BACKBONE
from vidlpro_jax.phases.fitting.records import Chosen, labelled_features
from vidlpro_jax.phases.fitting.scores import ANSWERS, Prediction, predict, score_predictions
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures
from vidlpro_jax.phases.review import simulated_review

_EXCERPT_SECONDS = (60, 300)
_MISTAKES, _TRAINING_BYPASSES, _BYPASS_STEP = 0.1, 10, 4


def excerpts(video: LabelledFeatures, seconds: float) -> Iterator[LabelledFeatures]:
    """Back to back, over the whole video."""
    pieces, ticks = np.divmod(np.asarray(video.ticks), round(seconds / video.step_seconds))
    features = video.features()
    for piece in np.unique(pieces):
        rows = pieces == piece
        labels = {"phases": video.phases[rows], "instruments": video.instruments[rows]}
        own = {"name": f"{video.name}-{piece}", "features": features[rows].copy}
        yield dataclasses.replace(video, ticks=ticks[rows], **labels, **own)


def print_reviews(predictions: Sequence[Prediction], count: int, repeats: int) -> None:
    """A mistaken answer is any other phase. Asked again, the reviewer is right."""
    rng = np.random.default_rng(0)
    print("Answers", ANSWERS)
    for name, pictures, share in (("True", 1, 0), ("Mistaken", 1, _MISTAKES), ("No picture", 0, 0)):
        found = []
        for each in list(predictions) * (repeats if share else 1):
            guide, truth = each.guide(bool(pictures))
            shifts = rng.integers(1, count, len(truth)) * (rng.random(len(truth)) < share)
            found.append(simulated_review(guide, truth, ANSWERS, (truth + shifts) % count))
        right, expected = 100 * np.transpose(found)
        rows = right.mean(axis=1), right.min(axis=1), expected.mean(axis=1)
        print(name, "mean {}, worst {}, expected {}".format(*np.round(rows, 1)), flush=True)


def on_records(path: Path) -> None:
    records, backbone = read_labelled_records(path), load_backbone(DEFAULT_BACKBONE)
    backbone = backbone.with_regions() if records.instruments else backbone
    names, count = (records.labels, records.instruments), len(records.labels)
    chosen = [Chosen(records, each, each.operation) for each in records.sequences]
    videos, whole = labelled_features(chosen, *names, backbone, cache=True), []
    for operation in sorted({video.operation for video in videos}):
        others = [video for video in videos if video.operation != operation]
        fitted = fit_recogniser(others, count, backbone.layout), fit_elapsed_time(others, count)
        own = [video for video in videos if video.operation == operation]
        whole += [predict(*fitted, video, *names) for video in own]
        for seconds in _EXCERPT_SECONDS:
            found = [predict(*fitted, x, *names) for each in own for x in excerpts(each, seconds)]
            results = score_predictions(found)
            methods = results["by_mode"] | results["baselines"]
            cells = (f"{name} {scores['accuracy']:.1%}" for name, scores in methods.items())
            confidence = f"confidence {results['calibration']['confidence']:.1%}"
            print(f"{operation}, {seconds} s: {confidence}", *cells, sep=", ", flush=True)
    print_reviews(whole, count, repeats=10)


def on_bypasses(path: Path) -> None:
    files, sequences = [read_json(file)["phases"] for file in sorted(path.rglob("*.json"))], []
    labels = sorted({row["label_name"] for rows in files for row in rows})
    for rows in files:
        phases = np.full(int(max(row["end"] for row in rows)) // 1000, -1)
        for row in rows:
            phases[int(row["start"]) // 1000 : int(row["end"]) // 1000] = labels.index(
                row["label_name"]
            )
        sequences.append(phases[phases >= 0])
    with tempfile.TemporaryDirectory() as folder:
        count = len(labels)
        videos = operations(sequences, count, range(len(files)), _BYPASS_STEP, Path(folder))
        training, tested = videos[:_TRAINING_BYPASSES], videos[_TRAINING_BYPASSES:]
        fitted = fit_recogniser(training, count, LAYOUT), fit_elapsed_time(training, count)
        print_reviews([predict(*fitted, video, labels, []) for video in tested], count, repeats=1)


def main() -> None:
    runs, parser = (
        {"records": on_records, "bypasses": on_bypasses},
        argparse.ArgumentParser(description=__doc__),
    )
    parser.add_argument("data", choices=runs)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    runs[args.data](args.path)


if __name__ == "__main__":
    main()
