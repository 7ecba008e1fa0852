"""From labelled records to a phase model and its cross-validated report."""

import collections
import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.records.splits import UNLIKE_PARTS, describe_joined, some_of
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress
from surgical_jax.operations import same_operations
from surgical_jax.reports.training import model_card
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike, refuse_existing, whole_directory
from surgical_jax.tables.formatting import as_text
from surgical_jax.tables.labels import find_label
from surgical_jax.tables.quantities import counted
from surgical_jax.weights.provenance import Leaks, Provenance, find_leaks
from vidlpro_jax.phases.backbone import load_backbone
from vidlpro_jax.phases.bundle import PhaseBundle, write_phase_bundle
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting.records import Chosen, footage_of, joined_names, labelled_features
from vidlpro_jax.phases.fitting.report import anonymous, headline_table, write_report
from vidlpro_jax.phases.fitting.scores import (
    cross_validate,
    fold_count,
    review_scores,
    score_predictions,
)
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures

logger = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"
MAX_PHASES = 100
_USAGE = 'import vidlpro_jax\n\nmodel = vidlpro_jax.load("FOLDER")\nmodel.phases("operation.mp4")'


def _choose(data: Sequence[PathLike]) -> tuple[list[Chosen], list[str], list[str]]:
    """The sequences to learn from, the operations that splits set aside, and those joined."""
    read = {each.info.fingerprint: each for each in map(read_labelled_records, data)}
    sequences = [(each, sequence) for each in read.values() for sequence in each.sequences]
    same = same_operations(footage_of(sequences))
    everything = [Chosen(each, its, same[its.operation]) for each, its in sequences]
    aside = {
        each.operation: each.sequence.operation
        for each in everything
        if each.records.splits_given and each.sequence.split != "train"
    }
    # An operation that one folder holds out must not come in through another.
    chosen = [each for each in everything if each.operation not in aside]
    chosen.sort(key=lambda each: not each.sequence.continuous)
    return chosen, sorted(aside.values()), describe_joined(same)


def _whole_operations(
    chosen: Sequence[Chosen], aside: Sequence[str], joined: Sequence[str]
) -> list[str]:
    whole = [each.operation for each in chosen if each.sequence.continuous]
    names = sorted(set(whole))
    if len(names) >= 2:
        return names
    found = f"only one, {names[0]}" if names else "none"
    if aside:
        remedy = f"The splits set aside {some_of(aside)}: move some of those to train."
    elif joined:
        remedy = f"{joined[0]} {UNLIKE_PARTS}"
    elif len(whole) > 1:
        remedy = "If its videos are separate operations, say so in the `operation` column."
    elif len(whole) < len(chosen):
        remedy = (
            "Clips and scattered frames do not show how an operation goes on. Add to --data the "
            "records of a table of video, start, end and label that covers most of each video."
        )
    else:
        remedy = "Label another, and prepare the records again."
    raise UserError(
        "A phase model needs at least two operations labelled from start to end, so that one can "
        f"test what the other teaches, and the records have {found}. {remedy}"
    )


def _names(chosen: Sequence[Chosen], kind: str) -> tuple[list[str], list[str]]:
    """The phases or instruments that occur, in the records' order, and a warning for rare ones."""
    listed = (c.records.labels if kind == "phase" else c.records.instruments for c in chosen)
    names = joined_names(listed)
    operations = collections.defaultdict[str | None, set[str]](set)
    for each in chosen:
        for name in each.phases if kind == "phase" else each.instruments:
            operations[find_label(name, names)].add(each.operation)
    warnings = [
        f"The {kind} {name!r} is seen in one operation only, {min(its)}. The model will "
        "name it, but cross-validation cannot test that, and counts it as missed. Label another "
        "operation that has it, or check its spelling."
        for name, its in operations.items()
        if len(its) == 1
    ]
    if absent := [repr(name) for name in names if name not in operations]:
        warnings.append(f"No training frame shows the {kind} {some_of(absent)}: left out.")
    return [name for name in names if name in operations], warnings


