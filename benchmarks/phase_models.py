"""The phase model on simulated features: against a TCN, and as the operations grow in number.

    python -m benchmarks.phase_models tcn LABELS --train 40 --validation 8
    python -m benchmarks.phase_models scale LABELS 50 500

LABELS holds a phase file for each operation, with a row a second. The features are simulated, so
the scores compare the two models of time and say nothing about real video.
"""

import argparse
import functools
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.simulated_operations import LAYOUT, read_sequences, simulate
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting.scores import cross_validate, fold_count, predict, score_predictions
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures

TESTED = 32


def operations(
    sequences: Sequence[np.ndarray], classes: int, seeds: range, step: int, folder: Path
) -> list[LabelledFeatures]:
    """One for each seed. Label sequences repeat, with new features, if there are too few."""
    videos = []
    for seed in seeds:
        phases, path = sequences[seed % len(sequences)], folder / f"{seed}.npy"
        np.save(path, simulate(phases, classes, seed)[::step])
        phases, read = phases[::step], functools.partial(np.load, path)
        none, ticks = np.zeros((len(phases), 0), np.int8), np.arange(len(phases))
        videos.append(LabelledFeatures(str(seed), str(seed), read, phases, none, ticks, step))
    return videos


def our_accuracies(
    training: Sequence[LabelledFeatures], tested: Sequence[LabelledFeatures], classes: int
) -> dict[str, float]:
    fitted = fit_recogniser(training, classes, LAYOUT), fit_elapsed_time(training, classes)
    labels = list(map(str, range(classes)))
    results = score_predictions([predict(*fitted, video, labels, []) for video in tested])
    methods = results["by_mode"] | results["baselines"]
    return {name: scores["video_accuracy"] for name, scores in methods.items()}


def tcn_accuracies(*splits: Sequence[LabelledFeatures], classes: int) -> dict[str, float]:
    from benchmarks.baselines.torch_tcn import train_tcn

    training, validation, tested = ([(v.features(), v.phases) for v in each] for each in splits)
    found = {}
    for name, causal in (("offline", False), ("causal", True)):
        predict = train_tcn(training, validation, classes, causal)
        found[name] = float(np.mean([np.mean(predict(x) == y) for x, y in tested]))
    return found


def compare(args: argparse.Namespace, folder: Path) -> None:
    """The first sequences train, the next choose the TCN's checkpoint, and the rest test."""
    sequences = read_sequences(args.labels)
    make = functools.partial(operations, step=args.step, folder=folder)
    classes, held_out = max(map(max, sequences)) + 1, args.train + args.validation
    training = make(sequences[: args.train], classes, range(40))
    validation = make(sequences[args.train : held_out], classes, range(400, 408))
    tested = make(sequences[held_out:], classes, range(800, 800 + TESTED))
    for count in (40, 4):
        found = {"ours": our_accuracies(training[:count], tested, classes)}
        if not args.without_tcn:
            found["TCN"] = tcn_accuracies(training[:count], validation, tested, classes=classes)
        for name, scores in found.items():
            cells = ", ".join(f"{mode} {score:.1%}" for mode, score in scores.items())
            print(f"{count} operations, {name}: {cells}", flush=True)


def scale(args: argparse.Namespace, folder: Path) -> None:
    """All that `vidlpro fit` computes from kept features. Peak memory is the process's so far."""
    sequences = read_sequences(args.labels)
    classes = max(map(max, sequences)) + 1
    for count in sorted(args.operations):
        videos, start = operations(sequences, classes, range(count), 1, folder), time.process_time()
        predictions = cross_validate(
            videos, list(map(str, range(classes))), [], LAYOUT, fold_count(count, None)
        )
        fit_recogniser(videos, classes, LAYOUT)
        scores = score_predictions(predictions)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{count} operations, {scores['count']:,} frames: {time.process_time() - start:.0f} "
            f"CPU seconds, {peak:.2f} GB, {scores['video_accuracy']:.1%} right",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    tcn, growing = commands.add_parser("tcn"), commands.add_parser("scale")
    for command, run in ((tcn, compare), (growing, scale)):
        command.add_argument("labels", type=Path)
        command.set_defaults(run=run)
    tcn.add_argument("--train", type=int, required=True, help="how many sequences train")
    tcn.add_argument("--validation", type=int, required=True, help="how many validate the TCN")
    tcn.add_argument("--step", type=int, default=2, help="seconds between frames")
    tcn.add_argument("--without_tcn", action="store_true")
    growing.add_argument("operations", type=int, nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.run(args, Path(folder))


if __name__ == "__main__":
    main()
