"""From labelled records to a phase model and its cross-validated report."""

import collections
import copy
import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from input_pipeline.phases.sequences import LabelledRecords, read_labelled_records
from input_pipeline.records.splits import UNLIKE_PARTS, describe_joined, some_of
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress
from surgical_jax.operations import same_operations
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike, refuse_existing, whole_directory
from surgical_jax.tables.labels import find_label
from surgical_jax.tables.quantities import counted
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, TrackNames
from surgical_jax.weights.provenance import Leaks, Provenance, find_leaks
from vidlpro_jax.phases.backbone import Backbone, load_backbone
from vidlpro_jax.phases.bundle import PhaseBundle, write_phase_bundle
from vidlpro_jax.phases.fitting.card import phase_card
from vidlpro_jax.phases.fitting.given import FeatureFolder, check_backbone
from vidlpro_jax.phases.fitting.records import (
    Chosen,
    footage_of,
    further,
    joined_names,
    labelled_features,
    track_names,
    with_sparse_benchmark,
)
from vidlpro_jax.phases.fitting.report import anonymous, write_report
from vidlpro_jax.phases.fitting.scores import (
    Prediction,
    cross_validate,
    fold_count,
    predict,
    review_scores,
    score_predictions,
)
from vidlpro_jax.phases.fitting.start import Source, read_source
from vidlpro_jax.phases.fitting.tracks import fit_tracks
from vidlpro_jax.phases.frame_scores import Layout
from vidlpro_jax.phases.labelled_features import LabelledFeatures

logger = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"
MAX_PHASES = 100
_UNKNOWN_PAST = (
    "The features are your own. If their backbone has trained on these operations, these scores "
    "flatter, and the model trusts its features too much."
)
_UNTESTED = (
    "These are the scores of the model that it started from, on your one operation. The adapted "
    "model is untested"
)


def _choose(data: Iterable[LabelledRecords]) -> tuple[list[Chosen], list[str], list[str]]:
    """The sequences to learn from, the operations that splits set aside, and those joined."""
    read = {each.info.fingerprint: each for each in data}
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
    chosen: Sequence[Chosen], aside: Sequence[str], joined: Sequence[str], fewest: int
) -> list[str]:
    whole = [each.operation for each in chosen if each.sequence.continuous]
    names = sorted(set(whole))
    if len(names) >= fewest:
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


def _names(
    chosen: Sequence[Chosen], track: str, inherited: Sequence[str]
) -> tuple[list[str], list[str]]:
    """A track's labels that are `inherited` or occur, and warnings of the rare ones."""
    listed = (track_names(each.records).get(track, ([], False))[0] for each in chosen)
    names = joined_names([inherited, *listed])
    operations = collections.defaultdict[str | None, set[str]](set)
    for each in chosen:
        for name in each.shown(track):
            operations[find_label(name, names)].add(each.operation)
    rare = {
        name: its for name, its in operations.items() if len(its) == 1 and name not in inherited
    }
    kind = {PHASES: "phase", INSTRUMENTS: "instrument"}.get(track, f"{track} label")
    warnings = [
        f"The {kind} {name!r} is seen in one operation only, {min(its)}. The model will "
        "name it, but cross-validation cannot test that, and counts it as missed. Label another "
        "operation that has it, or check its spelling."
        for name, its in rare.items()
    ]
    if track not in (PHASES, INSTRUMENTS) and rare:
        if len(rare) == len(names):
            return [], [f"The track {track} is left out: none of its labels is in two operations."]
        listing = some_of(map(repr, rare))
        warnings = [f"In one operation only, and so counted as missed: the {kind} {listing}."]
    if absent := [repr(name) for name in names if name not in {*operations, *inherited}]:
        warnings.append(f"No training frame shows the {kind} {some_of(absent)}: left out.")
    if inherited and operations:
        if not operations.keys() & inherited and track == PHASES:
            raise UserError(
                f"The model to start from names {some_of(inherited)}, and your labels "
                f"{some_of(operations)}. Match them with --rename, a table of from and to."
            )
        new = [repr(name) for name in operations if name not in inherited]
        if new and (unseen := [repr(name) for name in inherited if name not in operations]):
            warnings.append(
                f"The {kind} {some_of(new)} is new to the model, which also keeps "
                f"{some_of(unseen)}. If any of those are the same, say so with --rename."
            )
    return [name for name in names if name in {*operations, *inherited}], warnings


def _tracks(
    chosen: Sequence[Chosen], source: Source | None
) -> tuple[dict[str, TrackNames], list[str]]:
    """All that the model will name, the phases and the instruments first, and warnings."""
    inherited, kinds = source.tracks if source else {}, dict[str, bool]()
    for own in (inherited, *(track_names(each.records) for each in chosen)):
        for name, (_, exclusive) in own.items():
            if kinds.setdefault(name, exclusive) != exclusive:
                raise UserError(
                    f"The labels of the track {name} overlap in some of the data, and follow each "
                    "other in the rest. Prepare them from one table, or give one another name."
                )
    tracks, warnings = {}, []
    for name, exclusive in kinds.items():
        labels, more = _names(chosen, name, inherited[name].labels if name in inherited else [])
        fits = 2 <= len(labels) <= MAX_PHASES if exclusive else bool(labels)
        if name == PHASES and not fits:
            raise UserError(
                f"The records have {counted(len(labels), 'phase')} ({some_of(labels)}), and a "
                f"model takes 2 to {MAX_PHASES}. Check that the label column holds the phases."
            )
        if fits or name == INSTRUMENTS:
            tracks[name] = TrackNames(labels, exclusive)
        elif labels:
            more = [f"The track {name} is left out: it must have 2 to {MAX_PHASES} labels."]
        warnings += more
    return tracks, warnings