def _provenance(backbone: Provenance, chosen: Sequence[Chosen]) -> tuple[Provenance, Leaks]:
    """What the model will have seen, and what its backbone has seen of the test data."""
    provenance, leaks = backbone, Leaks()
    folders = {each.records.info.fingerprint: each.records.info for each in chosen}
    for info in folders.values():
        own = [(each.records, each.sequence) for each in chosen if each.records.info is info]
        dataset = info.extra.get("dataset") or ""
        provenance = provenance.trained_on(footage_of(own), dataset)
        if tested := footage_of(pair for pair in own if pair[1].continuous):
            leaks += find_leaks(backbone, tested, dataset)
    return dataclasses.replace(
        provenance,
        preset="",
        frozen=(),
        synthetic=backbone.synthetic or any(info.synthetic for info in folders.values()),
        data_fingerprint=",".join(folders),
    ), leaks


def _refuse_blank(videos: Sequence[LabelledFeatures]) -> None:
    blank = [v.name for v in videos if not v.scattered and np.isnan(v.features()[:, 0]).all()]
    if blank:
        raise UserError(
            f"Every labelled frame of {some_of(blank)} is blank. Take it out of the labels, and "
            "prepare the records again. The other videos' features are kept."
        )


def fit(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    backbone: PathLike = DEFAULT_BACKBONE,
    folds: int | None = None,
    *,
    relaxed_seconds: float = 0,
    cache: CacheChoice = True,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Writes the bundle and its report to `out`, and returns the cross-validated scores.

    What it returns names the operations. What it writes does not, since a bundle gets shared.

    Args:
        data: Folders of labelled records. New videos are read as the first whole operation was.
        out: The folder for the model. `overwrite` replaces one that is there.
        backbone: An image tower, a VidLPRO model, or another model that embeds clips.
        folds: By default each operation is left out in turn, or a fifth of them if there are many.
        relaxed_seconds: Also gives scores that accept a change of phase this early or late.
        cache: A folder for the features, True for the user's cache folder, or False.
        progress: Called with the share of the features that has been computed, from 0 to 1.
    """
    refuse_existing(out, overwrite)
    chosen, aside, joined = _choose([data] if isinstance(data, str | os.PathLike) else data)
    operations = _whole_operations(chosen, aside, joined)
    folds = fold_count(len(operations), folds)
    (labels, warnings), (instruments, more) = _names(chosen, "phase"), _names(chosen, "instrument")
    if not 2 <= len(labels) <= MAX_PHASES:
        raise UserError(
            f"The records have {counted(len(labels), 'phase')} ({some_of(labels)}), and a phase "
            f"model takes 2 to {MAX_PHASES}. Check that the label column holds the phases."
        )
    network = load_backbone(backbone).with_regions() if instruments else load_backbone(backbone)
    provenance, leaks = _provenance(network.provenance, chosen)
    warnings += [*more, *joined, *leaks.warnings]
    for warning in warnings:
        logger.warning(warning)

    videos = labelled_features(chosen, labels, instruments, network, cache, progress)
    _refuse_blank(videos)
    predictions = cross_validate(videos, labels, instruments, network.layout, folds)
    count = len(labels)
    fitted = fit_recogniser(videos, count, network.layout), fit_elapsed_time(videos, count)
    network = network.reading(chosen[0].preprocessing)
    bundle = PhaseBundle(labels, instruments, provenance, network, *fitted)
    scattered = sum(len(video.phases) for video in videos if video.scattered)
    learnt = counted(len(operations), "operation")
    learnt += f" and {counted(scattered, 'scattered frame')}" if scattered else ""
    how = "each operation held out in turn" if folds == len(operations) else f"in {folds} folds"
    results = score_predictions(predictions, False, relaxed_seconds) | {
        "tested": f"Cross-validation on {learnt}, {how}",
        "folds": folds,
        "review": review_scores(predictions),
        "operations": operations,
        "scattered_frames": scattered,
        "set_aside": aside,
        "motion": bool(fitted[0].offline.readout.lags.size),
        "backbone": network.description["name"],
        "weights": bundle.fingerprint,
        "records": provenance.data_fingerprint,
        "synthetic": provenance.synthetic,
        **leaks.results(),
        "warnings": warnings,
    }
    scores = "\n".join([*warnings, f"{results['tested']}.", as_text(headline_table(results))])
    card = model_card(
        "A phase model", _USAGE, provenance.backbones, f"{learnt}.", scores, provenance.synthetic
    )
    with whole_directory(out, overwrite) as folder:
        write_phase_bundle(folder, bundle, card)
        write_report(folder, *anonymous(results, predictions))
    return results
