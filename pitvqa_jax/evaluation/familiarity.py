"""Fits the checks for unfamiliar pictures and questions on a model's records."""

import collections
import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from input_pipeline.questions.premises import unchecked_questions
from input_pipeline.questions.records import QuestionRecords
from input_pipeline.records.store import read_info
from pitvqa_jax.evaluation.benchmark import leaks_into, on_all_devices
from pitvqa_jax.evaluation.predict import features_of
from pitvqa_jax.evaluation.text_metrics import normalise
from pitvqa_jax.frames import Frames, map_frames
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.referral.familiar import (
    Familiar,
    QuestionCheck,
    Summaries,
    fit_picture_check,
    fit_question_check,
    learnt_spellings,
    summarise,
)
from pitvqa_jax.weights.bundle import Description, Trained
from surgical_jax.encoders.familiarity import FEWEST_FRAMES
from surgical_jax.meanings import question_key
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.prediction import compute_for
from surgical_jax.storage.files import PathLike
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.trees import Params

log = logging.getLogger(__name__)

_TRAINING_FRAMES, _VALIDATION_FRAMES = 512, 128


@functools.lru_cache(maxsize=2)
def _summariser(model: PitVqa, placement: Placement) -> Any:
    def summaries(vision: Params, batch: Batch) -> Any:
        return summarise(features_of(model, {"vision": vision}, batch), model.config.vision.grid**2)

    return placement.jit(summaries)


def fit_familiar(
    trained: Trained,
    questions: QuestionCheck,
    training: Frames | None,
    validation: Frames | None,
    placement: Placement,
    compute: Compute,
) -> Familiar:
    """Without `training` frames, the model's own Gaussian stays. Every host must call it."""
    model = PitVqa(trained.description.model, dataclasses.replace(compute, remat=False))
    encode = functools.partial(_summariser(model, placement), trained.params["vision"])

    def survey(frames: Frames, most: int) -> tuple[Summaries, list[str]]:
        records = frames.sample(most)
        parts = map_frames(encode, frames, records, placement)
        return np.concatenate(list(parts)), [frames.records[n].operation for n in records]

    pictures = trained.description.familiar.pictures
    if training:
        pictures = fit_picture_check(*survey(training, _TRAINING_FRAMES))
    if pictures.limit is None:
        log.warning("The check for unfamiliar pictures needs %d training frames.", FEWEST_FRAMES)
    elif validation:
        pictures = pictures.admitting(survey(validation, _VALIDATION_FRAMES)[0])
    asked = (pair.question for pair in validation.records.all_pairs()) if validation else ()
    return Familiar(
        pictures, fit_question_check(questions, asked), trained.description.familiar.opinion
    )


def question_check(
    training: QuestionRecords, learnt: tuple[str, ...], guessed: tuple[str, ...], takes_clips: bool
) -> QuestionCheck:
    """What a model has been asked, and of what, once it has trained on these records."""
    asked: dict[bool, set[str]] = {True: set(), False: set()}
    if takes_clips:
        for length, pairs in zip(training.lengths(), training.pairs_by_frame(), strict=True):
            asked[length > 0].update(question_key(pair.question) for pair in pairs)

    def among(keys: set[str]) -> tuple[str, ...]:
        return tuple(question for question in learnt if question_key(question) in keys)

    return QuestionCheck(
        learnt,
        guessed=guessed,
        unchecked=among(set(map(question_key, unchecked_questions(training.pairs_by_frame())))),
        of_clips=among(asked[True] - asked[False]),
        of_frames=among(asked[False] - asked[True]),
    )


def refit_familiar(trained: Trained, data: PathLike, dtype: str = "auto") -> Familiar:
    """`fit_familiar` for a saved model, on records that need not be those that it trained on."""
    description, info = trained.description, read_info(data, "questions")

    def frames(split: str) -> Frames:
        records = QuestionRecords(data, split)
        return Frames(records, np.arange(len(records)), description.model)

    validation = frames("validation")
    training = frames("train") if "train" in info.counts else None
    learnt = _learnt_questions(description, training.records if training else None)
    questions = dataclasses.replace(description.familiar.questions, learnt=learnt)
    own_records = info.fingerprint == description.training.data_fingerprint
    if questions.unchecked is None and training and own_records:
        questions = question_check(training.records, learnt, questions.guessed, False)
    if description.familiar.pictures.limit is None:
        training = training or validation
    elif not leaks_into(description, info, info.operations.get("train", ())).operations:
        training = None
    placed, placement = on_all_devices(trained, dtype)
    return fit_familiar(placed, questions, training, validation, placement, compute_for(dtype))


def _learnt_questions(
    description: Description, training: QuestionRecords | None
) -> tuple[str, ...]:
    """The questions that a saved model trained on, which those of `training` need not be.

    A bundle from before the checks lists them all in lower case, and only the commonest as they
    were spelt. The records supply the other spellings.
    """
    if description.familiar.questions.learnt:
        return description.familiar.questions.learnt
    asked = collections.Counter(p.question for p in (training.all_pairs() if training else ()))
    spellings = [
        *description.questions,
        *(
            question
            for question, _ in asked.most_common()
            if normalise(question) in description.blind
        ),
        *(question.capitalize() for question in description.blind if question),
    ]
    return learnt_spellings(dict.fromkeys(spellings, 1))
