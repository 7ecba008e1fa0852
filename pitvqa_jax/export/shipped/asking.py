"""Asking PitVQA++ about frames, whatever runs its network. This needs NumPy, Pillow and tokenizers.

Read `Asking`, at the end, first. Above it is surgical-jax's own code for pictures, prompts and
referral, so an export refers exactly what the bundle does.
"""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pitvqa_jax.inference.fixed_shapes import Slot
from pitvqa_jax.inference.processing import Answer, Processor, Questions, is_several, listed
from pitvqa_jax.modeling.generate import NO_TOKEN, SURE_OF_ABSENCE
from pitvqa_jax.modeling.text import encode_answer, encode_prompt, pad_prompts
from pitvqa_jax.referral.calibration import Calibration
from pitvqa_jax.referral.familiar import Familiar, learnt_spellings
from pitvqa_jax.referral.second_opinion import softmax
from pitvqa_jax.weights.bundle import Preprocessing
from pitvqa_jax.weights.fine_tuned import without_stale_referral
from surgical_jax.meanings import asks_about_a_thing, question_key
from surgical_jax.media.images import ImageLike
from surgical_jax.weights.bundle import restore_dataclass
from surgical_jax.weights.tokenizer import END_OF_TEXT, Tokenizer

_FRAMES_AT_ONCE, _TEXTS_AT_ONCE = 8, 32


def read_processor(config: Mapping[str, Any], tokenizer: Tokenizer | str) -> Processor:
    """From config.json, and a tokenizer or the text of tokenizer.json."""
    vision = config["model"]["vision"]
    return Processor(
        restore_dataclass(Preprocessing, config["preprocessing"]),
        restore_dataclass(Calibration, config["referral"]),
        restore_dataclass(Familiar, config["familiar"]),
        Tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer,
        (vision["image_size"] // vision["patch_size"]) ** 2,
    )


def encode_pair(processor: Processor, question: str, answer: str) -> tuple[Sequence[int], ...]:
    """The tokens of the prompt, and of the answer with its end token."""
    # A new wording is taught in its own words, as it will be asked once it is learnt.
    is_learnt = processor.familiar.questions.has_learnt(question)
    prompt = (
        processor.prompt(question) if is_learnt else encode_prompt(processor.tokenizer, question)
    )
    return prompt, encode_answer(processor.tokenizer, answer)


def after_fine_tuning(
    config: Mapping[str, Any], taught: Mapping[str, bool], vision_changed: bool
) -> dict[str, Any]:
    """config.json for changed weights. The `taught` questions are learnt, and no longer guessed.

    Each comes with whether it was ever answered with its thing's absence.
    """
    changed, keys = without_stale_referral(config, vision_changed), set(map(question_key, taught))
    check = dict(changed["familiar"]["questions"])

    def with_taught(questions: Sequence[str]) -> list[str]:
        return list(learnt_spellings(dict.fromkeys((*questions, *taught), 1)))

    check["guessed"] = [guess for guess in check["guessed"] if question_key(guess) not in keys]
    if check["unchecked"] is not None:
        known = {question_key(question) for question in check["learnt"]}
        new = [x for x in taught if question_key(x) not in known and asks_about_a_thing(x)]
        checked = {question_key(question) for question in taught if taught[question]}
        unchecked = (*check["unchecked"], *new)
        check["unchecked"] = [x for x in unchecked if question_key(x) not in checked]
    if check["learnt"]:
        check["learnt"] = with_taught(check["learnt"])
    else:  # An older model has no such check yet. `pitvqa calibrate` fits it from this list.
        changed["questions"] = with_taught(config["questions"])
    return changed | {"familiar": changed["familiar"] | {"questions": check}}


class Asking(abc.ABC):
    """Greedy generation and referral around three steps: encode_images, prefill and decode."""

    @property
    @abc.abstractmethod
    def processor(self) -> Processor: ...

    @abc.abstractmethod
    def run_step(self, step: str, *inputs: Any) -> Sequence[Any]:
        """The step's outputs. The first is a NumPy array, and the others are only handed back."""

    @property
    def referral(self) -> str:
        """What the model refers, and what its threshold was fitted on, as sentences."""
        return self.processor.describe()

    @property
    def calibrated(self) -> bool:
        return self.processor.referral.threshold is not None

    def ask(
        self, image: ImageLike | list[ImageLike], questions: Questions, *, crop: bool | None = None
    ) -> list[Any]:
        """An `Answer` to each question about a frame. A list of frames gives a list for each.

        A frame is a path, a Pillow image, a file's bytes or an array [height, width, 3]. If the
        training frames were cropped, so is a whole video frame, unless `crop` says otherwise.
        """
        several, questions, processor = is_several(image), listed(questions), self.processor
        images: Any = image if several else [image]
        size = int(np.clip(_TEXTS_AT_ONCE // max(len(questions), 1), 1, _FRAMES_AT_ONCE))
        answers: list[list[Answer]] = []
        for start in range(0, len(images), size):
            pixels = [processor.pixels(each, crop) for each in images[start : start + size]]
            answers += self._answer_frames(processor, pixels, questions)
        return answers if several else answers[0]

    def _answer_frames(
        self, processor: Processor, pixels: list[np.ndarray], questions: list[str]
    ) -> list[list[Answer]]:
        prompts = [processor.prompt(question) for question in questions]
        (features,) = self.run_step("encode_images", np.stack(pixels))
        sights = list(map(processor.sight, pixels, features))
        answers: list[list[Answer]] = [[] for _ in pixels]
        for start in range(0, len(questions), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            slots = self._generate(processor, features, prompts[part])
            for replies, sight in zip(answers, sights, strict=True):
                replies += [processor.answer(text, next(slots), sight) for text in questions[part]]
        return answers

    def _generate(
        self, processor: Processor, features: np.ndarray, prompts: Sequence[Sequence[int]]
    ) -> Iterator[Slot]:
        """For each prompt of each frame in turn: its tokens, their entropies and probability."""
        padded = pad_prompts(prompts, len(prompts), max(map(len, prompts)))
        logits, *state = self.run_step("prefill", features, np.stack([padded] * len(features)))
        steps, grid = processor.preprocessing.answer_tokens, logits.shape[:2]
        tokens, entropies = np.full((*grid, steps), NO_TOKEN), np.zeros((*grid, steps))
        running, end = np.ones(grid, bool), processor.tokenizer.token_id(END_OF_TEXT)
        probability = np.ones(grid)
        for step in range(steps):
            chances, denial = softmax(logits), processor.preprocessing.denial
            if denial and step == denial[0]:
                chances[..., denial[1]] *= chances[..., denial[1]] >= SURE_OF_ABSENCE
            chosen = chances.argmax(-1).astype(np.int32)
            tokens[running, step] = chosen[running]
            entropies[running, step] = entropy(logits[running])
            probability[running] *= chances[running].max(-1)
            running &= chosen != end
            if step == steps - 1 or not running.any():
                break
            logits, *caches = self.run_step("decode", chosen, *state)
            state[: len(caches)] = caches  # The pictures' keys and values follow, and stay.
        mean = entropies.sum(-1) / (tokens != NO_TOKEN).sum(-1)
        scores = (x.flat for x in (mean, entropies.max(-1), probability))
        return zip(tokens.reshape(-1, steps), *scores, strict=True)


def entropy(logits: np.ndarray) -> np.ndarray:
    """In nats, over the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    odds = np.exp(shifted)
    total = odds.sum(-1)
    return np.log(total) - (odds * shifted).sum(-1) / total
