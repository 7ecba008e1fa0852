"""Scores a table of anyone's predictions."""

import array
import collections
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.questions.pairs import check_length
from pitvqa_jax.evaluation.text_metrics import (
    Answered,
    answer_scores,
    blind_answer,
    blind_table,
    is_exact,
)
from pitvqa_jax.referral.calibration import UNCERTAINTIES, as_uncertainty, risk_coverage
from surgical_jax.errors import UserError
from surgical_jax.meanings import ABSENT
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row

_OPTIONAL = ("references", "question", "image", "type", "key", "keys", "operation", *UNCERTAINTIES)


def score_file(path: PathLike, train: PathLike | None = None) -> dict[str, Any]:
    """`answer_scores` of the file, with `referral` for each uncertainty column that it has.

    `train` is a records folder or a manifest, whose training pairs give `baselines.blind`.
    """
    table = blind_table(_training_pairs(Path(train))) if train else {}
    if train and not table:
        raise UserError(f"{train} has no training pairs. Name the data that the model learnt from.")
    uncertainties: dict[str, array.array] = collections.defaultdict(lambda: array.array("d"))
    right, blind = array.array("b"), functools.partial(blind_answer, table)

    def rows() -> Iterator[Answered]:
        columns = None
        for row, answered in _read(path):
            if columns is None:
                columns = [column for column in UNCERTAINTIES if row.has(column)]
            if train and not row.has("question"):
                raise UserError(f"{row.where} has no question, which the blind lookup needs.")
            if columns and answered.type != ABSENT:
                for column in columns:
                    uncertainties[column].append(row.number(column))
                right.append(is_exact(answered.references, answered.prediction))
            yield answered
        if columns is None:
            raise UserError(f"{path} has no rows. Add one for each prediction.")

    scores = answer_scores(rows())
    if uncertainties:
        scores["referral"] = {
            column: risk_coverage(as_uncertainty(column, values), right)
            for column, values in uncertainties.items()
        }
    if train:
        guesses = (
            answered._replace(prediction=blind(row.text("question")))
            for row, answered in _read(path)
        )
        scores["baselines"] = {"blind": answer_scores(guesses)}
    return scores


def _read(path: PathLike) -> Iterator[tuple[Row, Answered]]:
    """Adjacent rows of one image that share a question and a prediction count as one."""
    rows = read_table(path, ("answer", "prediction"), _OPTIONAL)
    for _, frame in itertools.groupby(rows, lambda row: row.text("image") or row.line):
        cases: dict[object, tuple[Row, Answered]] = {}
        for row in frame:
            answered = _answered(row)
            case = row.text("question") or row.line, answered.prediction, answered.operation
            first, earlier = cases.setdefault(case, (row, answered))
            if first is not row:
                references = (*earlier.references, *answered.references)
                key = (*earlier.key, *answered.key)
                cases[case] = first, earlier._replace(references=references, key=key)
        yield from cases.values()


def _answered(row: Row) -> Answered:
    references = row.texts("references" if row.has("references") else "answer")
    keys = row.texts("keys" if row.has("keys") else "key")
    prediction = row.text("prediction", allow_empty=True)
    check_length((prediction, *references, *keys), row.where)
    return Answered(
        references, prediction, row.text("type").casefold(), keys, row.text("operation")
    )


def _training_pairs(source: Path) -> Iterator[tuple[str, ...]]:
    from input_pipeline.questions.manifest import read_manifest
    from input_pipeline.questions.records import QuestionRecords

    if source.is_dir():
        return QuestionRecords(source, "train").all_pairs()
    frames = read_manifest(source).frames
    return (pair for frame in frames if frame.split == "train" for pair in frame.pairs)
