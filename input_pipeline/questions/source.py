"""Frames with their questions, as a manifest or a benchmark's folder lists them."""

import dataclasses

from input_pipeline.questions.pairs import Pair, Wordings
from input_pipeline.records.writer import Skipped
from surgical_jax.media.images import Box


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
    """`orphans` are the benchmark's pictures that nothing asks about.

    `crop` is the part of a video frame that the pictures show, if they were cut from one.
    `wordings` are keyed by `same_question`.
    """

    dataset: str
    frames: list[AskedFrame] = dataclasses.field(default_factory=list)
    skipped: list[Skipped] = dataclasses.field(default_factory=list)
    orphans: int = 0
    crop: Box | None = None
    wordings: dict[str, Wordings] = dataclasses.field(default_factory=dict)
