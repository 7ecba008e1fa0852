"""All of asking but the network: frames to pixels, questions to tokens, and tokens to answers.

The `torch` and `onnx` exports ship this very code, so nothing that it uses may need JAX.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pitvqa_jax.inference.fixed_shapes import Slot
from pitvqa_jax.modeling.text import decode_answer, encode_prompt
from pitvqa_jax.referral.calibration import Calibration
from pitvqa_jax.referral.familiar import EXPLANATIONS, Familiar, Reason, moves, summarise
from pitvqa_jax.weights.bundle import Preprocessing, Trained
from surgical_jax.errors import UserError
from surgical_jax.media.images import (
    ImageLike,
    cut_out,
    read_image,
    resize_short_side,
    resize_square,
)
from surgical_jax.media.question_clips import Clip
from surgical_jax.media.sampling import sample_frames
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
        reason: Why it is referred: "unfamiliar_picture", "uncertain" or another `Reason`.
        confidence: The chance that the answer is right, as fitted on validation. It holds only for
            a familiar picture and question. Until it is fitted, the answer's own probability.
        read_as: The learnt question that was answered, or None if it was taken for none.
    """

    question: str
    answer: str
    entropy: float
    max_entropy: float
    referred: bool | None
    complete: bool
    reason: Reason | None = None
    confidence: float = 0.0
    read_as: str | None = None

    @property
    def explanation(self) -> str:
        """The reason as a sentence, or "" if it is not referred."""
        return EXPLANATIONS[self.reason] if self.reason else ""


class Sight(NamedTuple):
    """What referral needs to know of a frame or a clip."""

    unfamiliar: bool
    is_clip: bool
    features: np.ndarray


@dataclasses.dataclass(frozen=True)
class Processor:
    """`patches` is how many of the image encoder's tokens are patches. It sees `frames` at once."""

    preprocessing: Preprocessing
    referral: Calibration
    familiar: Familiar
    tokenizer: Tokenizer
    patches: int
    frames: int = 1

    def describe(self) -> str:
        """What is referred, as sentences."""
        return f"{self.referral.describe()} {self.familiar.describe()}"

    def prompt(self, question: str) -> tuple[int, ...]:
        encode_prompt(self.tokenizer, question)  # Limits hold for it as it was typed too.
        return encode_prompt(self.tokenizer, self.familiar.questions.as_learnt(question))

    def pixels(self, image: ImageLike | Clip, crop: bool | None = None) -> np.ndarray:
        """uint8 [size, size, 3], or [frames, size, size, 3] for a model of clips.

        By default, only a whole video frame is cropped.
        """
        if not isinstance(image, Clip):
            frame = self._frame(image, crop)
            return frame if self.frames == 1 else np.stack([frame] * self.frames)
        self.check_takes_clips()
        chosen = sample_frames(len(image.frames), self.frames)
        return np.stack([self._frame(image.frames[index], crop) for index in chosen])

    def check_takes_clips(self) -> None:
        if self.frames == 1:
            raise UserError(
                "This model learnt from single frames, so it cannot answer about a clip. Give a "
                "time in place of the start and end, or train on questions about clips."
            )

    def _frame(self, image: ImageLike, crop: bool | None) -> np.ndarray:
        settings, pixels = self.preprocessing, read_image(image)
        if settings.crop and crop is None:
            crop = is_whole(pixels.shape[1::-1], settings.crop, settings.cropped_sizes)
        pixels = resize_short_side(
            cut_out(pixels, settings.crop if crop else None), settings.short_side
        )
        # A copy, since the caller may read its next frame into the same array.
        return resize_square(pixels, settings.image_size).copy()

    def sight(self, pixels: np.ndarray, features: np.ndarray, seconds: float = 0) -> Sight:
        """`features` are the image encoder's of these pixels, and `seconds` a clip's length."""
        check = self.familiar.pictures
        odd = check.refuses_as_blank(pixels) or self.preprocessing.is_odd_length(seconds)
        (far,) = check.are_unfamiliar(summarise(features[None], self.patches))
        return Sight(odd or bool(far), moves(pixels), features)

    def judge(self, question: str, slot: Slot, sight: Sight) -> tuple[Answer, Reason | None, float]:
        """The answer before any threshold, what `Familiar` objects to, and its probability."""
        tokens, mean, largest, probability = slot
        text, complete = decode_answer(self.tokenizer, tokens)
        read_as = self.familiar.questions.read_as(question)
        reviewed = self.familiar.opinion.review(sight.features, read_as or question, text)
        text, probability = reviewed or (text, float(probability))
        confidence = self.referral.scale.confidence(probability, read_as or question, text)
        reply = Answer(
            question, text, float(mean), float(largest), None, complete, None, confidence, read_as
        )
        objection = self.familiar.objection(question, text, sight.unfamiliar, sight.is_clip)
        return reply, objection, probability

    def answer(self, question: str, slot: Slot, sight: Sight) -> Answer:
        reply, objection, _ = self.judge(question, slot, sight)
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


def processor_of(trained: Trained) -> Processor:
    stored = trained.description
    sizes = stored.model.vision.grid**2, stored.model.video.frames
    return Processor(
        stored.preprocessing, stored.referral, stored.familiar, trained.tokenizer, *sizes
    )
