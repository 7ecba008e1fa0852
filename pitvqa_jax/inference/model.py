"""Asking a trained model about a frame."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pitvqa_jax.inference.fixed_shapes import answer, ready_to_answer
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.text import decode_answer, encode_prompt
from pitvqa_jax.weights.bundle import Trained, from_bundle, read_trained
from surgical_jax.compilation import use_compilation_cache
from surgical_jax.files import PathLike
from surgical_jax.media.images import ImageLike, read_image, resize_short_side, resize_square
from surgical_jax.media.tokenizer import END_OF_TEXT
from surgical_jax.nn.layers import Compute, default_dtype


@dataclasses.dataclass(frozen=True)
class Answer:
    """One question's answer.

    Attributes:
        entropy: The mean entropy of the generated tokens' distributions, in nats.
        max_entropy: The largest of them, which template words do not dilute.
        referred: Whether a clinician should answer instead. None if the model is uncalibrated.
        complete: False if the answer was cut off at the model's length limit.
    """

    question: str
    answer: str
    entropy: float
    max_entropy: float
    referred: bool | None
    complete: bool


class Model:
    """A trained PitVQA++, from `load`.

    Attributes:
        calibrated: Whether it has a referral threshold.
        referral: The threshold and what it was fitted on, as a sentence.
        synthetic: Whether it learnt from rendered operations, and so knows nothing of real ones.
        known_questions: The commonest training questions. Others are answered less reliably.
    """

    def __init__(self, trained: Trained) -> None:
        merged = trained.merged()
        self._description, self._tokenizer = merged.description, merged.tokenizer
        self._network = PitVqa(merged.description.model, Compute(default_dtype()))
        self._params = ready_to_answer(self._network, merged.params)
        self.calibrated: bool = self._description.referral.threshold is not None
        self.referral: str = self._description.referral.describe()
        self.synthetic: bool = self._description.training.synthetic
        self.known_questions: list[str] = list(self._description.questions)

    def ask(self, image: ImageLike, questions: str | Sequence[str]) -> list[Answer]:
        """Answers each question about one frame, which is encoded once.

        Args:
            image: A path, a Pillow image, a file's bytes, or an array [height, width, 3].
            questions: One question or several. Each may have about 120 tokens.

        Raises:
            UserError: If the image cannot be read, or a question is empty or too long.
        """
        questions = [questions] if isinstance(questions, str) else list(questions)
        prompts = [encode_prompt(self._tokenizer, question) for question in questions]
        settings = self._description.preprocessing
        pixels = resize_short_side(read_image(image), settings.short_side)
        pixels = resize_square(pixels, settings.image_size)
        end = self._tokenizer.token_id(END_OF_TEXT)
        slots = answer(self._network, self._params, pixels, prompts, settings.answer_tokens, end)
        return [self._answer(text, *slot) for text, slot in zip(questions, slots, strict=True)]

    def _answer(self, question: str, tokens: np.ndarray, mean: float, largest: float) -> Answer:
        text, complete = decode_answer(self._tokenizer, tokens)
        reply = Answer(question, text, float(mean), float(largest), None, complete)
        return dataclasses.replace(reply, referred=self._description.referral.refers(reply))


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
