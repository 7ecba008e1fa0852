"""Labelled records, from one folder or several, as labelled features under one set of names."""

import collections
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from tqdm import tqdm

from input_pipeline.phases.sequences import LabelledRecords, LabelledSequence
from input_pipeline.records.footage import frame_marks
from surgical_jax.encoders.encoder import Encoder, Frame, Preprocessing
from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import FrameSource
from surgical_jax.jobs.progress import Progress, part_of
from surgical_jax.media.identity import VideoId
from surgical_jax.media.images import decode_jpeg
from surgical_jax.operations import Footage
from surgical_jax.storage.cache import Cache, CacheChoice, open_cache
from surgical_jax.tables.labels import find_label, operation_key
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, TrackNames
from vidlpro_jax.phases.backbone import Backbone
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures


@dataclasses.dataclass(frozen=True)
class Chosen:
    """A sequence, with the records whose labels it uses. `operation` may join several names.

    `features` reads the user's own, if there are any.
    """

    records: LabelledRecords
    sequence: LabelledSequence
    operation: str
    features: Callable[[], np.ndarray] | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        stored, fps = self.records.info.settings, round(1000 / self.sequence.step_ms, 6)
        folder_fps = stored.get("folder_fps", 1.0)
        return Preprocessing(stored["short_side"], stored["crop"], fps, folder_fps=folder_fps)

    @property
    def phases(self) -> list[str]:
        return [self.records.labels[index] for index in np.unique(self.sequence.phases)]

    def flags(self, track: str, labels: Sequence[str]) -> np.ndarray:
        """[frames, labels] of the instruments or a further track: 1, 0 or UNKNOWN."""
        found = np.full((len(self.sequence), len(labels)), UNKNOWN, np.int8)
        if names := track_names(self.records).get(track):
            own = self.sequence.tracks.get(track, self.sequence.instruments)
            columns = _positions(names.labels, labels)
            found[:, columns[columns >= 0]] = own[:, columns >= 0]
        return found

    def shown(self, track: str) -> list[str]:
        """The labels of any track that hold at some time."""
        if track == PHASES:
            return self.phases
        labels, _ = track_names(self.records).get(track, ([], False))
        return list(itertools.compress(labels, (self.flags(track, labels) == 1).any(axis=0)))


def track_names(records: LabelledRecords) -> dict[str, TrackNames]:
    """Of all tracks, the phases and the instruments first."""
    main = {PHASES: TrackNames(records.labels, True)}
    return main | {INSTRUMENTS: TrackNames(records.instruments, False)} | records.tracks


def further(tracks: Mapping[str, TrackNames]) -> dict[str, TrackNames]:
    return {name: its for name, its in tracks.items() if name not in (PHASES, INSTRUMENTS)}


def with_sparse_benchmark(chosen: Sequence[Chosen]) -> tuple[list[Chosen], list[str]]:
    """A sample of a benchmark's frames still has their times. It serves if nothing is whole."""
    if any(x.sequence.continuous or not x.records.info.extra.get("dataset") for x in chosen):
        return list(chosen), []
    warning = (
        "Under half of each operation's frames are here. They are taken for whole operations, and "
        "the scores are not comparable with those on all frames."
    )
    whole = (dataclasses.replace(x.sequence, continuous=len(x.sequence) > 1) for x in chosen)
    return [dataclasses.replace(x, sequence=y) for x, y in zip(chosen, whole, strict=True)], [
        warning
    ]


def footage_of(sequences: Iterable[tuple[LabelledRecords, LabelledSequence]]) -> Footage:
    """Records of earlier releases have no marks, so those come from their stored frames."""
    footage = collections.defaultdict[str, set[str]](set)
    for records, sequence in sequences:
        marks = footage[sequence.operation]
        marks.update(*records.info.footage([sequence.operation]).values())
        if "footage" not in records.info.extra and sequence.continuous:
            marks.update(_stored_marks(sequence))
    return footage


