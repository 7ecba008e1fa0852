"""Scores generated answers beside controls: the blind lookup, wrong images, a clip's one frame."""

import array
import collections
import dataclasses
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from input_pipeline.questions.pairs import group_references, held_out_wordings, same_question
from input_pipeline.questions.records import QuestionRecords
from input_pipeline.records.store import RecordsInfo
from pitvqa_jax.evaluation.predict import EvaluationSet, Prediction, plan_evaluation_set, predict
from pitvqa_jax.evaluation.text_metrics import (
    Answered,
    answer_scores,
    blind_answer,
    is_exact,
    normalise,
    rouge_l,
)
from pitvqa_jax.frames import Frames, spread
from pitvqa_jax.inference.fixed_shapes import ready_to_answer
from pitvqa_jax.modeling.model import PitVqa, PitVqaConfig
from pitvqa_jax.referral.calibration import ENTROPIES, Calibration, Outcomes, referral_results
from pitvqa_jax.referral.familiar import EXPLANATIONS
from pitvqa_jax.weights.bundle import Description, Trained
from surgical_jax.errors import UserError
from surgical_jax.meanings import ABSENT
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.prediction import compute_for, resolve_dtype
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import PathLike
from surgical_jax.training.sharding import Placement, make_mesh
from surgical_jax.weights.provenance import Leaks, find_leaks
from surgical_jax.weights.tokenizer import Tokenizer

log = logging.getLogger(__name__)
_SAMPLES = 18


@dataclasses.dataclass(frozen=True)
class Scored:
    """`samples` are predictions drawn at random, each with its frame as a JPEG.

    `answers_by_operation` gives the places of each operation's answers in `outcomes`.
    """

    results: dict[str, Any]
    outcomes: Outcomes
    samples: list[tuple[Prediction, bytes]]
    answers_by_operation: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)

    def outcomes_of(self, operations: Iterable[str]) -> Outcomes:
        places = sorted(n for name in operations for n in self.answers_by_operation[name])
        return {name: [values[n] for n in places] for name, values in self.outcomes.items()}

    def with_referral(self, calibration: Calibration) -> "Scored":
        results = self.results | {"referral": referral_results(self.outcomes, calibration)}
        fitted_here = set(calibration.operations) & set(hashed_names(results["operations"]))
        if fitted_here and calibration.threshold is not None:
            note = "The referral threshold was fitted on these operations, so it is not tested."
            results["notes"] = [*results["notes"], note]
        return dataclasses.replace(self, results=results)


def dataset_of(info: RecordsInfo) -> str:
    """The public dataset that records were prepared from, or "" for a user's own manifest."""
    name = info.extra.get("dataset", "")
    return "" if name == "manifest" else name


def leaks_into(description: Description, info: RecordsInfo, operations: Iterable[str]) -> Leaks:
    return find_leaks(description.training, info.footage(operations), dataset_of(info))


def open_evaluation_set(
    records: QuestionRecords, model: PitVqaConfig, tokenizer: Tokenizer, most_frames: int
) -> EvaluationSet:
    """`most_frames` are taken at even spaces; 0 takes them all."""
    return plan_evaluation_set(Frames(records, spread(len(records), most_frames), model), tokenizer)


def on_all_devices(trained: Trained, dtype: str = "auto") -> tuple[Trained, Placement]:
    """A saved model with its adapters merged, on each of this machine's devices."""
    use_compilation_cache()
    placement, merged = Placement(make_mesh({"data": -1, "fsdp": 1, "model": 1})), trained.merged()
    model = PitVqa(merged.description.model, compute_for(dtype))
    params = ready_to_answer(model, merged.params, resolve_dtype(dtype))
    return dataclasses.replace(
        merged, params=jax.device_put(params, placement.replicated)
    ), placement


def score_records(
    trained: Trained,
    data: PathLike,
    split: str,
    most_frames: int = 0,
    dtype: str = "auto",
    **options: Any,
) -> Scored:
    """`score` for a saved model, on all of this machine's devices."""
    if most_frames < 0:
        raise UserError(f"--max_frames is {most_frames}. Give a number of frames, or 0 for all.")
    model = trained.description.model
    exam = open_evaluation_set(QuestionRecords(data, split), model, trained.tokenizer, most_frames)
    placed, placement = on_all_devices(trained, dtype)
    scored = score(placed, exam, split, placement, compute_for(dtype), **options)
    if (used := resolve_dtype(dtype)) == "float32":
        return scored
    return dataclasses.replace(scored, results=scored.results | {"dtype": used})


def prediction_row(prediction: Prediction, calibration: Calibration) -> dict[str, Any]:
    """A line of predictions.jsonl, which `pitvqa score` reads."""
    asked = prediction.asked
    referred, reason = calibration.verdict(prediction, prediction.objection)
    return {
        "image": prediction.image,
        "operation": prediction.operation,
        "question": asked.question,
        "answer": asked.references[0],
        "references": asked.references,
        "prediction": prediction.text,
        "type": asked.type,
        "keys": asked.keys,
        "read_as": prediction.read_as,
        "confidence": prediction.confidence,
        "entropy": prediction.entropy,
        "max_entropy": prediction.max_entropy,
        "referred": referred,
        "reason": reason,
    }


