"""Steps beside phases, and a model adapted to a new operator.

python -m benchmarks.tracks steps MULTIBYPASS_LABELS
python -m benchmarks.tracks adapt SUTURING_RECORDS
"""

import argparse
import collections
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.simulated_operations import LAYOUT, simulate
from input_pipeline.annotations.footage import Footage
from input_pipeline.phases.sequences import read_labelled_records
from surgical_jax.timeline.track import PHASES, STEPS
from vidlpro_jax.phases.backbone import load_backbone
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting.fit import DEFAULT_BACKBONE
from vidlpro_jax.phases.fitting.given import FeatureFolder
from vidlpro_jax.phases.fitting.records import Chosen, labelled_features
from vidlpro_jax.phases.fitting.start import Start
from vidlpro_jax.phases.fitting.tracks import fit_tracks
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures
from vidlpro_jax.phases.recogniser import (
    Probabilities,
    Recogniser,
    decode,
    order_only,
    usable_scores,
)
from vidlpro_jax.phases.tracks import apart, together
from vidlpro_jax.study.reading import read_timelines

_BYPASS_STEP_SECONDS = 10


def _found(recogniser: Recogniser, video: LabelledFeatures, method: str) -> Probabilities:
    ticks, step = np.asarray(video.ticks), video.step_seconds
    if method == "order only":
        found = order_only(recogniser, ticks[-1] + 1, step)
    else:
        readout = getattr(recogniser, method).readout
        scores = usable_scores(recogniser, readout, video.features(), step, ticks)
        found = decode(recogniser, video.on_every_tick(scores, np.nan), step, method == "causal")[0]
    return Probabilities(*(part[ticks] for part in found))


def _write_simulated(labels: Path, folder: Path) -> None:
    """A frame shows its phase and its step, each as much as the other."""
    timelines = read_timelines(labels, Footage())
    names = [sorted({x for t in timelines for x in t.tracks[k].labels}) for k in (PHASES, STEPS)]
    for seed, timeline in enumerate(timelines):
        seconds, parts = np.arange(timeline.edges[-1]), []
        for world, (track, its) in enumerate(zip((PHASES, STEPS), names, strict=True)):
            shown = timeline.tracks[track].with_labels(its, 0).at(seconds).argmax(axis=1)
            parts.append(simulate(shown, len(its), seed, world))
        features = (sum(parts) / np.sqrt(2))[::_BYPASS_STEP_SECONDS]
        np.save(folder / f"{timeline.case.name}.npy", features)


def steps(labels: Path) -> None:
    """In two folds. A stray step lies in a phase that never holds it in any operation's labels."""
    with tempfile.TemporaryDirectory() as folder:
        _write_simulated(labels, Path(folder))
        given = FeatureFolder(folder, 1 / _BYPASS_STEP_SECONDS, read_timelines)
        records = given.read(labels)
        chosen = given.attach([Chosen(records, x, x.operation) for x in records.sequences])
        videos = labelled_features(
            chosen, records.labels, [], given.backbone, False, tracks=records.tracks
        )
        count, rows = len(records.labels), collections.defaultdict(list)
        holds = np.sum([np.eye(count)[x.phases].T @ (x.tracks[STEPS] == 1) for x in videos], 0) > 0
        for fold in (0, 1):
            main, _, models = fit_tracks(videos[1 - fold :: 2], count, LAYOUT, records.tracks, {})
            for video in videos[fold::2]:
                for method in ("offline", "causal", "order only"):
                    both = (
                        _found(main, video, method),
                        {STEPS: _found(models[STEPS].recogniser, video, method)},
                    )
                    for join in (apart, together):
                        values = join(*both, models)
                        phase, step = values[PHASES].argmax(axis=1), values[STEPS].argmax(axis=1)
                        true = video.tracks[STEPS] == 1
                        right = true[np.arange(len(step)), step][true.any(axis=1)]
                        strays = ~holds[phase, step] & ~np.isnan(values[STEPS][:, 0])
                        row = np.mean(phase == video.phases), right.mean(), strays.mean()
                        rows[method, join.__name__].append(row)
    print(f"{len(videos)} operations, {holds.shape}. In %: phases, steps and stray steps.")
    for name, found in rows.items():
        gain = np.subtract(found, rows[name[0], "apart"]).std(axis=0) / np.sqrt(len(found))
        print(*name, np.round(100 * np.mean(found, axis=0), 3), "± gain", np.round(100 * gain, 2))


def adapt(path: Path) -> None:
    """Operators are left out in pairs. Each one's first trial adapts, and the others test."""
    records, backbone = read_labelled_records(path), load_backbone(DEFAULT_BACKBONE)
    chosen = [Chosen(records, each, each.operation) for each in records.sequences]
    videos = labelled_features(chosen, records.labels, [], backbone, cache=True)
    operators, count = sorted({video.operation for video in videos}), len(records.labels)
    rows = []
    for pair in zip(operators[::2], operators[1::2], strict=True):
        others = [video for video in videos if video.operation not in pair]
        theirs = fit_recogniser(others, count, backbone.layout)
        start = Start(theirs, fit_elapsed_time(others, count), np.eye(count), np.eye(0))
        for operator in pair:
            first, *rest = sorted(
                (x for x in videos if x.operation == operator), key=lambda x: x.name
            )
            alone, adapted = (
                fit_recogniser([first], count, backbone.layout, x) for x in (None, start)
            )
            tried = [(x, mode) for mode in ("offline", "causal") for x in (theirs, alone, adapted)]
            rows.append(
                [
                    np.mean(
                        [np.mean(_found(x, v, method).phases.argmax(1) == v.phases) for v in rest]
                    )
                    for x, method in (*tried, (adapted, "order only"))
                ]
            )
            print(operator, np.round(100 * np.array(rows[-1]), 1), flush=True)
    print("Unadapted, alone, adapted; the same causally; order only:")
    print(np.round(100 * np.mean(rows, axis=0), 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("steps", "adapt"))
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    {"steps": steps, "adapt": adapt}[arguments.study](arguments.data)
