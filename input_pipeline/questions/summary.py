"""What a user checks after preparing questions: counts, and frames beside their answers."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.questions.pairs import group_references, held_out_wordings
from input_pipeline.questions.records import KIND, Frame, QuestionRecords, pairs_of
from input_pipeline.records.splits import describe_records, some_of
from input_pipeline.records.store import Record, RecordsInfo, read_info
from input_pipeline.records.writer import describe_skipped
from surgical_jax.meanings import ABSENT
from surgical_jax.reports.page import Card, Page
from surgical_jax.storage.files import PathLike

CONTACT_SHEET = "contact_sheet.html"
_FRAMES_SHOWN = 9
_QUESTIONS_SHOWN = 10


def count_pairs(records: Iterator[tuple[str, Record]]) -> dict[str, Any]:
    by_split: collections.Counter[str] = collections.Counter()
    by_type: collections.Counter[str] = collections.Counter()
    several = 0
    for split, record in records:
        by_split[split] += len(record["questions"])
        by_type.update(filter(None, record["types"]))
        several += any(len(asked.references) > 1 for asked in group_references(pairs_of(record)))
    return {
        "pairs": dict(by_split),
        "types": dict(by_type.most_common()),
        "several_answers": several,
    }


def describe_counts(info: RecordsInfo) -> list[str]:
    pairs, types = info.extra["pairs"], info.extra["types"]
    unit = "clips" if "clip" in info.fields else "frames"
    lines = [f"{sum(pairs.values()):,} pairs about {sum(info.counts.values()):,} {unit}"]
    lines += [
        f"  {split:<10} {pairs[split]:>9,} pairs {frames:>8,} {unit}   "
        + some_of(info.operations[split])
        for split, frames in info.counts.items()
    ]
    lines += describe_records(info)
    if types:
        lines.append("Types: " + some_of((f"{name} {n:,}" for name, n in types.items()), 12))
    if ABSENT in types:
        lines.append("The type absent asks about things that are not in view, and is scored apart.")
    if several := info.extra["several_answers"]:
        lines.append(f"Frames where a question has several right answers, all kept: {several:,}")
    if held_out := sum(map(len, held_out_wordings(info).values())):
        lines.append(f"Wordings held out of training, which `evaluate` scores: {held_out:,}")
    if orphans := info.extra["orphans"]:
        lines.append(f"Pictures without questions, left out: {orphans:,}")
    return [*lines, describe_skipped(info.skipped)] if info.skipped else lines


def write_contact_sheet(path: PathLike) -> None:
    info = read_info(path, KIND)
    page = Page(
        "Frames and their questions", f"Evenly spaced frames of {Path(path).resolve().name}"
    )
    if info.synthetic:
        page.notice("This data is synthetic.")
    page.code("\n".join(describe_counts(info)))
    for split, count in info.counts.items():
        records = QuestionRecords(path, split)
        page.heading(split.capitalize())
        shown = np.linspace(0, count - 1, min(count, _FRAMES_SHOWN), dtype=int)
        page.gallery(_card(records[index]) for index in shown)
    page.write(Path(path) / CONTACT_SHEET)


def _card(frame: Frame) -> Card:
    asked = group_references(frame.pairs)[:_QUESTIONS_SHOWN]
    fields = {
        f"Q{number}": f"{question.question} → {' / '.join(question.references)}"
        for number, question in enumerate(asked, 1)
    }
    return Card(list(frame.clip[::2]) or [frame.image], {"Frame": frame.name, **fields})
