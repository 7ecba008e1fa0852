"""Labels joined to the features that the user already has. No video is needed."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.annotations.footage import Footage
from input_pipeline.clips.records import KIND
from input_pipeline.clips.settings import fps_for
from input_pipeline.phases.sequences import (
    LabelledRecords,
    LabelledSequence,
    read_labelled_records,
    tracks_as_json,
)
from input_pipeline.records.splits import some_of, splits_given
from input_pipeline.records.store import INFO_FILE, RecordsInfo
from surgical_jax.errors import UserError
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.cache import digest
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.quantities import clock_time, counted
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track, TrackNames
from vidlpro_jax.phases.arrays import array_files, read_features
from vidlpro_jax.phases.backbone import Backbone, GivenFeatures
from vidlpro_jax.phases.fitting.records import Chosen, joined_names
from vidlpro_jax.phases.labelled_features import UNKNOWN

logger = logging.getLogger(__name__)

_FPS_REMEDY = "Say with --features_fps how many rows there are a second, or store their `times`."
_SLACK_SECONDS, _MOST_UNLABELLED = 2, 1.5


def _rows_at(path: Path, fps: float, times_ms: np.ndarray) -> np.ndarray:
    return read_features(path, fps).at(times_ms / 1000)


class FeatureFolder:
    """`fps` is the rate of files that have no times. If the user has not stated it, it is 1.

    `read_timelines` reads labels that are not records, as that of `vidlpro_jax.study.reading` does.
    """

    def __init__(
        self,
        folder: PathLike,
        fps: float | None,
        read_timelines: Callable[[Path, Footage], list[Timeline]],
    ) -> None:
        if fps is not None and not 0.001 <= fps <= 1000:
            raise UserError(f"--features_fps is {fps}. It must be 0.001 to 1000.")
        self._folder, self._fps, self._is_stated = folder, fps or 1.0, bool(fps)
        self._paths = collections.defaultdict[str, list[Path]](list)
        for path in (paths := array_files(folder)):
            for name in {
                path.stem,
                path.stem.rpartition(".")[0],
                f"{path.parent.name}-{path.stem}",
            }:
                self._paths[operation_key(name)].append(path)
        first = read_features(paths[0], self._fps)
        self._first, self._step = paths[0], first.step
        self.backbone = GivenFeatures.of(first.vectors.shape[1], self._fps)
        self.notes, self._read_timelines = list[str](), read_timelines

    def _find(self, name: str) -> Path | None:
        if len(paths := self._paths.get(operation_key(name), [])) > 1:
            raise UserError(f"{paths[0]} and {paths[1]} both hold features of {name}. Remove one.")
        return min(paths, default=None)

    def _sequence(
        self, timeline: Timeline, step: float, names: dict[str, TrackNames]
    ) -> LabelledSequence:
        name, end = timeline.case.name, timeline.edges[-1]
        if np.isinf(end):  # The last phase lasts as long as the features.
            path = self._find(name)
            end = read_features(path, self._fps).seconds if path else timeline.edges[-2] + step
        times_ms = np.rint(1000 * np.arange(0, end, step)).astype(int)
        times_ms = times_ms[timeline.main.labels_at(times_ms / 1000) != ""]
        flags, nothing = {}, Track([], np.zeros(1), np.zeros((0, 0)))
        for track, (labels, exclusive) in names.items():
            own = timeline.tracks.get(track, nothing).with_labels(
                labels, 0 if exclusive else np.nan
            )
            values = own.sampled(times_ms / 1000, step)
            if exclusive:
                values = values == np.nan_to_num(values).max(axis=1, keepdims=True).clip(1e-9)
            flags[track] = np.where(np.isnan(values), UNKNOWN, values >= 0.5).astype(np.int8)
        return LabelledSequence(
            name=name,
            operation=timeline.settings.get("operation") or name,
            split=timeline.settings.get("split") or "train",
            continuous=len(times_ms) > 1 and 2000 * step * len(times_ms) >= np.ptp(times_ms),
            step_ms=1000 * step,
            times_ms=times_ms,
            phases=flags.pop(PHASES).argmax(axis=1),
            instruments=flags.pop(INSTRUMENTS),
            tracks=flags,
        )

    def read(self, data: PathLike) -> LabelledRecords:
        """Records, or any labels as if `prepare` had made records of them."""
        if is_bucket(data) or Path(data, INFO_FILE).exists():
            return read_labelled_records(data)
        timelines = self._read_timelines(Path(data), footage := Footage())
        for note in footage.notes:
            logger.info("%s", note)
        for skipped in footage.skipped:
            logger.warning("%s", skipped.reason)
        names = {PHASES: TrackNames([], True), INSTRUMENTS: TrackNames([], False)}
        for name, track in (
            x for each in timelines for x in [(PHASES, each.main), *each.others.items()]
        ):
            earlier = names.get(name, track.names).labels
            names[name] = TrackNames(joined_names([earlier, track.labels]), track.exclusive)
        usual = np.median([x.end - x.start for each in timelines for x in each.segments if x.label])
        step = self._step * max(round(1 / fps_for(min(usual, 60)) / self._step), 1)
        sequences = [x for each in timelines if len(x := self._sequence(each, step, names))]
        operations = collections.defaultdict(list)
        for each in sequences:
            operations[each.split].append(each.operation)
        labels, instruments = names.pop(PHASES).labels, names.pop(INSTRUMENTS).labels
        extra: dict[str, Any] = {"footage": {}, "dataset": timelines[0].settings.get("dataset")}
        extra["tracks"] = tracks_as_json(names)
        extra["splits_given"] = any(each.settings.get("split") for each in timelines)
        content = [(x.case.name, [its.segments() for its in x.tracks.values()]) for x in timelines]
        lengths = {split: [len(its)] for split, its in operations.items()}
        stored = {"short_side": None, "crop": False}
        info = RecordsInfo(
            KIND, {}, digest(content), lengths, operations, False, stored, extra, [], ""
        )
        return LabelledRecords(info, labels, instruments, splits_given(info), sequences)

    def attach(self, chosen: Sequence[Chosen]) -> list[Chosen]:
        """Those that have features. A wrong rate would pair every label with another moment."""
        paths = [(each, self._find(each.sequence.name)) for each in chosen]
        lacking = [each.sequence.name for each, path in paths if not path]
        present, found, ratios = [(each, path) for each, path in paths if path], [], {}
        for _, path in present:
            if (width := read_features(path, self._fps).vectors.shape[1]) != self.backbone.width:
                raise UserError(
                    f"{path} has {width} columns, and {self._first.name} {self.backbone.width}. "
                    "Each file must have a row for each frame, and the same features as columns."
                )
        for each, path in present:
            file, times_ms = read_features(path, self._fps), each.sequence.times_ms
            if times_ms[-1] / 1000 > 1.01 * file.seconds + _SLACK_SECONDS + file.step:
                raise UserError(
                    f"{path} ends at {clock_time(1000 * file.seconds)}, and its labels at "
                    f"{clock_time(times_ms[-1])}. {_FPS_REMEDY}"
                )
            if np.array_equal(file.times, np.arange(len(file.times))):
                ratios[path] = 1000 * file.seconds / (times_ms[-1] + each.sequence.step_ms)
            read = functools.partial(_rows_at, path, self._fps, times_ms)
            found.append(dataclasses.replace(each, features=read))
        if not found:
            raise UserError(
                f"{self._folder} has no features of {some_of(lacking)}. Name each file after its "
                f"video, as in {lacking[0]}.npy."
            )
        if not self._is_stated and (ratio := np.median([*ratios.values()] or 1)) > _MOST_UNLABELLED:
            raise UserError(
                f"The files in {self._folder} have about {ratio:.3g} rows to a labelled second. "
                + _FPS_REMEDY
            )
        if lacking:  # Only the count goes into the results, which get shared.
            logger.warning("%s has no features of %s.", self._folder, some_of(lacking))
            self.notes.append(f"Left out, for lack of features: {counted(len(lacking), 'video')}.")
        return found


def check_backbone(backbone: Backbone, given: FeatureFolder | None) -> None:
    """A model takes features if it was fitted to features, and then of that width."""
    if not isinstance(backbone, GivenFeatures):
        if given:
            raise UserError("That phase model computes its own features. Leave out --features.")
    elif not given or given.backbone.width != backbone.width:
        raise UserError(
            f"That phase model was fitted to {backbone.width} features a frame. Name a folder of "
            "those, from the same backbone, with --features."
        )
