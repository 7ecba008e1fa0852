"""A fitted phase model's scores on other labelled records."""

import logging
from pathlib import Path
from typing import Any

from input_pipeline.phases.sequences import LabelledRecords, read_labelled_records
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.nn.prediction import unusual_dtype
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import find_label
from surgical_jax.tables.quantities import counted
from surgical_jax.timeline.track import PHASES, TrackNames
from surgical_jax.weights.provenance import find_leaks
from vidlpro_jax.evaluation.benchmark import PhaseRows, choose_splits, write_phase_files
from vidlpro_jax.phases.bundle import PhaseBundle, read_phase_bundle
from vidlpro_jax.phases.fitting.given import FeatureFolder, check_backbone
from vidlpro_jax.phases.fitting.records import (
    Chosen,
    footage_of,
    joined_names,
    labelled_features,
    with_sparse_benchmark,
)
from vidlpro_jax.phases.fitting.report import write_report
from vidlpro_jax.phases.fitting.scores import Prediction, predict, score_predictions

logger = logging.getLogger(__name__)


def _whole_videos(
    records: LabelledRecords, data: PathLike, splits: list[str]
) -> tuple[list[Chosen], list[str]]:
    if absent := [name for name in splits if name not in records.info.counts]:
        raise UserError(
            f"{data} has no {absent[0]} split. It has: {', '.join(records.info.counts)}."
        )
    sequences = [each for each in records.sequences if each.split in splits]
    chosen, warnings = with_sparse_benchmark([Chosen(records, x, x.operation) for x in sequences])
    others = [each.sequence.name for each in chosen if not each.sequence.continuous]
    if not (chosen := [each for each in chosen if each.sequence.continuous]):
        raise UserError(
            f"A phase model is scored on whole operations, and {data} has only clips or scattered "
            "frames. Prepare a table of video, start, end and label that covers most of each video."
        )
    warnings += [f"Left out, as clips or scattered frames: {some_of(others)}."] * bool(others)
    return chosen, warnings


def _labels(bundle: PhaseBundle, chosen: list[Chosen]) -> tuple[list[str], list[str]]:
    """The model's phases, and then those of the records that it never learnt."""
    shown = joined_names(each.phases for each in chosen)
    unknown = [name for name in shown if find_label(name, bundle.labels) is None]
    if len(unknown) == len(shown):
        raise UserError(
            f"The model names {some_of(bundle.labels)}, and the records have {some_of(shown)}. "
            "Give the labels the model's names, or evaluate another model."
        )
    warning = f"The model never learnt {some_of(map(repr, unknown))}: those frames count as wrong."
    return bundle.labels + unknown, [warning] * bool(unknown)


def _rows(prediction: Prediction, labels: list[str], causal: bool) -> PhaseRows:
    video, phases = prediction.video, prediction.methods["causal" if causal else "offline"][PHASES]
    found = phases.at(video.seconds)
    starts, step = (1000 * video.seconds).round().astype(int), round(1000 * video.step_seconds)
    return PhaseRows(
        video.name,
        [(start, start + step) for start in starts.tolist()],
        [labels[phase] for phase in video.phases],
        {"predictions": [(labels[row.argmax()], row.max()) for row in found]},
    )


def evaluate(
    model: PathLike,
    data: PathLike,
    folder: Path,
    split: str | None = None,
    causal: bool = False,
    relaxed_seconds: float = 0,
    dtype: str = "auto",
    given: FeatureFolder | None = None,
) -> dict[str, Any]:
    """Writes the report, truth/ and predictions/ into `folder`, and returns the scores."""
    records = given.read(data) if given else read_labelled_records(data)
    splits = choose_splits(records.info, split)
    chosen, warnings = _whole_videos(records, data, splits)
    bundle, dataset = read_phase_bundle(model, dtype), records.info.extra.get("dataset") or ""
    check_backbone(bundle.backbone, given)
    if given:
        chosen = given.attach(chosen)
        warnings += given.notes
    labels, unknown = _labels(bundle, chosen)
    tracks = {
        name: TrackNames(
            joined_names([own.labels, *(x.shown(name) for x in chosen)]), own.exclusive
        )
        for name, own in bundle.tracks.items()
    }
    leaks = find_leaks(
        bundle.provenance, footage_of((records, c.sequence) for c in chosen), dataset
    )
    warnings += [*unknown, *leaks.warnings]
    if causal and records.info.settings["crop"]:
        warnings.append(
            "These records were cut by --crop, which looks at the whole video. For a strictly "
            "causal score, prepare them without it: the model finds each frame's border itself."
        )
    for warning in warnings:
        logger.warning(warning)
    names = labels, bundle.instruments
    videos = labelled_features(chosen, *names, bundle.backbone, cache=True, tracks=tracks)
    fitted = bundle.recogniser, bundle.baseline
    predictions = [predict(*fitted, video, *names, bundle.tracks, tracks) for video in videos]
    results = score_predictions(predictions, causal, relaxed_seconds)
    results |= leaks.results() | {
        "tested": counted(len(videos), "video")
        + f" of the {' and '.join(splits)} split" * records.splits_given,
        "split": ",".join(splits),
        "dataset": dataset or None,
        "backbone": bundle.backbone.description["name"],
        "weights": bundle.fingerprint,
        **unusual_dtype(bundle.backbone),
        "records": records.info.fingerprint,
        "synthetic": records.info.synthetic or bundle.provenance.synthetic,
        "warnings": warnings,
    }
    write_report(folder, results, predictions)
    write_phase_files(folder, dataset, (_rows(each, labels, causal) for each in predictions))
    return results
