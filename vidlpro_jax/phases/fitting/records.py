"""Labelled records, from one folder or several, as labelled features under one set of names."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from input_pipeline.phases.sequences import LabelledRecords, LabelledSequence
from surgical_jax.media.images import decode_jpeg
from surgical_jax.tables.labels import find_label, operation_key
from vidlpro_jax.inference.sliding_windows import Progress
from vidlpro_jax.phases import features
from vidlpro_jax.phases.backbone import Backbone
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures


@dataclasses.dataclass(frozen=True)
class Chosen:
    """A sequence, with the records whose labels it uses."""

    records: LabelledRecords
    sequence: LabelledSequence

    @property
    def phases(self) -> list[str]:
        return [self.records.labels[index] for index in np.unique(self.sequence.phases)]

    @property
    def instruments(self) -> list[str]:
        """Those that are in view at some time."""
        seen = (self.sequence.instruments == 1).any(axis=0)
        return [self.records.instruments[index] for index in np.flatnonzero(seen)]


def joined_names(lists: Iterable[Sequence[str]]) -> list[str]:
    """Each name once, in its first spelling. Names within one list are always distinct."""
    names: list[str] = []
    for own in lists:
        names += [name for name in own if find_label(name, names) is None]
    return names


def _positions(own: Sequence[str], names: Sequence[str]) -> np.ndarray:
    found = [find_label(name, names) for name in own]
    return np.array([UNKNOWN if name is None else names.index(name) for name in found], int)


def _kept_features(
    chosen: Sequence[Chosen], backbone: Backbone, folder: Path, progress: Progress | None
) -> list[Path]:
    """They are kept under a hash of the pictures, so that corrected labels reuse them."""
    sequences = [each.sequence for each in chosen]
    paths = [features.features_path(folder, backbone, each.jpegs()) for each in sequences]
    new = {
        path: sequence
        for path, sequence in zip(paths, sequences, strict=True)
        if not features.is_kept(path, (len(sequence), backbone.width))
    }
    total, done = sum(map(len, new.values())), itertools.count(1)
    with tqdm(desc="Features", total=total, unit="frame", disable=None if new else True) as bar:

        def frames(sequence: LabelledSequence) -> Iterator[np.ndarray]:
            for jpeg in sequence.jpegs():
                yield decode_jpeg(jpeg)
                bar.update()
                if progress:
                    progress(next(done) / total)

        for path, sequence in new.items():
            rows = features.frame_features(backbone, frames(sequence))
            features.write_features(path, (len(sequence), backbone.width), rows)
    return paths


def labelled_features(
    chosen: Sequence[Chosen],
    labels: Sequence[str],
    instruments: Sequence[str],
    backbone: Backbone,
    folder: Path,
    progress: Progress | None = None,
) -> list[LabelledFeatures]:
    """`folder` keeps the features, and must last as long as the result is used."""
    videos: dict[str, LabelledFeatures] = {}
    paths = _kept_features(chosen, backbone, folder, progress)
    for each, path in zip(chosen, paths, strict=True):
        sequence, name = each.sequence, each.sequence.name
        while name in videos:  # Two records folders may each have a video01.
            name += "+"
        presence = np.full((len(sequence), len(instruments)), UNKNOWN, np.int8)
        columns = _positions(each.records.instruments, instruments)
        presence[:, columns[columns >= 0]] = sequence.instruments[:, columns >= 0]
        ticks = np.rint(sequence.times_ms / sequence.step_ms).astype(int)
        videos[name] = LabelledFeatures(
            name=name,
            operation=operation_key(sequence.operation),
            features=functools.partial(features.read_features, path),
            phases=_positions(each.records.labels, labels)[sequence.phases],
            instruments=presence,
            ticks=ticks if sequence.continuous else None,
            step_seconds=sequence.step_ms / 1000,
        )
    return list(videos.values())
