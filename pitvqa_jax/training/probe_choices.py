"""Training pairs as multiple choice: each question's answers, and the words that they differ in."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from input_pipeline.questions.pairs import Pair
from pitvqa_jax.evaluation.text_metrics import normalise
from surgical_jax.nn.vit import VitConfig

PLACES = ("top", "bottom", "left", "right", "centre")
# The commonest of each are kept. The rest are left to the ordinary training.
_MOST_QUESTIONS, _MOST_ANSWERS, _MOST_WORDS, _MOST_PAIRS_A_FRAME = 512, 32, 256, 16
_FEWEST_PAIRS = 10


@dataclasses.dataclass(frozen=True)
class Choices:
    """The questions that have several answers, with the commonest answer first.

    `answer_words` marks the words that an answer does not share with all its rivals. Those that
    name a place are in `regions` instead, which gives each answer its row of `region_tokens`.
    Frame i was `asked[i, j]` and the answer was `given[i, j]`, or -1 where there is no such pair.
    """

    questions: list[str]
    answers: list[list[str]]
    question_words: Float[np.ndarray, "questions vocabulary"]
    answer_words: Float[np.ndarray, "questions answers words"]
    regions: Int[np.ndarray, "questions answers"]
    region_tokens: Bool[np.ndarray, "regions tokens"]
    asked: Int[np.ndarray, "frames pairs"]
    given: Int[np.ndarray, "frames pairs"]

    def tally(
        self, counted: Bool[np.ndarray, "frames pairs"]
    ) -> Int[np.ndarray, "questions answers"]:
        """How often each answer is given among these pairs."""
        counts, counted = np.zeros(self.regions.shape, int), counted & (self.given >= 0)
        np.add.at(counts, (self.asked[counted], self.given[counted]), 1)
        return counts


def place_tokens(vision: VitConfig) -> Bool[np.ndarray, "places tokens"]:
    """The patches in each of PLACES: four halves of the frame, and its middle third."""
    down, across = (np.array(np.divmod(np.arange(vision.grid**2), vision.grid)) + 0.5) / vision.grid
    centre = np.maximum(abs(down - 0.5), abs(across - 0.5)) < 1 / 6
    patches = np.stack([down <= 0.5, down >= 0.5, across <= 0.5, across >= 0.5, centre])
    return np.pad(patches, ((0, 0), (vision.prefix_tokens, 0)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", normalise(text)))


def _telling_words(answers: Sequence[str]) -> list[set[str]]:
    """Each answer's words, less those that all the answers share."""
    shared = set.intersection(*map(_words, answers))
    return [_words(answer) - shared for answer in answers]


def _marks(texts: Sequence[set[str]], vocabulary: Sequence[str]) -> np.ndarray:
    return np.array([[word in text for word in vocabulary] for text in texts], np.float32)


def _commonest(items: Iterable[str], most: int) -> list[str]:
    return [item for item, _ in collections.Counter(items).most_common(most)]


def _rival_answers(pairs: Sequence[Pair]) -> dict[str, list[str]]:
    """Each question that is worth probing with its answers, all in their commonest spelling."""
    spellings: dict[str, str] = {}
    for text, _ in collections.Counter(text for pair in pairs for text in pair[:2]).most_common():
        spellings.setdefault(normalise(text), text)
    given = collections.defaultdict(list)
    for pair in pairs:
        question, answer = (spellings[normalise(text)] for text in pair[:2])
        given[question].append(answer)
    worthwhile = [
        q for q, found in given.items() if len(found) >= _FEWEST_PAIRS and len({*found}) > 1
    ]
    worthwhile.sort(key=lambda question: -len(given[question]))
    return {q: _commonest(given[q], _MOST_ANSWERS) for q in worthwhile[:_MOST_QUESTIONS]}


def _numbered_pairs(
    pairs_by_frame: Sequence[Sequence[Pair]], rivals: Mapping[str, Sequence[str]]
) -> tuple[np.ndarray, np.ndarray]:
    numbers = {
        (normalise(question), normalise(answer)): (q, a)
        for q, question in enumerate(rivals)
        for a, answer in enumerate(rivals[question])
    }
    table = np.full((len(pairs_by_frame), _MOST_PAIRS_A_FRAME, 2), (0, -1), np.int32)
    for row, pairs in zip(table, pairs_by_frame, strict=True):
        texts = ((normalise(pair.question), normalise(pair.answer)) for pair in pairs)
        for slot, text in zip(row, filter(numbers.__contains__, texts), strict=False):
            slot[:] = numbers[text]
    table = table[:, (table[..., 1] >= 0).any(0)]
    return table[..., 0], table[..., 1]


def list_choices(
    pairs_by_frame: Sequence[Sequence[Pair]], place_words: Mapping[str, str], vision: VitConfig
) -> Choices | None:
    """None if no question recurs with different answers. `place_words` spells each of PLACES."""
    rivals = _rival_answers([pair for pairs in pairs_by_frame for pair in pairs])
    if not rivals:
        return None
    telling = list(map(_telling_words, rivals.values()))
    names, places = [_words(place_words[place]) for place in PLACES], place_tokens(vision)
    others = (sorted(words.difference(*names)) for answers in telling for words in answers)
    vocabulary = _commonest((word for words in others for word in words), _MOST_WORDS)

    shape = len(rivals), max(map(len, telling))
    answer_words = np.zeros((*shape, len(vocabulary)), np.float32)
    inside = np.ones((*shape, vision.tokens), bool)
    for question, answers in enumerate(telling):
        answer_words[question, : len(answers)] = _marks(answers, vocabulary)
        for answer, words in enumerate(answers):
            region = places[[bool(words & name) for name in names]].all(0)
            # "Left and right" has no patches, and is treated like an answer with no place.
            inside[question, answer] = region if region.any() else True
    region_tokens, regions = np.unique(
        inside.reshape(-1, vision.tokens), axis=0, return_inverse=True
    )

    wordings = list(map(_words, rivals))
    question_words = _marks(wordings, sorted(set.union(*wordings)))
    question_words /= np.sqrt(np.maximum(question_words.sum(1, keepdims=True), 1))
    return Choices(
        list(rivals),
        list(rivals.values()),
        question_words,
        answer_words,
        regions.reshape(shape),
        region_tokens,
        *_numbered_pairs(pairs_by_frame, rivals),
    )