def _backbone(
    name: PathLike | None, given: FeatureFolder | None, source: Source | None, regions: bool
) -> Backbone:
    if name and (given or source):
        raise UserError("--features and --init_from each decide the backbone. Leave it out.")
    if source:
        check_backbone(source.bundle.backbone, given)
        network = copy.copy(given.backbone if given else source.bundle.backbone)
        network.provenance, network.synthetic = (
            source.bundle.provenance,
            source.bundle.backbone.synthetic,
        )
        return network
    network = given.backbone if given else load_backbone(name or DEFAULT_BACKBONE)
    return network.with_regions() if regions else network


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


def _predictions(
    videos: Sequence[LabelledFeatures],
    tracks: Mapping[str, TrackNames],
    layout: Layout,
    folds: int,
    source: Source | None,
) -> list[Prediction]:
    """One operation cannot test a model that learns from it, so it tests the start."""
    names = tracks[PHASES].labels, tracks[INSTRUMENTS].labels
    starts = source.starts(tracks) if source else {}
    if folds > 1:
        return cross_validate(videos, *names, layout, folds, further(tracks), starts)
    assert source
    if not all(start.is_unchanged for start in starts.values()):
        raise UserError(
            "One operation adapts a model only if their labels match one for one, instruments "
            "included. Match them with --rename, or label a second operation."
        )
    old = source.bundle
    models = {k: x._replace(labels=tracks[k].labels) for k, x in old.tracks.items() if k in tracks}
    whole = (video for video in videos if not video.scattered)
    return [
        predict(old.recogniser, old.baseline, x, *names, models, further(tracks)) for x in whole
    ]


def fit(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    backbone: PathLike | None = None,
    folds: int | None = None,
    *,
    features: FeatureFolder | None = None,
    init_from: PathLike | None = None,
    rename: PathLike | None = None,
    procedure: str = "",
    cameras: str = "",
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
        features: The user's own, in place of a backbone. `data` may then be any labels.
        init_from: A phase model to start from. `rename` is a table of its labels' new names.
        procedure, cameras: What the model card says of them.
        relaxed_seconds: Also gives scores that accept a change of phase this early or late.
        cache: A folder for the features, True for the user's cache folder, or False.
        progress: Called with the share of the features that has been computed, from 0 to 1.
    """
    refuse_existing(out, overwrite)
    source, given = read_source(init_from, rename), features
    paths = [data] if isinstance(data, str | os.PathLike) else data
    chosen, aside, joined = _choose(map(given.read if given else read_labelled_records, paths))
    chosen, warnings = with_sparse_benchmark(given.attach(chosen) if given else chosen)
    operations = _whole_operations(chosen, aside, joined, 1 if source else 2)
    folds = fold_count(len(operations), folds)
    tracks, more = _tracks(chosen, source)
    labels, instruments = tracks[PHASES].labels, tracks[INSTRUMENTS].labels
    overlapping = any(its.labels and not its.exclusive for its in tracks.values())
    network = _backbone(backbone, given, source, regions=overlapping)
    provenance, leaks = _provenance(network.provenance, chosen)
    warnings += [*more, *joined, *leaks.warnings, *([*given.notes, _UNKNOWN_PAST] if given else ())]
    for warning in warnings:
        logger.warning(warning)

    videos = labelled_features(
        chosen, labels, instruments, network, cache, progress, further(tracks)
    )
    _refuse_blank(videos)
    predictions = _predictions(videos, tracks, network.layout, folds, source)
    starts = source.starts(tracks) if source else {}
    fitted = fit_tracks(videos, len(labels), network.layout, further(tracks), starts)
    if lost := [name for name in further(tracks) if name not in fitted.tracks]:
        warnings.append(f"The track {some_of(lost)} is left out: no whole operation has it.")
    network = network.reading(chosen[0].preprocessing)
    bundle = PhaseBundle(labels, instruments, provenance, network, *fitted)
    scattered = sum(len(video.phases) for video in videos if video.scattered)
    learnt = counted(len(operations), "operation")
    learnt += f" and {counted(scattered, 'scattered frame')}" if scattered else ""
    how = "each operation held out in turn" if folds == len(operations) else f"in {folds} folds"
    results = score_predictions(predictions, False, relaxed_seconds) | {
        "tested": f"Cross-validation on {learnt}, {how}" if folds > 1 else _UNTESTED,
        "folds": folds,
        "review": review_scores(predictions),
        "operations": operations,
        "scattered_frames": scattered,
        "set_aside": aside,
        "motion": bool(fitted.recogniser.offline.readout.lags.size),
        "backbone": network.description["name"],
        "init_from": source and source.describe(),
        "procedure": procedure,
        "cameras": cameras,
        "weights": bundle.fingerprint,
        "records": provenance.data_fingerprint,
        "synthetic": provenance.synthetic,
        **leaks.results(),
        "warnings": warnings,
    }
    shared, numbered = anonymous(results, predictions)
    with whole_directory(out, overwrite) as folder:
        write_phase_bundle(folder, bundle, phase_card(bundle, videos, learnt, shared))
        write_report(folder, shared, numbered)
    return results
