"""The probe: attention over frozen features that picks among each question's answers.

It takes the training pairs as multiple choice. An answer's score is the sum of three terms:
  - the log of its frequency in training;
  - the evidence for its words, which is linear in what each head has pooled;
  - the log of the share of the first head's attention that falls in the place that it names.
The first head's query depends on the question's words. The other heads are the same for all.

The evidence that the hook is not in view is minus that for the word "hook" in other answers.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from input_pipeline.questions.pairs import Pair
from pitvqa_jax.evaluation.text_metrics import normalise
from surgical_jax.meanings import ABSENT
from surgical_jax.nn import precision
from surgical_jax.nn.compilation import tuned_jit
from surgical_jax.nn.vit import VitConfig

PLACES = ("top", "bottom", "left", "right", "centre")
# The commonest of each are kept. The rest are left to the ordinary training.
_MOST_QUESTIONS, _MOST_ANSWERS, _MOST_WORDS, _MOST_PAIRS_A_FRAME = 512, 32, 256, 16
_FEWEST_PAIRS = 10
_ABSENCE = "(absent)"


@dataclasses.dataclass(frozen=True)
class Choices:
    """The questions that have several answers, with the commonest answer first.

    `answer_words` marks the words that an answer does not share with all its rivals. Those that
    name a place are in `regions` instead, which gives each answer its row of `region_tokens`.
    Frame i was `asked[i, j]` and the answer was `given[i, j]`, or -1 where there is no such pair.
    `absent` marks the answers that say a thing is not in view, which come last.
    """

    questions: list[str]
    answers: list[list[str]]
    question_words: Float[np.ndarray, "questions vocabulary"]
    answer_words: Float[np.ndarray, "questions answers words"]
    regions: Int[np.ndarray, "questions answers"]
    region_tokens: Bool[np.ndarray, "regions tokens"]
    asked: Int[np.ndarray, "frames pairs"]
    given: Int[np.ndarray, "frames pairs"]
    absent: Bool[np.ndarray, "questions answers"]

    @property
    def present(self) -> Bool[np.ndarray, "frames pairs"]:
        """The pairs whose premise holds."""
        return (self.given >= 0) & ~self.absent[self.asked, self.given]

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


def _telling_words(answers: Sequence[str], absent: set[str]) -> list[set[str]]:
    """Each answer's words, less those that all share. One word stands for any `absent` answer."""
    others = [_words(answer) for answer in answers if normalise(answer) not in absent]
    shared = set.intersection(*others or [set()])
    return [{_ABSENCE} if normalise(text) in absent else _words(text) - shared for text in answers]


def _marks(texts: Sequence[set[str]], vocabulary: Sequence[str]) -> np.ndarray:
    return np.array([[word in text for word in vocabulary] for text in texts], np.float32)


def _commonest(items: Iterable[str], most: int) -> list[str]:
    return [item for item, _ in collections.Counter(items).most_common(most)]


def _rival_answers(pairs: Sequence[Pair], absent: set[str]) -> dict[str, list[str]]:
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
    return {
        q: sorted(_commonest(given[q], _MOST_ANSWERS), key=lambda text: normalise(text) in absent)
        for q in worthwhile[:_MOST_QUESTIONS]
    }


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
    all_pairs = [pair for pairs in pairs_by_frame for pair in pairs]
    absences = {normalise(pair.answer) for pair in all_pairs if pair.type == ABSENT}
    rivals = _rival_answers(all_pairs, absences)
    if not rivals:
        return None
    telling = [_telling_words(answers, absences) for answers in rivals.values()]
    names, places = [_words(place_words[place]) for place in PLACES], place_tokens(vision)
    others = (sorted(words.difference(*names)) for answers in telling for words in answers)
    vocabulary = _commonest((word for words in others for word in words), _MOST_WORDS)

    shape = len(rivals), max(map(len, telling))
    answer_words = np.zeros((*shape, len(vocabulary)), np.float32)
    inside, absent = np.ones((*shape, vision.tokens), bool), np.zeros(shape, bool)
    for question, answers in enumerate(telling):
        answer_words[question, : len(answers)] = _marks(answers, vocabulary)
        for answer, words in enumerate(answers):
            region = places[[bool(words & name) for name in names]].all(0)
            # "Left and right" has no patches, and is treated like an answer with no place.
            inside[question, answer] = region if region.any() else True
            absent[question, answer] = words == {_ABSENCE}
    wordings = list(map(_words, rivals))
    answer_words -= absent[..., None] * _marks(wordings, vocabulary)[:, None]
    region_tokens, regions = np.unique(
        inside.reshape(-1, vision.tokens), axis=0, return_inverse=True
    )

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
        absent,
    )


Features = Float[np.ndarray, "frames tokens width"]
PairMask = Bool[np.ndarray, "frames pairs"]

_FRAMES_A_STEP = 24
_SHOWN_TOKENS = 0.4  # A step sees this share of them, so that no answer rests on a few patches.
_FOLDS = 3


class Probe(NamedTuple):
    word_queries: Float[Array, "vocabulary width"]
    shared_queries: Float[Array, "other_heads width"]
    readouts: Float[Array, "heads width words"]
    priors: Float[Array, "questions answers"]


# For each of Probe's fields: Adam's first learning rate, and the share that a step decays it by.
_LEARNING_RATES = (5e-3, 1e-2, 3e-4, 3e-2)
_DECAYS = (5e-3, 1e-2, 1e-3, 0.0)
_adam = optax.scale_by_adam(b2=0.99)


