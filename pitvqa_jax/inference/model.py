"""Asking a trained model about frames."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from tqdm import tqdm

from pitvqa_jax.inference.drafts import Drafts
from pitvqa_jax.inference.fixed_shapes import (
    FRAMES_A_BATCH,
    Prompt,
    Slot,
    answer_by_drafts,
    answer_frames,
    encode,
    ready_to_answer,
)
from pitvqa_jax.inference.processing import Answer, Questions, is_several, listed, processor_of
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.weights.bundle import Trained, from_bundle
from pitvqa_jax.weights.fine_tuned import read_bundle_or_torch
from surgical_jax.errors import UserError
from surgical_jax.media.images import ImageLike
from surgical_jax.media.question_clips import Clip, read_clip
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.nn.prediction import compute_for, resolve_dtype
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.tokenizer import END_OF_TEXT

_DRAFTED_QUESTIONS = 4  # Drafts take questions in turn, so more are quicker side by side.


class Model:
    """A trained PitVQA++, from `load`.

    Attributes:
        calibrated: Whether it has a referral threshold.
        referral: What it refers, and what the threshold was fitted on, as sentences.
        synthetic: Whether it learnt from rendered operations, and so knows nothing of real ones.
        notices: Either doubt, or that it refers everything, as a sentence
            that should go wherever its answers go.
        known_questions: The commonest training questions. Others may be referred.
        clip_seconds: The usual length of its training clips, or None if it learnt from frames.
        dtype: The precision that it answers in.
    """

    def __init__(
        self, trained: Trained, dtype: str = "auto", drafts: bool = True, once: bool = False
    ) -> None:
        self.dtype = resolve_dtype(dtype)
        merged = trained.merged()
        stored = merged.description
        self._network = PitVqa(stored.model, compute_for(dtype))
        self._params = ready_to_answer(self._network, merged.params, self.dtype, once)
        self._drafts = Drafts(merged.tokenizer, stored.blind if drafts else {}, stored.answers)
        self._processor = processor_of(merged)
        lengths = stored.preprocessing.clip_seconds
        self.clip_seconds: float | None = round(lengths[1], 1) if lengths else None
        self.calibrated: bool = stored.referral.threshold is not None
        self.referral: str = self._processor.describe()
        self.synthetic: bool = stored.training.synthetic
        self.notices: list[str] = [self.referral] * (
            not self.calibrated or stored.referral.refers_all
        )
        if self.synthetic:
            self.notices += ["This model learnt from synthetic frames, and knows no real ones."]
        self.known_questions: list[str] = list(stored.questions)

    @overload
    def ask(  # type: ignore[overload-overlap]
        self,
        image: ImageLike | Clip,
        questions: Questions,
        *,
        crop: bool | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> list[Answer]: ...

    @overload
    def ask(
        self, image: Sequence[ImageLike], questions: Questions, *, crop: bool | None = None
    ) -> list[list[Answer]]: ...

    def ask(
        self,
        image: Any,
        questions: Questions,
        *,
        crop: bool | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> list[Any]:
        """Answers each question about one frame or clip, which is encoded once.

        Args:
            image: A path, a Pillow image, a file's bytes, or an array [height, width, 3]. A list
                of them gives a list of answers for each. With `start` and `end`, a video's path.
            questions: One question or several. Each may have about 120 tokens.
            crop: Whether to crop as the training frames were, if they were. By default, a whole
                video frame is cropped and a picture with the training frames' shape is not.
            start: Where the clip begins, in seconds.
            end: Where it ends.

        Raises:
            UserError: If the image cannot be read, or a question is empty or too long.
        """
        questions = listed(questions)
        if start is not None or end is not None:
            image = self._clip(image, start, end)
        if not is_several(image):
            return next(self.ask_each([(image, questions)], crop=crop))
        answers = self.ask_each(((each, questions) for each in image), crop=crop)
        return list(tqdm(answers, total=len(image), unit="frame", delay=5, disable=None))

    def _clip(self, video: PathLike, start: float | None, end: float | None) -> Clip:
        from surgical_jax.media.video import Recording

        self._processor.check_takes_clips()
        if start is None or end is None or not math.isfinite(end - start):
            raise UserError("A clip needs both its start and its end, in seconds.")
        return read_clip(Recording(video), round(1000 * start), round(1000 * end))

    def ask_each(
        self, frames: Iterable[tuple[ImageLike | Clip, Questions]], *, crop: bool | None = None
    ) -> Iterator[list[Answer]]:
        """`ask` for each (image, questions) in turn, in batches. Memory does not grow with them.

        Args:
            frames: Pairs of one image and its questions, each as for `ask`.
            crop: As for `ask`.
        """
        pixels = self._processor.pixels
        prepared = (
            (pixels(image, crop), image.seconds if isinstance(image, Clip) else 0, listed(asked))
            for image, asked in frames
        )
        while batch := list(itertools.islice(prepared, FRAMES_A_BATCH)):
            yield from self._answer_batch(*zip(*batch, strict=True))

    def check_question(self, question: str, about_clip: bool = False) -> None:
        """Raises the UserError that asking it would, without running the model."""
        if about_clip:
            self._processor.check_takes_clips()
        self._processor.prompt(question)

    def _generate(
        self,
        features: np.ndarray,
        questions: Sequence[list[str]],
        prompts: Sequence[Sequence[Prompt]],
    ) -> Iterator[Slot]:
        reader, first = (self._network, self._params, features), questions[0]
        first = list(map(self._processor.familiar.questions.as_learnt, first))
        end_token = self._processor.tokenizer.token_id(END_OF_TEXT)
        settings = self._processor.preprocessing
        limits = settings.answer_tokens, end_token, settings.denial
        are_few = len(questions) == 1 and len(first) <= _DRAFTED_QUESTIONS
        if not (are_few and all(map(self._drafts.has_guess, first))):
            return answer_frames(*reader, prompts, *limits)
        guesses = (functools.partial(self._drafts.guess, question) for question in first)
        return answer_by_drafts(*reader, zip(prompts[0], guesses, strict=True), *limits)

    def _answer_batch(
        self, pixels: Sequence[np.ndarray], seconds: Sequence[float], questions: Sequence[list[str]]
    ) -> Iterator[list[Answer]]:
        prompts = [list(map(self._processor.prompt, asked)) for asked in questions]
        features = encode(self._network, self._params, pixels)
        sights = map(self._processor.sight, pixels, features, seconds)
        slots = self._generate(features, questions, prompts)
        for asked, sight in zip(questions, sights, strict=True):
            yield [self._processor.answer(text, next(slots), sight) for text in asked]


def load(
    path: PathLike,
    *,
    adapters: bool = True,
    base: PathLike | None = None,
    dtype: str = "auto",
    once: bool = False,
) -> Model:
    """Loads a trained model, ready to `ask`.

    Args:
        path: A bundle, a finished run's workdir, a `torch` export, a gs:// address or a hub name.
        adapters: Whether the adapters are merged into GPT-2, or else switched off.
        base: For an export in the `adapters` format, the bundle that holds its frozen weights.
        dtype: The precision to answer in: "auto", "float32", "bfloat16" or, on a CPU, "int8".
        once: For a single frame. It loads sooner, and answers many frames more slowly. The weights
            stay in their file, which must not be written to while the model is in use.
    """
    use_compilation_cache()
    if base:
        # It imports Optax, which is slow to load.
        from pitvqa_jax.weights.adapter_files import read_adapters

        trained = from_bundle(read_adapters(path, base), path)
    else:
        trained = from_bundle(read_bundle_or_torch(path, mapped=once), path)
    return Model(trained if adapters else trained.without_adapters(), dtype, once=once)