def _stored_marks(sequence: LabelledSequence) -> list[str]:
    def read(times_ms: list[int]) -> Iterator[Frame]:
        rows = np.searchsorted(sequence.times_ms, times_ms).clip(max=len(sequence) - 1)
        return map(decode_jpeg, sequence.jpegs(rows))

    return frame_marks(int(sequence.times_ms[-1]) + sequence.step_ms, read)


def joined_names(lists: Iterable[Sequence[str]]) -> list[str]:
    """Each name once, in its first spelling. Names within one list are always distinct."""
    names: list[str] = []
    for own in lists:
        names += [name for name in own if find_label(name, names) is None]
    return names


def _positions(own: Sequence[str], names: Sequence[str]) -> np.ndarray:
    found = [find_label(name, names) for name in own]
    return np.array([UNKNOWN if name is None else names.index(name) for name in found], int)


class StoredFrames(FrameSource):
    """A sequence of the records. It shares its vectors with its video, if the records name that.

    Otherwise it is known by its pictures, so that corrected labels still reuse them.
    """

    def __init__(self, chosen: Chosen) -> None:
        self._sequence, self.name = chosen.sequence, chosen.sequence.name
        if stored := chosen.records.info.extra.get("videos", {}).get(self.name):
            self._video, self.times_ms = VideoId(**stored), chosen.sequence.times_ms
        else:
            pictures = hashlib.sha256()
            for jpeg in chosen.sequence.jpegs():
                pictures.update(jpeg)
            self._video, self.times_ms = (
                VideoId(pictures.hexdigest()),
                np.arange(len(chosen.sequence)),
            )
        self.key = self._video.sample

    def read(self, encoder: Encoder, times_ms: np.ndarray) -> tuple[Iterator[Frame], None]:
        jpegs = self._sequence.jpegs(np.searchsorted(self.times_ms, times_ms))
        return map(decode_jpeg, jpegs), None

    def identify(self) -> VideoId:
        return self._video

    def shows(self, video: VideoId) -> bool:
        return (video.sample, video.whole) == (self._video.sample, self._video.whole)

    @property
    def duration_ms(self) -> int:
        return int(self.times_ms[-1]) + 1


def _features(
    backbone: Backbone, frames: StoredFrames, cache: Cache, progress: Progress | None = None
) -> np.ndarray:
    return encode(backbone, frames, frames.times_ms, cache, progress).vectors.values


def labelled_features(
    chosen: Sequence[Chosen],
    labels: Sequence[str],
    instruments: Sequence[str],
    backbone: Backbone,
    cache: CacheChoice,
    progress: Progress | None = None,
    tracks: Mapping[str, TrackNames] | None = None,
) -> list[LabelledFeatures]:
    """It computes the features now. Each result reads its own from the cache when asked."""
    videos: dict[str, LabelledFeatures] = {}
    kept, counts = open_cache(cache), np.cumsum([0, *(len(each.sequence) for each in chosen)])
    shares = itertools.pairwise(counts / counts[-1])
    for each in tqdm(chosen, "Features", leave=False, unit="video", disable=None):
        sequence, name = each.sequence, each.sequence.name
        if not (features := each.features):
            network, frames = backbone.reading(each.preprocessing), StoredFrames(each)
            _features(network, frames, kept, part_of(progress, *next(shares)))
            features = functools.partial(_features, network, frames, kept)
        while name in videos:  # Two records folders may each have a video01.
            name += "+"
        ticks = np.rint(sequence.times_ms / sequence.step_ms).astype(int)
        videos[name] = LabelledFeatures(
            name=name,
            operation=operation_key(each.operation),
            features=features,
            phases=_positions(each.records.labels, labels)[sequence.phases],
            instruments=each.flags(INSTRUMENTS, instruments),
            ticks=ticks if sequence.continuous else None,
            step_seconds=sequence.step_ms / 1000,
            tracks={k: each.flags(k, x.labels) for k, x in (tracks or {}).items()},
        )
    if progress:
        progress(1.0)
    return list(videos.values())
