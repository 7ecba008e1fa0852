"""Asking a trained model about frames."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from tqdm import tqdm

from pitvqa_jax.inference.fixed_shapes import (
    FRAMES_A_BATCH,
    answer_frames,
    encode,
    ready_to_answer,
)
from pitvqa_jax.inference.processing import Answer, Processor, Questions, is_several, listed
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.weights.bundle import Trained, from_bundle
from pitvqa_jax.weights.fine_tuned import read_bundle_or_torch
from surgical_jax.compilation import use_compilation_cache
from surgical_jax.files import PathLike
from surgical_jax.media.images import (
    ImageLike,
)
from surgical_jax.nn.layers import Compute, default_dtype
from surgical_jax.weights.tokenizer import END_OF_TEXT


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
        stored = merged.description
        patches = stored.model.vision.grid**2
        self._processor = Processor(
            stored.preprocessing, stored.referral, stored.familiar, merged.tokenizer, patches
        )
        self.calibrated: bool = self._description.referral.threshold is not None
        self.referral: str = self._processor.describe()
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
        questions = listed(questions)
        if not is_several(image):
            return next(self.ask_each([(image, questions)], crop=crop))
        answers = self.ask_each(((each, questions) for each in image), crop=crop)
        return list(tqdm(answers, total=len(image), unit="frame", delay=5, disable=None))

    def ask_each(
        self, frames: Iterable[tuple[ImageLike, Questions]], *, crop: bool | None = None
    ) -> Iterator[list[Answer]]:
        """`ask` for each (image, questions) in turn, in batches. Memory does not grow with them."""
        pixels = self._processor.pixels
        prepared = ((pixels(image, crop), listed(questions)) for image, questions in frames)
        while batch := list(itertools.islice(prepared, FRAMES_A_BATCH)):
            yield from self._answer_batch(*zip(*batch, strict=True))

    def check_question(self, question: str) -> None:
        """Raises the UserError that asking it would, without running the model."""
        self._processor.prompt(question)

    def _answer_batch(
        self, pixels: Sequence[np.ndarray], questions: Sequence[list[str]]
    ) -> Iterator[list[Answer]]:
        prompts = [list(map(self._processor.prompt, asked)) for asked in questions]
        features = encode(self._network, self._params, pixels)
        unfamiliar = self._processor.are_unfamiliar(pixels, features)
        steps = self._description.preprocessing.answer_tokens
        end = self._tokenizer.token_id(END_OF_TEXT)
        slots = answer_frames(self._network, self._params, features, prompts, steps, end)
        for asked, unfamiliar_picture in zip(questions, unfamiliar, strict=True):
            yield [self._processor.answer(text, next(slots), unfamiliar_picture) for text in asked]


def load(path: PathLike, *, adapters: bool = True, base: PathLike | None = None) -> Model:
    """Loads a bundle, a finished run's workdir, a `torch` export or a hub name.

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
        trained = from_bundle(read_bundle_or_torch(path), path)
    return Model(trained if adapters else trained.without_adapters())
