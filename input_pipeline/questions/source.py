"""Frames with their questions, as a manifest or a benchmark's folder lists them."""

import dataclasses

from input_pipeline.questions.pairs import Pair
from input_pipeline.records.writer import Skipped


@dataclasses.dataclass(frozen=True, slots=True)
class AskedFrame:
    """A picture, or with `time_ms` a moment of a video. `path` is absolute and `name` is not."""

    path: str
    time_ms: int | None
    name: str
    operation: str
    split: str
    pairs: tuple[Pair, ...]


@dataclasses.dataclass
class QuestionSource:
    """`orphans` are the benchmark's pictures that nothing asks about."""

    dataset: str
    frames: list[AskedFrame] = dataclasses.field(default_factory=list)
    skipped: list[Skipped] = dataclasses.field(default_factory=list)
    orphans: int = 0
