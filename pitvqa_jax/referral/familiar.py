"""Whether a picture and a question are like those that the model learnt from. See `Familiar`.

A frame's patch features, from the model's own image encoder, are summarised in one vector, which
is compared with a Gaussian of the training frames' vectors.

A question is familiar if it is one that the model learnt, means one, or is near enough to one.
"""

import base64
import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pitvqa_jax.referral.second_opinion import SecondOpinion
from surgical_jax.encoders.familiarity import Gaussian, Summaries, fence, fit_familiar
from surgical_jax.errors import UserError
from surgical_jax.meanings import (
    MAYBE_NOT_IN_VIEW,
    Meaning,
    asks_about_a_thing,
    meaning_of,
    means,
    question_key,
    says_absent,
    words_of,
)
from surgical_jax.media.crop import is_blank

# Recordings hold some black or outside frames, which must not become familiar.
_KEPT_SHARE = 0.9


def summarise(features: Any, patches: int) -> Any:
    """Each feature's mean and spread over a frame's patches, which are its last tokens.

    It takes NumPy or JAX arrays of [frames, tokens, width].
    """
    xp = features.__array_namespace__()
    features = features[:, -patches:].astype(xp.float32)
    return xp.concat([features.mean(1), features.std(1)], axis=-1)


_STORED_AS = Gaussian(*map(np.dtype, ("<f4", "<f4", "<f4", "<f2")))  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class PictureCheck:
    """A picture is unfamiliar if its distance is above `limit`. With None there is no check.

    The Gaussian's arrays are kept as base64 text, so that they travel with config.json.
    """

    limit: float | None = None
    frames: int = 0
    mean: str = ""
    scale: str = ""
    variances: str = ""
    axes: str = ""

    @functools.cached_property
    def _gaussian(self) -> Gaussian:
        mean, scale, variances, axes = (
            np.frombuffer(base64.b64decode(getattr(self, name)), stored).astype(np.float32)
            for name, stored in _STORED_AS._asdict().items()
        )
        return Gaussian(mean, scale, variances, axes.reshape(len(variances) - 1, len(mean)))

    def distances(self, summaries: Summaries) -> np.ndarray:
        try:
            return self._gaussian.distances(summaries)
        except ValueError as error:
            raise UserError(
                "The model's check for unfamiliar pictures is damaged. Fit it again with "
                "`pitvqa calibrate`."
            ) from error

    def are_unfamiliar(self, summaries: Summaries) -> np.ndarray:
        if self.limit is None:
            return np.zeros(len(summaries), bool)
        return ~(self.distances(summaries) <= self.limit)  # So that NaN is unfamiliar.

    def refuses_as_blank(self, pixels: np.ndarray) -> bool:
        """A small image encoder may see nothing odd in a black frame, so it is not relied on."""
        frames = pixels.reshape(-1, *pixels.shape[-3:])  # Of a clip, any one.
        return self.limit is not None and any(map(is_blank, frames))

    def admitting(self, validation: Summaries) -> "PictureCheck":
        """With the limit raised, if need be, so that frames like these are familiar too."""
        if self.limit is None or not len(validation):
            return self
        return dataclasses.replace(self, limit=max(self.limit, fence(self.distances(validation))))


def fit_picture_check(summaries: Summaries, operations: Sequence[str]) -> PictureCheck:
    """From training frames, each with its operation. Under FEWEST_FRAMES give no check."""
    if not (fitted := fit_familiar(summaries, operations, _KEPT_SHARE)):
        return PictureCheck()
    arrays = (
        base64.b64encode(array.astype(stored).tobytes()).decode()
        for array, stored in zip(fitted[0], _STORED_AS, strict=True)
    )
    return PictureCheck(fitted[1], len(summaries), *arrays)


