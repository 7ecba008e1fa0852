"""Finds answers that state their key fact only by listing its rivals too.

"The grasper, hook and scissors" holds the key "hook". A rival is another key of the same question
type in the scored data, so the rivals are known only once every answer has been read.
"""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator

Phrase = tuple[str, ...]
_BETWEEN_ITEMS = re.compile(r"[,;&]|\b(?:and|or)\b", re.IGNORECASE)


def _words(text: str) -> Phrase:
    return tuple(re.findall(r"\w+", unicodedata.normalize("NFC", text.casefold())))


@functools.lru_cache(maxsize=1 << 16)
def _facts(key: str) -> frozenset[Phrase]:
    """A key such as "grasper and hook" is two facts."""
    return frozenset(filter(None, map(_words, _BETWEEN_ITEMS.split(key))))


def _phrases(texts: Iterable[str], lengths: Iterable[int]) -> set[Phrase]:
    return {
        words[start : start + length]
        for words in map(_words, texts)
        for length in lengths
        for start in range(len(words) - length + 1)
    }


class RivalFacts:
    """It holds each distinct key, and each distinct answer that it is given."""

    def __init__(self) -> None:
        self._facts: dict[str, set[Phrase]] = collections.defaultdict(set)
        self._answers: collections.Counter[tuple[str, str, str, Phrase]] = collections.Counter()

    def add_keys(self, category: str, keys: Iterable[str]) -> None:
        self._facts[category].update(*map(_facts, keys))

    def add_answer(self, category: str, operation: str, prediction: str, right: Phrase) -> None:
        """`right` has the references and keys. A fact that one of them states is no rival."""
        self._answers[category, operation, prediction, right] += 1

    def hedged(self) -> Iterator[tuple[str, str, int]]:
        """The type, operation and count of the answers that state a rival."""
        lengths = {category: set(map(len, facts)) for category, facts in self._facts.items()}
        for (category, operation, prediction, right), count in self._answers.items():
            added = _phrases([prediction], lengths[category]) - _phrases(right, lengths[category])
            if not added.isdisjoint(self._facts[category]):
                yield category, operation, count
