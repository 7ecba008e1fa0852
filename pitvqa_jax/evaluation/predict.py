"""Generates the answer to every question of a split, on any number of devices."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from input_pipeline.loader import stack
from input_pipeline.questions.pairs import (
    Question,
    group_references,
    held_out_wordings,
    same_question,
)
from pitvqa_jax.evaluation.text_metrics import Answered, is_exact
from pitvqa_jax.frames import Frames
from pitvqa_jax.inference.processing import processor_of
from pitvqa_jax.modeling.generate import Denial, Generated, generate
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.text import encode_prompt, pad_prompts
from pitvqa_jax.referral.confidence import kind_of
from pitvqa_jax.referral.familiar import Reason
from pitvqa_jax.weights.bundle import Trained
from surgical_jax.meanings import ABSENT
from surgical_jax.nn.layers import Compute
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.tokenizer import END_OF_TEXT, Tokenizer
from surgical_jax.weights.trees import Params

_QUESTIONS_A_DEVICE = 64
_MOST_SLOTS = 16
# The work that one picture takes at full size, as a multiple of one question's work.
_FEATURES_COST, _PIXELS_COST = 0.5, 3.5


class Prediction(NamedTuple):
    """`objection` is why it is referred, if it is whatever its confidence."""

    record: int
    image: str
    operation: str
    asked: Question
    text: str
    entropy: float
    max_entropy: float
    objection: Reason | None = None
    probability: float = 1.0
    confidence: float = 1.0
    read_as: str | None = None

    @property
    def kind(self) -> str:
        return kind_of(self.read_as or self.asked.question, self.text)

    @property
    def exact(self) -> bool:
        return is_exact(self.asked.references, self.text)

    @property
    def answered(self) -> Answered:
        asked = self.asked
        return Answered(asked.references, self.text, asked.type, asked.keys, self.operation)


@dataclasses.dataclass(frozen=True)
class EvaluationSet:
    """The frames to ask about, each with its number of distinct questions.

    With `wordings`, only their questions are asked, each in one of its other wordings.
    """

    frames: Frames
    records: np.ndarray
    counts: np.ndarray
    prompt_length: int
    wordings: Mapping[str, Sequence[str]] | None = None

    def questions(self, record: int) -> list[Question]:
        questions = group_references(self.frames.records.pairs(record))
        if self.wordings is None:
            return questions
        draw = zlib.crc32(str(record).encode())  # Evenly spaced records could all draw alike.
        return [
            asked._replace(question=others[draw % len(others)])
            for asked in questions
            if (others := self.wordings.get(same_question(asked.question))) and asked.type != ABSENT
        ]

    def reworded(self, wordings: Mapping[str, Sequence[str]]) -> "EvaluationSet":
        whole = dataclasses.replace(self, wordings=wordings)
        counts = np.array([len(whole.questions(record)) for record in self.records.tolist()])
        return dataclasses.replace(whole, counts=counts).part(np.flatnonzero(counts))

    def part(self, indices: np.ndarray) -> "EvaluationSet":
        return dataclasses.replace(self, records=self.records[indices], counts=self.counts[indices])

    def standing_still(self) -> "EvaluationSet":
        """With each clip's middle frame in place of all its frames, for the control."""
        frames = dataclasses.replace(self.frames, features=None, one_frame=True)
        return dataclasses.replace(self, frames=frames)

    def other_records(self) -> np.ndarray:
        """A wrong picture for each frame, for the control. Each picture is still shown once."""
        cycle = np.random.default_rng(0).permutation(len(self.records))
        others = np.empty_like(self.records)
        others[cycle] = self.records[np.roll(cycle, 1)]
        return others


def plan_evaluation_set(frames: Frames, tokenizer: Tokenizer) -> EvaluationSet:
    """Checks and counts the questions. No picture is read."""
    held_out = itertools.chain(*held_out_wordings(frames.records.info).values())
    counts, longest = [], max((len(encode_prompt(tokenizer, text)) for text in held_out), default=0)
    for record in frames.chosen.tolist():
        questions = group_references(frames.records.pairs(record))
        with frames.naming(record):
            longest = max(longest, *(len(encode_prompt(tokenizer, q.question)) for q in questions))
        counts.append(len(questions))
    return EvaluationSet(frames, frames.chosen, np.array(counts), longest)


