"""What an evaluation says: in the terminal, as tables for a paper, and as a page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.media.spans import Segment, joined
from surgical_jax.reports import plots
from surgical_jax.reports.page import Card, Page, percent
from surgical_jax.storage.files import write_text
from surgical_jax.tables.formatting import Table, as_latex, as_markdown, as_text
from surgical_jax.tables.quantities import clock_time, counted
from surgical_jax.timeline.ribbons import ribbons
from surgical_jax.weights.provenance import leak_mark
from vidlpro_jax.evaluation import score_tables as tables
from vidlpro_jax.evaluation.benchmark import Benchmark, Evaluation
from vidlpro_jax.evaluation.predict import COSINE, PROBE, RERANK, Predictions, rows_by_video
from vidlpro_jax.evaluation.retrieval import retrieval_note, retrieval_table

_SYNTHETIC = "The model or the data is synthetic: these scores say nothing about real surgery."
_MISTAKES, _MISTAKES_OF_A_KIND, _MOST_RIBBONS, _LEGEND_EVERY = 12, 2, 100, 8


def _frames(count: int | str) -> str:
    return counted(int(count), "frame")


def score_rows(results: Mapping[str, Any]) -> dict[str, Any]:
    """The scores at each frame count and by each method, under the names of their rows."""
    by_frames = results["by_frames"].items()
    rows = {_frames(count): scores for count, scores in by_frames}
    shots = max(results["probe_examples"].values(), default=0)
    methods = {RERANK: f"top {results['rerank_top']} re-ranked", PROBE: f"{shots}-shot probe"}
    for method, name in methods.items():
        rows |= {f"{_frames(n)}, {name}": s[method] for n, s in by_frames if method in s}
    return rows


def _marked_rows(results: Mapping[str, Any]) -> dict[str, Any]:
    return {name + leak_mark(results): scores for name, scores in score_rows(results).items()}


def _score_tables(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, tuple[Table, str]]:
    """A table, with its note, for each kind of score that these results have."""
    first, found = next(iter(rows.values())), {}
    if "accuracy" in first:
        note = "F1 is the mean over classes. The last row is the best that a constant can do."
        found["phases"] = tables.headline_table(rows), f"{tables.interval_note(first)} {note}"
    if "edit" in first:
        found["timelines"] = tables.timeline_table(rows), tables.timeline_note(first)
    if recalls := {name: s["retrieval"] for name, s in rows.items() if "retrieval" in s}:
        found["retrieval"] = retrieval_table(recalls), retrieval_note(first["retrieval"])
    return found


def tables_as_text(rows: Mapping[str, Mapping[str, Any]]) -> str:
    found = _score_tables(rows).values()
    return "\n\n".join(f"{as_text(table)}\n{note}" for table, note in found)


def write_tables(folder: Path, page: Page, rows: Mapping[str, Mapping[str, Any]]) -> None:
    """Adds the tables to the page. The first is table.md and .tex, and any other table-KIND."""
    for number, (kind, (table, note)) in enumerate(_score_tables(rows).items()):
        name = f"table-{kind}" if number else "table"
        write_text(folder / f"{name}.md", as_markdown(table))
        write_text(folder / f"{name}.tex", as_latex(table))
        _add_table(page, table)
        page.paragraph(note)


def title(results: Mapping[str, Any]) -> str:
    return "Phase recognition by prompts" if results["prompts"] else "Retrieval of captions"


def caveats(results: Mapping[str, Any]) -> list[str]:
    return [*([_SYNTHETIC] if results["synthetic"] else []), *results["warnings"]]


def what_was_tested(results: Mapping[str, Any]) -> str:
    seconds, count = results["clip_seconds"], f"{results['count']:,}"
    if seconds is None:
        examples = f"{count} clips as the manifest cut them"
    elif results["protocol"] == "clips":
        examples = f"{count} clips of {seconds:g} s (protocol clips)"
    else:
        examples = f"{count} frames, each in its {seconds:g} s window (protocol frames"
        examples += f", stride {results['stride']}" + ", causal" * results["causal"]
        examples += f", smoothed over {results['smooth']:g} s)" if results["smooth"] else ")"
    if not results["prompts"]:
        return f"{examples}, from the {results['split']} split"
    source = f"{results['dataset'] or ''} {results['split']} video".strip()
    return f"{examples}, from {counted(len(results['by_video']), source)}"


def setting(results: Mapping[str, Any]) -> str:
    prompts = f" Prompts: {results['prompts_name']}." if results["prompts"] else ""
    return f"{what_was_tested(results)}.{prompts}"


def summary(results: dict[str, Any]) -> str:
    return "\n".join([*caveats(results), setting(results), tables_as_text(_marked_rows(results))])


def _add_table(page: Page, table: Table) -> None:
    page.table(table[0], table[1:])


def _add_ribbons(page: Page, benchmark: Benchmark, found: Predictions, scores: dict) -> None:
    items, labels, cut = benchmark.examples.items, scores["labels"], benchmark.examples.already_cut
    page.heading("Truth and prediction in each video")
    videos = rows_by_video(items)
    if len(videos) > _MOST_RIBBONS:
        page.paragraph(f"The first {_MOST_RIBBONS} of {len(videos)}: results.json has them all.")
    for number, (video, rows) in enumerate(list(videos.items())[:_MOST_RIBBONS]):
        # One operation's clips may come from many files, which share no clock.
        spans = [
            (n, n + 1) if cut else (items[r].start_ms / 1000, items[r].end_ms / 1000)
            for n, r in enumerate(rows)
        ]
        named = {
            "truth": [items[row].label for row in rows],
            "predicted": [labels[found.classes[row]] for row in rows],
        }
        bars = {
            name: joined(
                Segment(start, end, label) for (start, end), label in zip(spans, names, strict=True)
            )
            for name, names in named.items()
        }
        its = scores["by_video"][video]
        title = (
            f"{video}: accuracy {percent(its['accuracy'])}, F1 {percent(its['f1'])} "
            f"(the baseline's accuracy is {percent(its['majority_accuracy'])})"
        )
        x_label, legend = "clips, in order" if cut else "", number % _LEGEND_EVERY == 0
        page.figure(ribbons(bars, labels, title=title, x_label=x_label, legend=legend))


def _mistakes(benchmark: Benchmark, found: Predictions, frames: int) -> list[Card]:
    items, labels = benchmark.examples.items, list(benchmark.prompts)
    kinds: list[tuple[str, str, str]] = []
    cards = []
    for row in np.argsort(-found.confidence, kind="stable"):
        item, predicted = items[row], labels[found.classes[row]]
        kind = item.video, item.label, predicted
        if predicted == item.label or kinds.count(kind) == _MISTAKES_OF_A_KIND:
            continue
        kinds.append(kind)
        fields = {
            "Truth": item.label,
            "Predicted": f"{predicted} ({percent(found.confidence[row])})",
            "From": f"{item.video} at {clock_time(item.start_ms)}",
        }
        pictures = dict.fromkeys(benchmark.examples.frames(item, min(frames, 3)))
        cards.append(Card(list(pictures), fields, "bad"))
        if len(cards) == _MISTAKES:
            break
    return cards


def _add_classes(page: Page, benchmark: Benchmark, evaluation: Evaluation) -> None:
    results, frames = evaluation.results, evaluation.results["frames"]
    found = evaluation.predictions[frames][COSINE]
    page.paragraph(f"Everything below is for the nearest prompt at {_frames(frames)}.")
    page.heading("By class, pooled over all videos")
    _add_table(page, tables.class_table(results))
    page.heading("By class, as a mean over videos")
    _add_table(page, tables.class_table(results, "video_"))
    page.heading("Confusions")
    page.figure(plots.confusion_matrix(np.array(results["confusion"]), results["labels"]))
    _add_ribbons(page, benchmark, found, results)
    if cards := _mistakes(benchmark, found, frames):
        page.heading("The most confident mistakes")
        page.paragraph(f"Each video shows a confusion at most {_MISTAKES_OF_A_KIND} times.")
        page.gallery(cards)
    page.heading("Prompts")
    prompts = [(label, text) for label, texts in results["prompts"].items() for text in texts]
    page.table(("Class", "Prompt"), prompts)


def write_report(folder: Path, benchmark: Benchmark, evaluation: Evaluation) -> None:
    """Writes report.html, table.md and table.tex."""
    results = evaluation.results
    page = Page(title(results), what_was_tested(results))
    for warning in caveats(results):
        page.notice(warning)
    write_tables(folder, page, _marked_rows(results))
    if benchmark.examples.items:
        _add_classes(page, benchmark, evaluation)
    page.heading("Settings")
    keys = ("protocol", "split", "prompts_name", "frames", "crop", "weights", "records")
    page.table(("Setting", "Value"), [(key, results[key]) for key in keys])
    page.write(folder / "report.html")


Compared = Sequence[Mapping[str, Any]]
"""Each model's results, with its name as `model` and the folder of its own report as `folder`."""


def _rows(compared: Compared) -> dict[str, Any]:
    return {
        f"{results['model']}{leak_mark(results)}, {method}": scores
        for results in compared
        for method, scores in score_rows(results).items()
    }


def _caveats(compared: Compared) -> list[str]:
    return [f"{results['model']}: {text}" for results in compared for text in caveats(results)]


def comparison_summary(compared: Compared) -> str:
    return "\n".join([*_caveats(compared), setting(compared[0]), tables_as_text(_rows(compared))])


def write_comparison(folder: Path, compared: Compared) -> None:
    """Writes report.html, table.md and table.tex."""
    page = Page(title(compared[0]), setting(compared[0]))
    for caveat in _caveats(compared):
        page.notice(caveat)
    write_tables(folder, page, _rows(compared))
    page.paragraph("Every model had the same examples and prompts.")
    page.heading("Each model's confusions and mistakes")
    reports = [(r["model"], r["weights"][:12], f"{r['folder']}/report.html") for r in compared]
    page.table(("Model", "Weights", "Report"), reports)
    page.write(folder / "report.html")