class _Batch(NamedTuple):
    features: Float[Array, "frames tokens width"]
    region_tokens: Bool[Array, "regions tokens"]
    asked: Int[Array, "frames pairs"]
    question_words: Float[Array, "frames pairs vocabulary"]
    answer_words: Float[Array, "frames pairs answers words"]
    regions: Int[Array, "frames pairs answers"]
    exists: Bool[Array, "frames pairs answers"]


def _scores(probe: Probe, batch: _Batch) -> Float[Array, "frames pairs answers"]:
    features, (frames, pairs) = batch.features.astype(jnp.float32), batch.asked.shape
    own = precision.matmul(batch.question_words, probe.word_queries)
    shared = jnp.broadcast_to(probe.shared_queries, (frames, *probe.shared_queries.shape))
    queries = jnp.concatenate([own, shared], axis=1)
    attention = jax.nn.softmax(precision.einsum("fqd,ftd->fqt", queries, features))
    pooled = precision.matmul(attention, features)
    evidence = precision.matmul(pooled[:, :pairs], probe.readouts[0])
    evidence += precision.einsum("fhd,hdw->fw", pooled[:, pairs:], probe.readouts[1:])[:, None]
    shares = precision.matmul(attention[:, :pairs], batch.region_tokens.T.astype(jnp.float32))
    scores = (
        probe.priors[batch.asked]
        + precision.einsum("fpw,fpaw->fpa", evidence, batch.answer_words)
        + jnp.log(jnp.take_along_axis(shares, batch.regions, axis=-1) + 1e-6)
    )
    return jnp.where(batch.exists, scores, -1e9)


def _step(
    probe: Probe, moments: optax.OptState, batch: _Batch, given: Array, counted: Array, pace: float
) -> tuple[Probe, optax.OptState]:
    def loss(probe: Probe) -> Array:
        scores, labels = _scores(probe, batch), jnp.maximum(given, 0)
        return jnp.sum(optax.softmax_cross_entropy_with_integer_labels(scores, labels) * counted)

    updates, moments = _adam.update(jax.grad(loss)(probe), moments)
    moves = zip(probe, updates, _LEARNING_RATES, _DECAYS, strict=True)  # type: ignore[arg-type]
    moved = (x - pace * (rate * update + decay * x) for x, update, rate, decay in moves)
    return Probe(*moved), moments


@dataclasses.dataclass(frozen=True)
class ProbeFitter:
    """`features` should be whitened, and have a row for each frame of the `choices`."""

    choices: Choices
    features: Features
    heads: int
    steps: int
    seed: int

    def _batch(self, frames: np.ndarray, tokens: np.ndarray) -> _Batch:
        choices, asked = self.choices, self.choices.asked[frames]
        counts = np.array(list(map(len, choices.answers)))
        fields = (
            self.features[frames[:, None], tokens],
            choices.region_tokens[:, tokens],
            asked,
            choices.question_words[asked],
            choices.answer_words[asked],
            choices.regions[asked],
            np.arange(counts.max()) < counts[asked][..., None],
        )
        return _Batch._make(fields)

    def fit(self, counted: PairMask) -> Probe:
        """A probe that has learnt from these pairs."""
        choices, rng = self.choices, np.random.default_rng(self.seed)
        counted, (_, tokens, width) = counted & (choices.given >= 0), self.features.shape
        start = (
            np.zeros((choices.question_words.shape[-1], width)),
            rng.normal(0, 0.02, (self.heads - 1, width)),
            np.zeros((self.heads, width, choices.answer_words.shape[-1])),
            np.log(choices.tally(counted) + 0.5),
        )
        probe = Probe(*(jnp.asarray(x, jnp.float32) for x in start))
        moments, useful = _adam.init(probe), np.flatnonzero(counted.any(1))
        for step in range(self.steps if len(useful) else 0):
            frames = rng.choice(useful, _FRAMES_A_STEP)
            shown = rng.permutation(tokens)[: int(np.ceil(_SHOWN_TOKENS * tokens))]
            batch, pace = self._batch(frames, shown), 1 - step / self.steps
            probe, moments = tuned_jit(_step, ())(
                probe, moments, batch, choices.given[frames], counted[frames], pace
            )
        return jax.device_get(probe)

    def chances(
        self, probe: Probe, frames: np.ndarray
    ) -> Float[np.ndarray, "frames pairs answers"]:
        """The probability of each answer to these frames' pairs, with 0 for a denial."""
        tokens, found = np.arange(self.features.shape[1]), []
        for first in range(0, len(frames), _FRAMES_A_STEP):
            some = np.resize(frames[first:], _FRAMES_A_STEP)
            scores = tuned_jit(_scores, ())(probe, self._batch(some, tokens))
            absent = self.choices.absent[self.choices.asked[some]]
            found.append(np.asarray(jax.nn.softmax(scores)) * ~absent)
        return np.concatenate(found)[: len(frames)]

    def held_out(self, operations: np.ndarray) -> tuple[PairMask, np.ndarray]:
        """Which pairs a probe gets right with their operation left out, and how sure it is."""
        folds = np.unique(operations, return_inverse=True)[1] % _FOLDS
        chosen, sure = np.zeros_like(self.choices.given), np.zeros(self.choices.given.shape, "f")
        for left_out in (folds == fold for fold in np.unique(folds)):
            chances = self.chances(self.fit(~left_out[:, None]), np.flatnonzero(left_out))
            chosen[left_out], sure[left_out] = chances.argmax(-1), chances.max(-1)
        return chosen == self.choices.given, sure
