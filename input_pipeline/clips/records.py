"""Clip records: captioned clips, or labelled operations as consecutive records."""

import dataclasses
from collections.abc import Iterator, Sequence

from input_pipeline.records.store import Record, Records
from surgical_jax.media.images import Box
from surgical_jax.storage.files import PathLike

KIND = "clips"
FIELDS = {
    "operation": "text",
    "video": "text",
    "start_ms": "int",
    "end_ms": "int",
    "caption": "text",
    "transcript": "text",
    "label": "text",
    "frames": "bytes[]",
    "frame_labels": "text[]",
    "frame_times_ms": "int[]",
    "crop": "int[]",
}
# Only records with instrument labels have the last field. `phases.instruments` explains it.
FIELDS_WITH_INSTRUMENTS = {**FIELDS, "frame_instruments": "text[]"}
# TFDS would round floats, so a crop is stored in ten-thousandths of the frame.
_CROP_UNITS = 10_000


@dataclasses.dataclass(frozen=True)
class Clip:
    """`frames` are JPEGs, already cut down to `crop`. Without a label, `frame_labels` is empty."""

    operation: str
    start_ms: int
    end_ms: int
    caption: str
    transcript: str = ""
    label: str = ""
    frames: Sequence[bytes] = ()
    frame_labels: Sequence[str] = ()
    frame_times_ms: Sequence[int] = ()
    video: str = ""
    crop: Box | None = None
    frame_instruments: Sequence[str] = ()


def to_record(clip: Clip) -> Record:
    return {**vars(clip), "crop": [round(edge * _CROP_UNITS) for edge in clip.crop or ()]}


def _from_record(record: Record) -> Clip:
    record["crop"] = tuple(edge / _CROP_UNITS for edge in record["crop"]) or None
    return Clip(**record)


class ClipRecords:
    """One split, by index. It can be sent to worker processes."""

    def __init__(self, path: PathLike, split: str) -> None:
        self._records = Records(path, KIND, split)
        self.info, self.split = self._records.info, split

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Clip:
        return _from_record(self._records[index])

    def __repr__(self) -> str:
        return f"ClipRecords({self.info.fingerprint}, {self.split})"

    def without_frames(self) -> Iterator[Clip]:
        """Every clip in order, with empty `frames`. No picture is read."""
        return map(_from_record, self._records.scan())

    def labels(self) -> list[str]:
        return [clip.label for clip in self.without_frames()]