def features_of(model: PitVqa, params: Params, batch: Batch) -> Any:
    """From a batch of `Frames.picture`, which has either them or the pixels."""
    features = batch.get("features")
    return model.run("encode_images", params, batch["image"]) if features is None else features


@functools.lru_cache(maxsize=4)  # Merged models of one size share a program, whatever the method.
def _generator(
    model: PitVqa, placement: Placement, steps: int, end_token: int, denial: Denial
) -> Any:
    def answer(params: Params, batch: Batch) -> tuple[Generated, Any]:
        features = features_of(model, params, batch)
        generated = generate(model, params, features, batch["prompts"], steps, end_token, denial)
        return generated, features

    return placement.jit(answer)


def _slots_a_row(exam: EvaluationSet) -> int:
    """How many questions to put beside each picture, for the least work in all.

    With too few, a picture is encoded again for its other questions. With too many, most are
    padding.
    """
    picture = _FEATURES_COST if exam.frames.features else _PIXELS_COST
    choices = range(1, _MOST_SLOTS + 1)
    return min(choices, key=lambda slots: np.ceil(exam.counts / slots).sum() * (slots + picture))


def predict(
    trained: Trained,
    exam: EvaluationSet,
    placement: Placement,
    compute: Compute,
    *,
    wrong_images: bool = False,
) -> Iterator[Prediction]:
    """Every question's answer, once and in order. Every host must run it to its end."""
    merged, frames, tokenizer = trained.merged(), exam.frames, trained.tokenizer
    model = PitVqa(merged.description.model, dataclasses.replace(compute, remat=False))
    steps, end = merged.description.preprocessing.answer_tokens, tokenizer.token_id(END_OF_TEXT)
    generator = _generator(model, placement, steps, end, merged.description.preprocessing.denial)
    answer = functools.partial(generator, merged.params)
    slots, shown = _slots_a_row(exam), exam.other_records() if wrong_images else exam.records
    rows_a_frame = -(-exam.counts // slots)
    first_rows = rows_a_frame.cumsum() - rows_a_frame
    familiar, processor = merged.description.familiar, processor_of(merged)

    def prompts_about(record: int) -> list[tuple[int, ...]]:
        spellings = (familiar.questions.as_learnt(q.question) for q in exam.questions(record))
        return [encode_prompt(tokenizer, question) for question in spellings]

    length = exam.prompt_length
    if familiar.questions.learnt:  # A learnt spelling may be longer than the one that was planned.
        length = max(length, *(max(map(len, prompts_about(record))) for record in exam.records))

    def read_row(row: int) -> Batch:
        index = np.searchsorted(first_rows, row, side="right") - 1
        prompts = prompts_about(exam.records[index])
        padded = pad_prompts(prompts[(row - first_rows[index]) * slots :], slots, length)
        return {"prompts": padded} | frames.picture(shown[index])

    batches = placement.map_examples(
        answer,
        lambda rows: stack([read_row(row) for row in rows]),
        int(rows_a_frame.sum()),
        _QUESTIONS_A_DEVICE // slots * placement.batch_shards,
    )
    generated = (
        (slot, seen)
        for batch, features in batches
        for *row, seen in zip(*batch, features, strict=True)
        for slot in zip(*row, strict=True)
    )
    title = "Answering, wrong images" if wrong_images else "Answering"
    with tqdm(total=exam.counts.sum(), desc=title, unit="question", delay=5, leave=False) as bar:
        for record, rows in zip(exam.records.tolist(), rows_a_frame, strict=True):
            frame, filled = frames.records[record], list(itertools.islice(generated, rows * slots))
            questions = exam.questions(record)
            sight = processor.sight(frames.pixels(frame), filled[0][1], frame.milliseconds / 1000)
            for asked, (slot, _) in zip(questions, filled, strict=False):
                reply, objection, probability = processor.judge(asked.question, slot, sight)
                about = record, frame.name, frame.operation, asked, reply.answer
                doubts = reply.entropy, reply.max_entropy, objection, probability
                yield Prediction(*about, *doubts, reply.confidence, reply.read_as)
            bar.update(len(questions))
