"""Whether a question is one that the model learnt, or near enough to one."""

import collections
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

# The share of validation questions that the fitted similarity may leave out.
_UNFAMILIAR_SHARE = 0.05
_SURVEYED_QUESTIONS = 2000
# A run of letters and digits, in which 1.5 stays whole, or else any one character.
_PIECE = re.compile(r"(?:[^\W_]|(?<=\d)[.,:/-](?=\d))+|\S")


def words_of(question: str) -> list[str]:
    """In lower case, without punctuation or invisible characters. Symbols such as < are words."""
    pieces = _PIECE.findall(unicodedata.normalize("NFKC", question).casefold())
    return [piece for piece in pieces if unicodedata.category(piece[0])[0] not in "PC"]


@functools.lru_cache(maxsize=50_000)
def question_key(question: str) -> str:
    """Equal for questions that differ only in case, spacing or punctuation."""
    return "".join(words_of(question))


def _terms(words: list[str]) -> set[str | tuple[str, str]]:
    """The words, and each with the next, so that their order counts."""
    return {*words, *itertools.pairwise(["", *words, ""])}


@dataclasses.dataclass(frozen=True)
class QuestionCheck:
    """`learnt` has every training question, in its commonest spelling.

    A question is familiar if its `similarity` to them is at least `least_similarity`. At 1, only
    the learnt questions are. With no questions there is no check, as in an older bundle.

    `guessed` are learnt questions that the model was taught to answer without looking, because the
    picture did not help on held-out operations. Its low entropy on them means nothing.
    """

    learnt: tuple[str, ...] = ()
    least_similarity: float = 1.0
    guessed: tuple[str, ...] = ()

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        return {question_key(question): question for question in self.learnt}

    @functools.cached_property
    def _index(self) -> tuple[dict[object, np.ndarray], np.ndarray]:
        """For each term the learnt questions that have it, and each question's number of terms."""
        holders, sizes = collections.defaultdict(list), []
        for number, question in enumerate(self.learnt):
            terms = _terms(words_of(question))
            sizes.append(len(terms))
            for term in terms:
                holders[term].append(number)
        return {term: np.array(numbers) for term, numbers in holders.items()}, np.array(sizes)

    def has_learnt(self, question: str) -> bool:
        return question_key(question) in self._spellings

    def is_guessed(self, question: str) -> bool:
        return question_key(question) in map(question_key, self.guessed)

    def as_learnt(self, question: str) -> str:
        """The spelling that the model trained on. To its tokenizer, another is another question."""
        return self._spellings.get(question_key(question), question)

    def similarity(self, question: str) -> float:
        """The Dice overlap of terms with the nearest learnt question.

        It is 0 if a word is in no learnt question: "Where is the tumour?" is one word from "Where
        is the knife?", and that word is what it asks about.
        """
        if self.has_learnt(question):
            return 1.0
        words, (holders, sizes) = words_of(question), self._index
        if not words or not all(word in holders for word in words):
            return 0.0
        terms = _terms(words)
        found = np.concatenate([holders[term] for term in terms if term in holders])
        return float((2 * np.bincount(found, minlength=len(sizes)) / (sizes + len(terms))).max())

    def is_unfamiliar(self, question: str) -> bool:
        if not self.learnt or self.has_learnt(question):
            return False
        return self.least_similarity >= 1 or self.similarity(question) < self.least_similarity


def learnt_spellings(counts: Mapping[str, int]) -> tuple[str, ...]:
    """Each question once, the commonest first, from how often each spelling was trained on."""
    spellings: dict[str, str] = {}
    for question, _ in collections.Counter(counts).most_common():
        spellings.setdefault(question_key(question), question)
    return tuple(spellings.values())


def fit_question_check(
    learnt: Iterable[str], validation: Iterable[str], guessed: Iterable[str] = ()
) -> QuestionCheck:
    """Accepts questions as far from the learnt ones as those of other operations are.

    Questions from templates recur word for word, so only they are then familiar. Questions that
    people wrote freely do not, and lower the bar. Those with a new word do not lower it.
    """
    check, asked = QuestionCheck(tuple(learnt), guessed=tuple(guessed)), list(validation)
    if not check.learnt:
        return check
    # At random: even steps could fall on the same one of each frame's questions.
    drawn = np.random.default_rng(0).permutation(len(asked))[:_SURVEYED_QUESTIONS]
    similarities = [found for index in drawn if (found := check.similarity(asked[index]))]
    least = np.quantile(similarities or [1.0], _UNFAMILIAR_SHARE, method="lower")
    return dataclasses.replace(check, least_similarity=float(least))
