"""A question with its answer, or with all of its right answers."""

from collections.abc import Iterable
from typing import NamedTuple

from surgical_jax.errors import UserError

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
