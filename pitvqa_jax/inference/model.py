"""Asking a trained model about frames."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from tqdm import tqdm

from pitvqa_jax.inference.cropping import is_whole
from pitvqa_jax.inference.fixed_shapes import (
    FRAMES_A_BATCH,
    Slot,
    answer_frames,
    encode,
    ready_to_answer,
)
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.text import decode_answer, encode_prompt
from pitvqa_jax.referral.pictures import summarise
from pitvqa_jax.referral.reasons import EXPLANATIONS, Reason
from pitvqa_jax.weights.bundle import Trained, from_bundle, read_trained
from surgical_jax.compilation import use_compilation_cache
from surgical_jax.files import PathLike
from surgical_jax.media.images import (
    ImageLike,
    cut_out,
    read_image,
    resize_short_side,
    resize_square,
)
from surgical_jax.nn.layers import Compute, default_dtype
from surgical_jax.weights.tokenizer import END_OF_TEXT

Questions = str | Sequence[str]


@dataclasses.dataclass(frozen=True)
class Answer:
    """One question's answer.

    Attributes:
        entropy: The mean entropy of the generated tokens' distributions, in nats.
        max_entropy: The largest of them, which template words do not dilute.
        referred: Whether a clinician should answer instead. None if nothing is unfamiliar and
            the model has no threshold.
        complete: False if the answer was cut off at the model's length limit.
        reason: Why it is referred: "unfamiliar_picture", "unfamiliar_question" or "uncertain".
    """

    question: str
    answer: str
    entropy: float
    max_entropy: float
    referred: bool | None
    complete: bool
    reason: Reason | None = None

    @property
    def explanation(self) -> str:
        """The reason as a sentence, or "" if it is not referred."""
        return EXPLANATIONS[self.reason] if self.reason else ""


class Model:
    """A trained PitVQA++, from `load`.

    Attributes:
        calibrated: Whether it has a referral threshold.
        referral: What it refers, and what the threshold was fitted on, as sentences.
        synthetic: Whether it learnt from rendered operations, and so knows nothing of real ones.
        known_questions: The commonest training questions. Others may be referred.
    """

    def __init__(self, trained: Trained) -> None:
        merged = trained.merged()
        self._description, self._tokenizer = merged.description, merged.tokenizer
        self._network = PitVqa(merged.description.model, Compute(default_dtype()))
        self._params = ready_to_answer(self._network, merged.params)
        self._familiar = merged.description.familiar
        self.calibrated: bool = self._description.referral.threshold is not None
        self.referral: str = f"{self._description.referral.describe()} {self._familiar.describe()}"
        self.synthetic: bool = self._description.training.synthetic
        self.known_questions: list[str] = list(self._description.questions)

    @overload
    def ask(  # type: ignore[overload-overlap]
        self, image: ImageLike, questions: Questions, *, crop: bool | None = None
    ) -> list[Answer]: ...

    @overload
    def ask(
        self, image: Sequence[ImageLike], questions: Questions, *, crop: bool | None = None
    ) -> list[list[Answer]]: ...

    def ask(self, image: Any, questions: Questions, *, crop: bool | None = None) -> list[Any]:
        """Answers each question about one frame, which is encoded once.

        Args:
            image: A path, a Pillow image, a file's bytes, or an array [height, width, 3]. A list
                of them gives a list of answers for each.
            questions: One question or several. Each may have about 120 tokens.
            crop: Whether to crop as the training frames were, if they were. By default, a whole
                video frame is cropped and a picture with the training frames' shape is not.

        Raises:
            UserError: If the image cannot be read, or a question is empty or too long.
        """
        questions = _listed(questions)
        if not _is_several(image):
            return next(self.ask_each([(image, questions)], crop=crop))
        answers = self.ask_each(((each, questions) for each in image), crop=crop)
        return list(tqdm(answers, total=len(image), unit="frame", delay=5, disable=None))

    def ask_each(
        self, frames: Iterable[tuple[ImageLike, Questions]], *, crop: bool | None = None
    ) -> Iterator[list[Answer]]:
        """`ask` for each (image, questions) in turn, in batches. Memory does not grow with them."""
        prepared = ((self._pixels(image, crop), _listed(questions)) for image, questions in frames)
        while batch := list(itertools.islice(prepared, FRAMES_A_BATCH)):
            yield from self._answer_batch(*zip(*batch, strict=True))

    def check_question(self, question: str) -> None:
        """Raises the UserError that asking it would, without running the model."""
        self._prompt(question)

    def _prompt(self, question: str) -> tuple[int, ...]:
        encode_prompt(self._tokenizer, question)  # Limits hold for it as it was typed too.
        return encode_prompt(self._tokenizer, self._familiar.questions.as_learnt(question))

    def _pixels(self, image: ImageLike, crop: bool | None) -> np.ndarray:
        settings, pixels = self._description.preprocessing, read_image(image)
        if settings.crop and crop is None:
            crop = is_whole(pixels.shape[1::-1], settings.crop, settings.cropped_sizes)
        pixels = resize_short_side(
            cut_out(pixels, settings.crop if crop else None), settings.short_side
        )
        # A copy, since the caller may read its next frame into the same array.
        return resize_square(pixels, settings.image_size).copy()

    def _answer_batch(
        self, pixels: Sequence[np.ndarray], questions: Sequence[list[str]]
    ) -> Iterator[list[Answer]]:
        prompts = [list(map(self._prompt, asked)) for asked in questions]
        features = encode(self._network, self._params, pixels)
        summaries = summarise(features, self._description.model.vision.grid**2)
        unfamiliar = self._familiar.pictures.are_unfamiliar(summaries)
        unfamiliar |= [self._familiar.pictures.refuses_as_blank(each) for each in pixels]
        steps = self._description.preprocessing.answer_tokens
        end = self._tokenizer.token_id(END_OF_TEXT)
        slots = answer_frames(self._network, self._params, features, prompts, steps, end)
        for asked, unfamiliar_picture in zip(questions, unfamiliar, strict=True):
            yield [self._answer(text, next(slots), unfamiliar_picture) for text in asked]

    def _answer(self, question: str, slot: Slot, unfamiliar_picture: bool) -> Answer:
        tokens, mean, largest = slot
        text, complete = decode_answer(self._tokenizer, tokens)
        reply = Answer(question, text, float(mean), float(largest), None, complete)
        objection = self._familiar.objection(unfamiliar_picture, question)
        referred, reason = self._description.referral.verdict(reply, objection)
        return dataclasses.replace(reply, referred=referred, reason=reason)


def _listed(questions: Questions) -> list[str]:
    return [questions] if isinstance(questions, str) else list(questions)


def _is_several(image: Any) -> bool:
    """A list may also be the rows of one picture."""
    if not isinstance(image, list | tuple):
        return False
    if image and isinstance(image[0], list | tuple | np.ndarray):
        shape = np.shape(image[0])
        return len(shape) == 3 or (len(shape) == 2 and shape[1] > 4)
    return True


def load(path: PathLike, *, adapters: bool = True, base: PathLike | None = None) -> Model:
    """Loads a bundle, a finished run's workdir or a hub name.

    The adapters are merged into GPT-2, or switched off with `adapters=False`. An export in the
    `adapters` format needs the bundle that holds its frozen weights as `base`.
    """
    use_compilation_cache()
    if base:
        from pitvqa_jax.weights.adapter_files import (
            read_adapters,  # Imports Optax, which is slow to load.
        )

        trained = from_bundle(read_adapters(path, base), path)
    else:
        trained = read_trained(path)
    return Model(trained if adapters else trained.without_adapters())
