"""Questions that take a thing's presence for granted, and pairs that teach when it is absent.

"Where is the hook?" is usually asked only of frames that show a hook. A model that learns from
those alone names a place for it in any frame.
"""

import collections
import dataclasses
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from input_pipeline.questions.pairs import AskedFrame, Pair
from surgical_jax.meanings import (
    ABSENT,
    MAYBE_NOT_IN_VIEW,
    NOT_IN_VIEW,
    Meaning,
    meaning_of,
    says_absent,
    singular,
    words_of,
)

# Labels have slips, so "always" means this share.
_NEARLY_ALL = 0.95
_MOST_QUESTIONS = 200
Words = frozenset[str]
Choice = TypeVar("Choice")


def absent_pair(question: str, answer: str = NOT_IN_VIEW) -> Pair:
    return Pair(question, answer, ABSENT, "not in view" if "not in view" in answer else "")


def draw_for(frame: str, choices: Sequence[Choice]) -> list[Choice]:
    """One of the choices, if there are any, and always the same one for a frame of this name."""
    return [choices[zlib.crc32(frame.encode(errors="replace")) % len(choices)]] if choices else []


def _stems(text: str) -> Words:
    return frozenset(map(singular, words_of(text)))


@dataclasses.dataclass
class Survey:
    """The training questions, with those that mean the same taken as one."""

    frames: int
    asked: collections.Counter[Meaning]
    answers: dict[Meaning, set[str]]
    wordings: dict[Meaning, list[str]]

    @classmethod
    def of(cls, pairs_by_frame: Iterable[Sequence[Pair]]) -> "Survey":
        survey = cls(0, collections.Counter(), collections.defaultdict(set), {})
        seen = collections.Counter[tuple[str, str]]()
        for pairs in pairs_by_frame:
            survey.frames += 1
            survey.asked.update(dict.fromkeys((meaning_of(pair.question) for pair in pairs), 1))
            seen.update(pair[:2] for pair in pairs)
        for (question, answer), _ in seen.most_common():
            survey.answers[meaning := meaning_of(question)].add(answer)
            if question not in survey.wordings.setdefault(meaning, []):
                survey.wordings[meaning].append(question)
        return survey

    def unchecked(self) -> list[Meaning]:
        """Those that name a thing, and are never answered with its absence. Commonest first.

        A question names a thing if it asks where that is. So does one that only some frames are
        asked, if it asks what that does, or shares an answer with a like question about another.
        """
        givers = collections.defaultdict(set)
        for meaning, answers in self.answers.items():
            for answer in answers if meaning.names else ():
                givers[meaning.topics, _stems(answer).difference(meaning.names)].add(meaning)
        alike = {meaning for group in givers.values() if len(group) > 1 for meaning in group}
        alike.update(meaning for meaning in self.asked if "ACTION" in meaning.topics)
        return [
            meaning
            for meaning, count in self.asked.most_common()
            if meaning.names
            and not any(map(says_absent, self.answers[meaning]))
            and (
                "WHERE" in meaning.topics
                or (meaning in alike and count < _NEARLY_ALL * self.frames)
            )
        ]


def unchecked_questions(pairs_by_frame: Iterable[Sequence[Pair]]) -> list[str]:
    """The questions that a model of these pairs would answer even if their thing were absent."""
    survey = Survey.of(pairs_by_frame)
    return [question for meaning in survey.unchecked() for question in survey.wordings[meaning]]


Scene = Mapping[Meaning, Words]  # A frame's questions, each with the words of its answers.


def _scene(pairs: Iterable[Pair]) -> Scene:
    scene: dict[Meaning, Words] = collections.defaultdict(frozenset)
    for pair in pairs:
        scene[meaning_of(pair.question)] |= _stems(pair.answer)
    return dict(scene)


def _inventories(
    scenes: Iterable[tuple[Scene, int]], wanted: Sequence[Meaning]
) -> dict[Meaning, Meaning]:
    """For each question that has one, the question whose answers list what is in view.

    Those name its thing whenever it is asked. They also sometimes name several things, unlike the
    answers to "Which instrument is nearest?", which say nothing of the others.
    """
    together, named = (collections.Counter[tuple[Meaning, Meaning]]() for _ in range(2))
    lists = set()
    for scene, count in scenes:
        about = [meaning for meaning in wanted if meaning in scene]
        for other, words in scene.items():
            listed = [meaning for meaning in about if words.issuperset(meaning.names)]
            together.update({(meaning, other): count for meaning in about if not other.names})
            named.update({(meaning, other): count for meaning in listed})
            if len({meaning.names for meaning in listed}) > 1:
                lists.add(other)
    return {
        meaning: other
        for (meaning, other), count in together.items()
        if other in lists and named[meaning, other] >= _NEARLY_ALL * count
    }


def _absent_pairs(
    scene: Scene, questions: Mapping[Meaning, str], inventories: Mapping[Meaning, Meaning]
) -> list[Pair]:
    mentions = [*scene.values(), *(frozenset(meaning.names) for meaning in scene)]
    return [
        absent_pair(question, NOT_IN_VIEW if meaning in inventories else MAYBE_NOT_IN_VIEW)
        for meaning, question in questions.items()
        if not any(words.issuperset(meaning.names) for words in mentions)
        and (meaning not in inventories or inventories[meaning] in scene)
    ]


def with_absent_things(frames: Sequence[AskedFrame]) -> list[AskedFrame]:
    """Asks each frame one of the unchecked questions about a thing that it does not mention.

    The answer is "not in view" where another answer lists all that is. Otherwise the frame only
    was not asked, so the answer is that it may not be: a model that says so is referred. That is
    no fact to score against, so only training frames get it.
    """
    training = collections.Counter(frame.pairs for frame in frames if frame.split == "train")
    survey = Survey.of(training.elements())
    questions = {each: survey.wordings[each][0] for each in survey.unchecked()[:_MOST_QUESTIONS]}
    if not questions:
        return list(frames)
    inventories = _inventories(((_scene(x), n) for x, n in training.items()), list(questions))
    known: dict[tuple[Pair, ...], list[Pair]] = {}

    def extended(frame: AskedFrame) -> AskedFrame:
        if frame.pairs not in known:
            known[frame.pairs] = _absent_pairs(_scene(frame.pairs), questions, inventories)
        choices = [
            pair
            for pair in known[frame.pairs]
            if frame.split == "train" or pair.answer == NOT_IN_VIEW
        ]
        return dataclasses.replace(frame, pairs=(*frame.pairs, *draw_for(frame.name, choices)))

    return list(map(extended, frames))
