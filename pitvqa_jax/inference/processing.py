"""All of asking but the network: frames to pixels, questions to tokens, and tokens to answers.

The `torch` and `onnx` exports ship this very code, so nothing that it uses may need JAX.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pitvqa_jax.inference.fixed_shapes import Slot
from pitvqa_jax.modeling.text import decode_answer, encode_prompt
from pitvqa_jax.referral.calibration import Calibration
from pitvqa_jax.referral.familiar import EXPLANATIONS, Familiar, Reason, summarise
from pitvqa_jax.weights.bundle import Preprocessing
from surgical_jax.media.images import (
    ImageLike,
    cut_out,
    read_image,
    resize_short_side,
    resize_square,
)
from surgical_jax.weights.tokenizer import Tokenizer

# Proportions that differ by less than this share are the same.
_SAME_SHAPE = 0.03


def is_whole(
    size: Sequence[int], crop: Sequence[float], cropped_sizes: Sequence[Sequence[int]]
) -> bool:
    """Whether a picture of this (width, height) is a whole video frame, and not yet cropped.

    People ask about both, so its proportions decide: it is whichever they are nearer to. Where the
    crop keeps the proportions, a picture that is no larger than the training pictures is cropped.
    """
    shape = math.log(size[0] / size[1])
    left, top, right, bottom = crop
    widening = math.log((bottom - top) / (right - left))
    shapes = [math.log(width / height) for width, height in cropped_sizes]
    from_cropped = min(abs(shape - cropped) for cropped in shapes)
    from_whole = min(abs(shape - cropped - widening) for cropped in shapes)
    if abs(from_whole - from_cropped) < _SAME_SHAPE:
        return min(size) > max(map(min, cropped_sizes))
    return from_whole < from_cropped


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


@dataclasses.dataclass(frozen=True)
class Processor:
    """`patches` is how many of the image encoder's tokens are patches."""

    preprocessing: Preprocessing
    referral: Calibration
    familiar: Familiar
    tokenizer: Tokenizer
    patches: int

    def describe(self) -> str:
        """What is referred, as sentences."""
        return f"{self.referral.describe()} {self.familiar.describe()}"

    def prompt(self, question: str) -> tuple[int, ...]:
        encode_prompt(self.tokenizer, question)  # Limits hold for it as it was typed too.
        return encode_prompt(self.tokenizer, self.familiar.questions.as_learnt(question))

    def pixels(self, image: ImageLike, crop: bool | None = None) -> np.ndarray:
        """uint8 [size, size, 3]. By default, only a whole video frame is cropped."""
        settings, pixels = self.preprocessing, read_image(image)
        if settings.crop and crop is None:
            crop = is_whole(pixels.shape[1::-1], settings.crop, settings.cropped_sizes)
        pixels = resize_short_side(
            cut_out(pixels, settings.crop if crop else None), settings.short_side
        )
        # A copy, since the caller may read its next frame into the same array.
        return resize_square(pixels, settings.image_size).copy()

    def are_unfamiliar(self, pixels: Sequence[np.ndarray], features: np.ndarray) -> np.ndarray:
        check = self.familiar.pictures
        blank = np.array([check.refuses_as_blank(each) for each in pixels])
        return check.are_unfamiliar(summarise(features, self.patches)) | blank

    def answer(self, question: str, slot: Slot, unfamiliar_picture: bool) -> Answer:
        tokens, mean, largest = slot
        text, complete = decode_answer(self.tokenizer, tokens)
        reply = Answer(question, text, float(mean), float(largest), None, complete)
        objection = self.familiar.objection(unfamiliar_picture, question)
        referred, reason = self.referral.verdict(reply, objection)
        return dataclasses.replace(reply, referred=referred, reason=reason)


def listed(questions: Questions) -> list[str]:
    return [questions] if isinstance(questions, str) else list(questions)


def is_several(image: Any) -> bool:
    """A list may also be the rows of one picture."""
    if not isinstance(image, list | tuple):
        return False
    if image and isinstance(image[0], list | tuple | np.ndarray):
        shape = np.shape(image[0])
        return len(shape) == 3 or (len(shape) == 2 and shape[1] > 4)
    return True
