"""Labelled records, from one folder or several, as labelled features under one set of names."""

import collections
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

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
from vidlpro_jax.phases.backbone import Backbone
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures


@dataclasses.dataclass(frozen=True)
class Chosen:
    """A sequence, with the records whose labels it uses. `operation` may join several names."""

    records: LabelledRecords
    sequence: LabelledSequence
    operation: str

    @property
    def preprocessing(self) -> Preprocessing:
        stored, fps = self.records.info.settings, round(1000 / self.sequence.step_ms, 6)
        folder_fps = stored.get("folder_fps", 1.0)
        return Preprocessing(stored["short_side"], stored["crop"], fps, folder_fps=folder_fps)

    @property
    def phases(self) -> list[str]:
        return [self.records.labels[index] for index in np.unique(self.sequence.phases)]

    @property
    def instruments(self) -> list[str]:
        """Those that are in view at some time."""
        seen = (self.sequence.instruments == 1).any(axis=0)
        return [self.records.instruments[index] for index in np.flatnonzero(seen)]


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
) -> list[LabelledFeatures]:
    """It computes the features now. Each result reads its own from the cache when asked."""
    videos: dict[str, LabelledFeatures] = {}
    kept, counts = open_cache(cache), np.cumsum([0, *(len(each.sequence) for each in chosen)])
    shares = itertools.pairwise(counts / counts[-1])
    for each in tqdm(chosen, "Features", leave=False, unit="video", disable=None):
        sequence, name = each.sequence, each.sequence.name
        features = functools.partial(
            _features, backbone.reading(each.preprocessing), StoredFrames(each), kept
        )
        features(part_of(progress, *next(shares)))
        while name in videos:  # Two records folders may each have a video01.
            name += "+"
        presence = np.full((len(sequence), len(instruments)), UNKNOWN, np.int8)
        columns = _positions(each.records.instruments, instruments)
        presence[:, columns[columns >= 0]] = sequence.instruments[:, columns >= 0]
        ticks = np.rint(sequence.times_ms / sequence.step_ms).astype(int)
        videos[name] = LabelledFeatures(
            name=name,
            operation=operation_key(each.operation),
            features=features,
            phases=_positions(each.records.labels, labels)[sequence.phases],
            instruments=presence,
            ticks=ticks if sequence.continuous else None,
            step_seconds=sequence.step_ms / 1000,
        )
    if progress:
        progress(1.0)
    return list(videos.values())
