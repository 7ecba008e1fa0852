"""A study's table, plot and page."""

import dataclasses
import functools
import operator
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax.evaluation.report import METRIC_NAMES, thumbnail
from pitvqa_jax.studies.designs import Arm
from pitvqa_jax.studies.runs import Results
from surgical_jax.reports import plots
from surgical_jax.reports.page import Card, Page
from surgical_jax.reports.training import SYNTHETIC
from surgical_jax.storage.files import whole_directory, write_json
from surgical_jax.tables.formatting import as_markdown, score_cell
from surgical_jax.tables.reader import write_csv
from surgical_jax.weights.provenance import leak_mark

_HEADINGS = METRIC_NAMES | {"rouge_l_at_80": "ROUGE-L, 20% referred"}
_BLEU = ("bleu_1", "bleu_2", "bleu_3", "bleu_4")
# Exact match, then the columns of the paper's table.
_COLUMNS = {
    "adapters": ("exact_match", *_BLEU, "rouge_1", "rouge_l", "meteor", "rouge_l_at_80"),
    "ranks": ("exact_match", "bleu_3", "bleu_4", "rouge_l", "meteor"),
    "forgetting": ("exact_match", "rouge_l", "meteor"),
}


def _curve(results: Results) -> Results:
    return functools.reduce(operator.getitem, ("referral", "entropy", "rouge_l"), results)


def _over_seeds(runs: Sequence[Results], metric: str) -> dict[str, Any]:
    values = [(_curve(run) if metric == "rouge_l_at_80" else run)[metric] for run in runs]
    known = None not in values
    return {
        "mean": statistics.fmean(values) if known else None,
        "deviation": statistics.stdev(values) if known and len(values) > 1 else None,
        "seeds": values,
    }


def _cell(score: dict[str, Any] | None) -> str:
    return score_cell(score["mean"], score["deviation"]) if score else score_cell(None)


def _rows(study: str, arms: Sequence[Arm]) -> list[dict[str, Any]]:
    def key(dataset: str, metric: str) -> str:
        return f"{dataset.partition(' ')[0].lower()}_{metric}".lstrip("_")

    return [
        {"name": arm.label, "decoder_parameters": arm.decoder_parameters}
        | {
            key(dataset, metric): _over_seeds(runs, metric)
            for dataset, runs in arm.results.items()
            for metric in _COLUMNS[study]
        }
        for arm in arms
    ]


def _table(study: str, arms: Sequence[Arm]) -> list[list[str]]:
    """The headings, a row for each arm, and the blind lookup on each dataset."""
    datasets = {name: runs for arm in reversed(arms) for name, runs in arm.results.items()}
    columns = [(dataset, metric) for dataset in datasets for metric in _COLUMNS[study]]
    headings = [f"{name}: {_HEADINGS[metric]}".removeprefix(": ") for name, metric in columns]
    table = [["Scores in %", "Trained in GPT-2", *headings]]
    for arm in arms:
        scores = (arm.results.get(d) and _over_seeds(arm.results[d], m) for d, m in columns)
        table.append([arm.label, f"{arm.decoder_parameters:,}", *map(_cell, scores)])  # type: ignore[arg-type]
    blind = [datasets[name][0]["baselines"]["blind"].get(metric) for name, metric in columns]
    return [*table, ["Blind lookup", "0", *map(score_cell, blind)]]


def _plot(study: str, arms: Sequence[Arm]) -> bytes:
    datasets = list(arms[-1].results)
    panels = len(datasets) + (study == "adapters")
    with plots.figure(3 + 3.8 * panels, 1.6 + 0.4 * max(len(arms), 4)) as drawing:
        for index, dataset in enumerate(datasets, 1):
            axes = drawing.add_subplot(1, panels, index, title=dataset)
            for row, arm in enumerate(arms):
                if scores := [100 * run["exact_match"] for run in arm.results.get(dataset, ())]:
                    axes.barh(row, np.mean(scores), 0.6, color=f"C{row}", alpha=0.6)
                    axes.plot(scores, [row] * len(scores), "k.", clip_on=False)
            axes.set_yticks(range(len(arms)), [arm.label if index == 1 else "" for arm in arms])
            axes.set(xlim=(0, 100), ylim=(len(arms) - 0.5, -0.5))
            axes.set_xlabel("exact match (%), a dot for each seed")
        if study == "adapters":
            axes = drawing.add_subplot(1, panels, panels, ylabel="ROUGE-L of the rest (%)")
            for arm in arms:
                curves = [_curve(run) for run in arm.results[""]]
                quality = 1 - np.mean([curve["risk"] for curve in curves], axis=0)
                axes.plot(100 - 100 * np.array(curves[0]["coverage"]), 100 * quality)
            axes.set(xlabel="answers referred (%)", xlim=(0, 100))
            axes.grid(alpha=0.25)
        return plots.to_png(drawing)


def _add_answers(page: Page, arms: Sequence[Arm], seed: int) -> None:
    """The paper's Figure 4. Every run draws the same sample questions from the same records."""
    dataset = list(arms[-1].results)[-1]
    runs = {arm.label: arm.results[dataset][0] for arm in arms if dataset in arm.results}
    # Runs of earlier releases kept no samples.
    samples = {label: run["samples"] for label, run in runs.items() if "samples" in run}
    if not (samples and arms[-1].records):
        return
    frames, cards = QuestionRecords(arms[-1].records, runs[arms[-1].label]["split"]), []
    for answers in zip(*samples.values(), strict=True):
        asked = answers[0]
        fields = {"Question": asked["question"], "Right answer": " / ".join(asked["answers"])}
        for label, answer in zip(samples, answers, strict=True):
            fields[label] = f"{'✓' if answer['right'] else '✗'} {answer['prediction']}"
        cards.append(Card([thumbnail(frames[asked["frame"]].image)], fields))
    page.heading("Answers side by side")
    page.paragraph(f"The questions were drawn at random, and the answers are those of seed {seed}.")
    page.gallery(cards)


def _marked(arm: Arm) -> Arm:
    mark = max((leak_mark(run) for runs in arm.results.values() for run in runs), default="")
    return dataclasses.replace(arm, label=arm.label + mark)


def write_study(
    study: str, arms: Sequence[Arm], seeds: Sequence[int], folder: Path
) -> tuple[dict[str, Any], str]:
    """Fills `folder`, and returns the results and their table in Markdown."""
    arms = [_marked(arm) for arm in arms]
    (headings, *rows), plot = _table(study, arms), _plot(study, arms)
    every = [run for arm in arms for runs in arm.results.values() for run in runs]
    notes = [SYNTHETIC] * any(run["synthetic"] for run in every)
    notes += dict.fromkeys(note for run in every for note in run["notes"])
    about = (
        f"Mean ± standard deviation over the seeds {', '.join(map(str, seeds))}, on the "
        f"{' or '.join(sorted({run['split'] for run in every}))} split."
    )
    results = {"study": study, "seeds": list(seeds), "notes": notes, "rows": _rows(study, arms)}
    page = Page(f"PitVQA++ study: {study}", about)
    for note in notes:
        page.notice(note)
    page.table(headings, ([cell.replace(" ± ", "\xa0±\xa0") for cell in row] for row in rows))
    page.figure(plot)
    _add_answers(page, arms, seeds[0])
    with whole_directory(folder, overwrite=True) as draft:
        write_json(draft / "results.json", results)
        write_csv(draft / "table.csv", headings, rows)
        (draft / "plot.png").write_bytes(plot)
        page.write(draft / "report.html")
    return results, "\n".join([as_markdown([headings, *rows], padded=False), about, *notes])