def _blind_answers(exam: EvaluationSet, table: dict[str, str]) -> Iterator[Answered]:
    for record in exam.records:
        frame = exam.frames.records[record]
        for asked in group_references(frame.pairs):
            guess = blind_answer(table, asked.question)
            yield Answered(asked.references, guess, asked.type, asked.keys, frame.operation)


def _unlearnt_wordings(description: Description, info: RecordsInfo) -> dict[str, list[str]]:
    """The records' held-out wordings, less those that this model learnt from other records."""

    def learnt(text: str) -> bool:
        return (
            description.familiar.questions.has_learnt(text) or normalise(text) in description.blind
        )

    return {
        question: unlearnt
        for question, wordings in held_out_wordings(info).items()
        if (unlearnt := [text for text in wordings if not learnt(text)])
    }


def _wording_results(
    trained: Trained, predictions: Iterable[Prediction], as_written: collections.Counter[str]
) -> dict[str, Any]:
    """Scores in the held-out wordings, beside those of the same questions as they were written."""
    unfamiliar = 0

    def answers() -> Iterator[Answered]:
        nonlocal unfamiliar
        for prediction in predictions:
            unfamiliar += trained.description.familiar.questions.is_unfamiliar(
                prediction.asked.question
            )
            yield prediction.answered

    scores = answer_scores(answers())
    baselines = {
        name: {"exact_match": right / scores["count"]} for name, right in as_written.items()
    }
    return scores | {"baselines": baselines, "unfamiliar": unfamiliar / scores["count"]}


def score(
    trained: Trained,
    exam: EvaluationSet,
    split: str,
    placement: Placement,
    compute: Compute,
    *,
    controls: bool = True,
    observe: Callable[[Prediction], object] = lambda prediction: None,
) -> Scored:
    """Generates and scores in one pass. It keeps a dozen numbers an answer, and no text."""
    merged, records, total = trained.merged(), exam.frames.records, exam.counts.sum()
    drawn = set(np.random.default_rng(0).choice(total, min(_SAMPLES, total), replace=False))
    outcomes: dict[str, array.array] = collections.defaultdict(lambda: array.array("d"))
    operations: dict[str, array.array] = collections.defaultdict(lambda: array.array("q"))
    samples, kinds, table = [], [], trained.description.blind
    wordings = _unlearnt_wordings(trained.description, records.info) if controls else {}
    as_written: collections.Counter[str] = collections.Counter()

    def answers() -> Iterator[Answered]:
        for index, prediction in enumerate(predict(merged, exam, placement, compute)):
            observe(prediction)
            kinds.append(sys.intern(prediction.kind))
            outcomes[ABSENT].append(prediction.asked.type == ABSENT)
            for name in (*ENTROPIES, "probability"):
                outcomes[name].append(getattr(prediction, name))
            for reason in EXPLANATIONS:
                outcomes[reason].append(prediction.objection == reason)
            outcomes["exact_match"].append(prediction.exact)
            outcomes["rouge_l"].append(rouge_l(prediction.asked.references, prediction.text))
            operations[prediction.operation].append(index)
            question = prediction.asked.question
            if same_question(question) in wordings and prediction.asked.type != ABSENT:
                as_written["as_written"] += prediction.exact
                guess = blind_answer(table, question)
                as_written["blind"] += is_exact(prediction.asked.references, guess)
            if index in drawn:
                samples.append((prediction, records[prediction.record].image))
            yield prediction.answered

    scores, baselines, notes = answer_scores(answers()), {}, []
    if controls and table:
        baselines["blind"] = answer_scores(_blind_answers(exam, table))
    if controls and len(exam.records) > 1:
        misled = predict(merged, exam, placement, compute, wrong_images=True)
        baselines["wrong_images"] = answer_scores(prediction.answered for prediction in misled)
    if controls and records.has_clips and trained.description.model.video.frames > 1:
        stilled = predict(merged, exam.standing_still(), placement, compute)
        baselines["one_frame"] = answer_scores(prediction.answered for prediction in stilled)
    if as_written:
        reworded = predict(merged, exam.reworded(wordings), placement, compute)
        scores["held_out_wordings"] = _wording_results(merged, reworded, as_written)
    leaks = leaks_into(trained.description, records.info, operations)
    for warning in leaks.warnings:
        notes.append(warning)
        log.warning(warning)
    if len(exam.records) < len(records):
        notes.append(f"{len(exam.records):,} evenly spaced frames of {len(records):,} were scored.")
    about = {
        "split": split,
        "synthetic": records.info.synthetic,
        "operations": sorted(operations),
        "frames": len(exam.records),
        **leaks.results(),
    }
    results = about | scores | {"baselines": baselines, "notes": notes + scores["notes"]}
    return Scored(results, {**outcomes, "kind": kinds}, samples, dict(operations))
