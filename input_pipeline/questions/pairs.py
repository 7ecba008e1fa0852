"""Questions with their answers and other wordings, and the frames that they are asked about."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from input_pipeline.records.store import RecordsInfo
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.images import Box

MAX_CHARACTERS = 4000


class Pair(NamedTuple):
    """`type` is the question's category and `key` the fact to state; either may be empty."""

    question: str
    answer: str
    type: str = ""
    key: str = ""


class Question(NamedTuple):
    """What is asked about a frame. Any one of the references is right, and any one of the keys."""

    question: str
    references: tuple[str, ...]
    type: str
    keys: tuple[str, ...]


def same_question(question: str) -> str:
    return " ".join(question.casefold().split())


class Wordings(NamedTuple):
    """Other ways to put a question: those to train on, and those that only test the model."""

    trained: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()

    def joined(self, other: "Wordings") -> "Wordings":
        return Wordings(*(tuple(dict.fromkeys(a + b)) for a, b in zip(self, other, strict=True)))


def group_references(pairs: Iterable[Pair]) -> list[Question]:
    """One frame's questions, each once: "what is in the centre?" may have two right answers."""
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(same_question(pair.question), []).append(pair)
    return [
        Question(
            question=group[0].question,
            references=tuple(dict.fromkeys(pair.answer for pair in group)),
            type=group[0].type,
            keys=tuple(dict.fromkeys(pair.key for pair in group if pair.key)),
        )
        for group in groups.values()
    ]


def check_length(texts: Iterable[str], where: str) -> None:
    if (longest := max(map(len, texts), default=0)) > MAX_CHARACTERS:
        raise UserError(
            f"{where} has a text of {longest:,} characters, over the limit of "
            f"{MAX_CHARACTERS:,}. Shorten it, or check the line's separators and quotes."
        )


@dataclasses.dataclass(frozen=True, slots=True)
class AskedFrame:
    """A picture, with `time_ms` a moment of a video, or with `end_ms` too a clip from there.

    `path` is absolute and `name` is not.
    """

    path: str
    time_ms: int | None
    name: str
    operation: str
    split: str
    pairs: tuple[Pair, ...]
    # A job is known by its repr, which stays as it was for a frame. A clip's name has its end.
    end_ms: int | None = dataclasses.field(default=None, repr=False)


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


WORDING_COLUMNS = ("wordings", "held_out_wordings")
WORDING_SEPARATOR = "|"  # Between the wordings in one cell of a CSV file.


def vary_wordings(frames: Iterable[AskedFrame], table: Mapping[str, Wordings]) -> list[AskedFrame]:
    """Training frames take a question's wordings in turn, so that an epoch is no longer.

    `table` is keyed by `same_question`. Other frames keep their questions as they were written.
    """
    turns: collections.Counter[str] = collections.Counter()
    held_out = {same_question(text) for wordings in table.values() for text in wordings.held_out}

    def varied(frame: AskedFrame) -> Iterator[Pair]:
        keys = [same_question(pair.question) for pair in frame.pairs]
        for key, pair in zip(keys, frame.pairs, strict=True):
            choices = pair.question, *table.get(key, Wordings()).trained
            wording = choices[turns[key] % len(choices)]
            if same_question(wording) in held_out:
                raise UserError(
                    f"The wording {wording!r} is held out, and {frame.name} would train on it. "
                    f"Remove it from {WORDING_COLUMNS[1]}, or from the training questions."
                )
            yield pair._replace(question=wording) if wording != pair.question else pair
        turns.update(set(keys))  # Once a frame: several right answers share one wording.

    return [
        dataclasses.replace(frame, pairs=tuple(varied(frame))) if frame.split == "train" else frame
        for frame in frames
    ]


def held_out_wordings(info: RecordsInfo) -> Mapping[str, Sequence[str]]:
    """Those that the records keep, by `same_question`."""
    return info.settings.get("held_out_wordings", {})
