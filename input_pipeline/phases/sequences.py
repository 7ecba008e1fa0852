"""Labelled records read back as each operation's frames, with their times and labels."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from input_pipeline.clips.records import KIND, Clip, ClipRecords
from input_pipeline.phases.instruments import as_flags
from input_pipeline.records.splits import splits_given
from input_pipeline.records.store import RecordsInfo, read_info
from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.timeline.track import TrackNames


@dataclasses.dataclass(frozen=True, eq=False)
class LabelledSequence:
    """The labelled frames of one video in time order, or the scattered frames of one operation.

    `phases` [frames] index the records' labels. `instruments` [frames, instruments] is 1 for in
    view, 0 for not, and `UNKNOWN` where nobody labelled them. So is each of the further `tracks`.
    In a `continuous` sequence frames follow each other `step_ms` apart, except across unlabelled
    stretches, which make up less than half of it. The others are too sparse to show how an
    operation goes on. Labels that come without their videos have no `records`.
    """

    name: str
    operation: str
    split: str
    continuous: bool
    step_ms: float
    times_ms: np.ndarray
    phases: np.ndarray
    instruments: np.ndarray
    tracks: dict[str, np.ndarray]
    records: ClipRecords | None = dataclasses.field(default=None, repr=False)
    # For each frame, its record and its position in that record.
    places: np.ndarray | None = dataclasses.field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.times_ms)

    def jpegs(self, indices: Sequence[int] | np.ndarray | None = None) -> Iterator[bytes]:
        """All frames, or those at `indices`, with one record in memory at a time."""
        assert self.records is not None and self.places is not None
        held = None
        chosen = self.places if indices is None else self.places[np.asarray(indices, int)]
        frames: Sequence[bytes] = ()
        for record, position in chosen.tolist():
            if record != held:
                held, frames = record, self.records[record].frames
            yield frames[position]


@dataclasses.dataclass(frozen=True)
class LabelledRecords:
    """`splits_given`: the user or a benchmark set operations aside, and left some for training."""

    info: RecordsInfo
    labels: list[str]
    instruments: list[str]
    splits_given: bool
    sequences: list[LabelledSequence]

    @property
    def tracks(self) -> dict[str, TrackNames]:
        return _track_names(self.info)


def _track_names(info: RecordsInfo) -> dict[str, TrackNames]:
    stored = info.extra.get("tracks", ())
    return {each["name"]: TrackNames(each["labels"], each["exclusive"]) for each in stored}


def tracks_as_json(tracks: Mapping[str, TrackNames]) -> list[dict[str, Any]]:
    """A list, since their order is that of the stored digits."""
    return [{"name": name, **its._asdict()} for name, its in tracks.items()]


def _sequence(
    name: str,
    records: ClipRecords,
    clips: Sequence[tuple[int, Clip]],
    labels: dict[str, int],
    instrument_count: int,
) -> LabelledSequence:
    times, phases, places, presence = list[int](), [], [], list[str]()
    for index, clip in clips:
        times += clip.frame_times_ms
        phases += [labels.setdefault(label, len(labels)) for label in clip.frame_labels]
        places += [(index, position) for position in range(len(clip.frame_labels))]
        presence += clip.frame_instruments or [""] * len(clip.frame_labels)
    order, tracks = np.argsort(times, kind="stable"), _track_names(records.info)
    ends = np.cumsum([instrument_count, *(len(each.labels) for each in tracks.values())])
    instruments, *further = np.hsplit(as_flags(presence, ends[-1])[order], ends[:-1])
    times_ms, stored_step = np.array(times)[order], 1000 / records.info.settings["fps"]
    usual_step = float(np.median(np.diff(times_ms))) if len(times) > 1 else 0.0
    step_ms = usual_step if 0 < usual_step < stored_step - 1 else stored_step
    mostly_covered = len(times) * step_ms >= (times_ms[-1] - times_ms[0]) / 2
    whole = records.info.extra["content"] == "operations" and mostly_covered
    return LabelledSequence(
        name=name,
        operation=clips[0][1].operation,
        split=records.split,
        continuous=whole and 0 < usual_step <= stored_step + 1,
        step_ms=step_ms,
        times_ms=times_ms,
        phases=np.array(phases, np.int32)[order],
        instruments=instruments,
        tracks=dict(zip(tracks, further, strict=True)),
        records=records,
        places=np.array(places, np.int32)[order],
    )


def read_labelled_records(path: PathLike) -> LabelledRecords:
    """Every labelled frame of every split, of labelled videos or clips. No picture is read."""
    info = read_info(path, KIND)
    labels = {label: index for index, label in enumerate(info.extra.get("labels", []))}
    instruments, sequences = list(info.extra.get("instruments", [])), []
    for split in info.counts:
        records = ClipRecords(path, split)
        clips = [(index, c) for index, c in enumerate(records.without_frames()) if c.frame_labels]
        frames: collections.Counter[str] = collections.Counter()
        for _, clip in clips:
            frames[clip.video] += len(clip.frame_labels)
        groups = collections.defaultdict(list)
        for index, clip in clips:
            whole = info.extra["content"] == "operations" and frames[clip.video] > 1
            groups[clip.operation, clip.video if whole else ""].append((index, clip))
        for (operation, video), group in groups.items():
            name = video or operation + "-frames" * (operation in frames)
            sequences.append(_sequence(name, records, group, labels, len(instruments)))
    if not sequences:
        raise UserError(
            f"{path} holds no labels. Prepare a table of video, start, end and label, or an "
            "annotation tool's export."
        )
    return LabelledRecords(info, list(labels), instruments, splits_given(info), sequences)
