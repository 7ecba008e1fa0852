"""Question records: each frame stored once, with all of its questions."""

import dataclasses
from collections.abc import Iterator, Sequence

from input_pipeline.questions.pairs import Pair
from input_pipeline.records.store import Record, Records
from surgical_jax.storage.files import PathLike

KIND = "questions"
PAIR_FIELDS = ("questions", "answers", "types", "keys")
FIELDS = {
    "image": "bytes",
    "operation": "text",
    "name": "text",
    **dict.fromkeys(PAIR_FIELDS, "text[]"),
}
# Those of records that hold clips. For a single frame among them, these two are empty and 0.
CLIP_FIELDS = FIELDS | {"clip": "bytes[]", "milliseconds": "int"}


@dataclasses.dataclass(frozen=True)
class Frame:
    """`image` is a JPEG file's bytes. A question with two right answers is two pairs.

    Of a clip, `image` is the middle one of the JPEGs in `clip`.
    """

    image: bytes
    operation: str
    name: str
    pairs: list[Pair]
    clip: Sequence[bytes] = ()
    milliseconds: int = 0


def pairs_of(record: Record) -> list[Pair]:
    return [Pair(*texts) for texts in zip(*(record[field] for field in PAIR_FIELDS), strict=True)]


class QuestionRecords:
    """The frames of one split, by index. It can be sent to worker processes."""

    def __init__(self, path: PathLike, split: str) -> None:
        self.split = split
        self._records = Records(path, KIND, split)
        self.info = self._records.info

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Frame:
        record = self._records[index]
        clip = record.get("clip", ()), record.get("milliseconds", 0)
        return Frame(record["image"], record["operation"], record["name"], pairs_of(record), *clip)

    @property
    def has_clips(self) -> bool:
        return "clip" in self.info.fields

    def lengths(self) -> Iterator[int]:
        """Each clip's milliseconds in order, and 0 for a single frame."""
        return (record.get("milliseconds", 0) for record in self._records.scan())

    def pairs(self, index: int) -> list[Pair]:
        """One frame's pairs, without reading its picture."""
        return pairs_of(self._records.without_pictures(index))

    def pairs_by_frame(self) -> Iterator[list[Pair]]:
        """Each frame's pairs in order, without reading pictures."""
        return map(pairs_of, self._records.scan())

    def all_pairs(self) -> Iterator[Pair]:
        """Every pair in order, without reading pictures."""
        return (pair for pairs in self.pairs_by_frame() for pair in pairs)