# The share of validation questions that the fitted similarity may leave out.
_UNFAMILIAR_SHARE = 0.05
_SURVEYED_QUESTIONS = 2000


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

    `unchecked` are those about a thing, such as an instrument, that it only ever saw asked where
    the thing was in view. None is for an older bundle, whose questions' words must tell.

    `of_clips` and `of_frames` are those that a model of clips was asked only of those.
    """

    learnt: tuple[str, ...] = ()
    least_similarity: float = 1.0
    guessed: tuple[str, ...] = ()
    unchecked: tuple[str, ...] | None = None
    of_clips: tuple[str, ...] = ()
    of_frames: tuple[str, ...] = ()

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

    @functools.cached_property
    def _by_first_name(self) -> dict[tuple[str, ...], list[tuple[Meaning, str]]]:
        groups = collections.defaultdict(list)
        for question in self.learnt:
            groups[meaning_of(question).names[:1]].append((meaning_of(question), question))
        return groups

    def read_as(self, question: str) -> str | None:
        """The learnt question that this one is or means, if there is just one."""
        if (key := question_key(question)) in self._spellings:
            return self._spellings[key]
        asked = meaning_of(question)
        found = [x for x in self._by_first_name.get(asked.names[:1], ()) if means(asked, x[0])]
        found = [x for x in found if x[0] == asked] or found
        if len({meaning for meaning, _ in found}) != 1:
            return None
        # Learnt questions that read alike are nearly always wordings of one. In case they are not,
        # the one with most words in common is taken.
        words = set(words_of(question))
        return max((text for _, text in found), key=lambda x: len(words & set(words_of(x))))

    def as_learnt(self, question: str) -> str:
        """The words that the model trained on. To its tokenizer, others are another question."""
        return self.read_as(question) or question

    @functools.cached_property
    def _marks(self) -> dict[str, set[str]]:
        lists = "guessed", "unchecked", "of_clips", "of_frames"
        return {name: set(map(question_key, getattr(self, name) or ())) for name in lists}

    def is_among(self, name: str, question: str) -> bool:
        """Whether it is read as one of the questions in the field `name`."""
        return question_key(self.as_learnt(question)) in self._marks[name]

    def is_unchecked(self, question: str) -> bool:
        if self.unchecked is None or not self.read_as(question):
            return asks_about_a_thing(question)
        return self.is_among("unchecked", question)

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
        if not self.learnt or self.read_as(question):
            return False
        return self.least_similarity >= 1 or self.similarity(question) < self.least_similarity


def learnt_spellings(counts: Mapping[str, int]) -> tuple[str, ...]:
    """Each question once, the commonest first, from how often each spelling was trained on."""
    spellings: dict[str, str] = {}
    for question, _ in collections.Counter(counts).most_common():
        spellings.setdefault(question_key(question), question)
    return tuple(spellings.values())


def fit_question_check(check: QuestionCheck, validation: Iterable[str]) -> QuestionCheck:
    """Accepts questions as far from the learnt ones as those of other operations are.

    Questions from templates recur word for word, so only they are then familiar. Questions that
    people wrote freely do not, and lower the bar. Those with a new word do not lower it.
    """
    asked = list(validation)
    if not check.learnt:
        return check
    # At random: even steps could fall on the same one of each frame's questions.
    drawn = np.random.default_rng(0).permutation(len(asked))[:_SURVEYED_QUESTIONS]
    read = (check.as_learnt(asked[index]) for index in drawn)
    similarities = list(filter(None, map(check.similarity, read)))
    least = np.quantile(similarities or [1.0], _UNFAMILIAR_SHARE, method="lower")
    return dataclasses.replace(check, least_similarity=float(least))


Reason = Literal[
    "needs_clip",
    "needs_frame",
    "unfamiliar_picture",
    "unfamiliar_question",
    "unchecked_premise",
    "uncertain",
]
# Where several apply, the first is given.
EXPLANATIONS: dict[Reason, str] = {
    "needs_clip": "The model learnt this question about clips, and one frame cannot show it.",
    "needs_frame": "The model learnt this question about single frames, and not about clips.",
    "unfamiliar_picture": "The model learnt from no picture like this.",
    "unfamiliar_question": "The model has not learnt this question.",
    "unchecked_premise": "The model cannot tell whether that is in view.",
    "uncertain": "The model is unsure.",
}


def moves(pixels: np.ndarray) -> bool:
    """Whether these are a clip's frames, and not all the same."""
    return pixels.ndim == 4 and bool((pixels != pixels[0]).any())


@dataclasses.dataclass(frozen=True)
class Familiar:
    """What a model knows. Entropy cannot tell: a model is often sure of what it never saw."""

    pictures: PictureCheck = dataclasses.field(default_factory=PictureCheck)
    questions: QuestionCheck = dataclasses.field(default_factory=QuestionCheck)
    opinion: SecondOpinion = dataclasses.field(default_factory=SecondOpinion)

    def objection(
        self, question: str, answer: str, unfamiliar_picture: bool, is_clip: bool = False
    ) -> Reason | None:
        questions = self.questions
        if questions.is_among("of_frames" if is_clip else "of_clips", question):
            return "needs_frame" if is_clip else "needs_clip"
        if unfamiliar_picture:
            return "unfamiliar_picture"
        if questions.is_unfamiliar(question):
            return "unfamiliar_question"
        if questions.is_unchecked(question) or answer == MAYBE_NOT_IN_VIEW:
            return "unchecked_premise"
        is_guess = questions.is_among("guessed", question) and not says_absent(answer)
        return "uncertain" if is_guess else None

    def describe(self) -> str:
        fitted = {"pictures": self.pictures.limit is not None, "questions": self.questions.learnt}
        checked = " and ".join(name for name in fitted if fitted[name])
        unchecked = " and ".join(name for name in fitted if not fitted[name])
        sentences = [f"Unfamiliar {checked} are referred."] * bool(checked)
        sentences += [
            f"Unfamiliar {unchecked} go unnoticed until `pitvqa calibrate` fits a check."
        ] * bool(unchecked)
        if guessed := self.questions.guessed:
            sentences.append(
                f"{len(guessed)} of its questions, such as {guessed[0]!r}, could not be learnt "
                "from the picture, so its guesses at them are always referred."
            )
        if (blind := self.questions.unchecked) is None or blind:
            example = f", such as {blind[0]!r}," if blind else ""
            sentences.append(
                f"Questions about a named thing{example} are referred, since it has not learnt to "
                "say when that is absent. Prepare the questions again, and train on those."
            )
        return " ".join(sentences)
