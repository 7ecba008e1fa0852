"""What a phase model's scores say: in the terminal, as a table for a paper, and as a page."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.operations import hashed_names
from surgical_jax.reports import plots
from surgical_jax.reports.page import Page, percent
from surgical_jax.reports.training import SYNTHETIC
from surgical_jax.storage.files import write_json, write_text
from surgical_jax.tables.formatting import Table, as_latex, as_markdown, as_text, score_cell
from surgical_jax.timeline.ribbons import ribbons
from surgical_jax.timeline.track import PHASES
from surgical_jax.weights.provenance import leak_mark, without_names
from vidlpro_jax.evaluation import score_tables
from vidlpro_jax.phases.fitting.durations import bland_altman, duration_table
from vidlpro_jax.phases.fitting.scores import CONTROLS, MODES, Prediction

_TITLES = {
    "offline": "Offline",
    "causal": "Causal",
    "each_frame": "Each frame alone",
    "order_only": "Order alone",
    "elapsed_share": "Elapsed share alone",
    "elapsed_time": "Elapsed time alone",
}
_RIBBONS = {"offline": "offline", "causal": "causal", "each_frame": "each frame"}
_MOST_RIBBONS = 40
_MEANINGS = (
    "Offline reads the whole operation, and causal only what came before each moment. Each frame "
    "alone is the same classifier with no model of time. The last four rows see no picture. Order "
    "alone is the same model of time, and is the control to beat. It and the elapsed share know "
    "when the operation ends, and the elapsed time does not."
)

Results = Mapping[str, Any]


def _methods(results: Results) -> dict[str, Results]:
    found = results["by_mode"] | results["baselines"]
    marks = dict.fromkeys(_RIBBONS, leak_mark(results))  # The others see no picture.
    return {_TITLES[name] + marks.get(name, ""): found[name] for name in (*MODES, *CONTROLS)}


def headline_table(results: Results) -> Table:
    methods, constant = _methods(results), results["baselines"]["majority"]
    methods[f"Always {constant['label']}"] = constant
    table = [["Scores in %", "Mean accuracy", "Mean F1", "Mean edit", "Mean segments"]]
    for name, scores in methods.items():
        keys = ("video_accuracy", "video_f1", "edit")
        cells = [score_cell(scores[key], scores["deviations"].get(key)) for key in keys]
        table.append([name, *cells, f"{scores['segments']:,.1f}"])
    if "instruments" in results:
        maps = [scores["instruments"]["map"] for scores in _methods(results).values()]
        maps.append(results["instruments"]["baselines"]["chance"]["map"])
        for row, cell in zip(table, ["Pooled instrument mAP", *map(score_cell, maps)], strict=True):
            row.append(cell)
    return table


def track_tables(results: Results) -> list[Table]:
    """One for each further track."""
    methods = _methods(results).items()
    return [
        score_tables.track_table(name, {title: x["tracks"][name] for title, x in methods})
        for name in results.get("tracks", ())
    ]


def _review_table(results: Results) -> Table:
    rows = {
        "accuracy": "Right" + leak_mark(results),
        "worst_accuracy": "In the worst video" + leak_mark(results),
        "expected_accuracy": "As the review expects",
        "order_only": "Right with no picture",
    }
    by_count = results["review"]
    cells = ([name, *(score_cell(x[key]) for x in by_count.values())] for key, name in rows.items())
    return [["After a review's answers, in %", *by_count], *cells]


def _calibration_note(results: Results) -> str:
    return " ".join(
        f"{_TITLES[mode]} confidence averages {percent(scores['calibration']['confidence'])}, "
        f"where {percent(scores['accuracy'])} of frames are right."
        for mode, scores in results["by_mode"].items()
    ) + (
        f" {percent(results['unfamiliar'])} of the frames are unfamiliar. They are scored by the "
        "model's best guess, though a timeline would give them no phase."
    ) * bool(results["unfamiliar"])


def _notices(results: Results) -> list[str]:
    return [*([SYNTHETIC] if results["synthetic"] else []), *results["warnings"]]


def summary(results: Results) -> str:
    lines = [*_notices(results), f"{results['tested']}.", as_text(headline_table(results))]
    lines.append(f"The truth has {results['true_segments']:,.1f} segments a video.")
    lines.append(
        f"A phase's duration is off by {results['duration_error_seconds']:,.1f} s on average."
    )
    lines += map(as_text, track_tables(results))
    lines += [as_text(_review_table(results))] if "review" in results else []
    if "relaxed" in results:
        table = score_tables.timeline_table(_methods(results))
        lines += [as_text(table), score_tables.timeline_note(results)]
    return "\n".join([*lines, _calibration_note(results)])


def _add_ribbons(page: Page, results: Results, predictions: Sequence[Prediction]) -> None:
    labels, mode = results["labels"], "causal" if results["causal"] else "offline"
    page.heading("Truth and prediction in each video")
    page.paragraph(
        f"The confidence is that of the {mode} result."
        + " Videos are numbered in the alphabetical order of their names." * ("folds" in results)
        + " An instrument's row is darker where it is likelier, and the red line is the truth."
        * ("instruments" in results)
    )
    if len(predictions) > _MOST_RIBBONS:
        page.paragraph(f"The {_MOST_RIBBONS} worst of {len(predictions)}: results.json has all.")
        ranked = sorted(predictions, key=lambda p: results["by_video"][p.video.name]["accuracy"])
        predictions = ranked[:_MOST_RIBBONS]
    for video, truth, methods, *_ in predictions:
        rows = {"truth": truth} | {title: methods[name] for name, title in _RIBBONS.items()}
        bars = {name: [x for x in its[PHASES].segments() if x.label] for name, its in rows.items()}
        own = {k: x for k, x in methods[mode].items() if k != PHASES and x.labels}
        for name in (name for name, track in own.items() if track.exclusive):
            for title, side in (("truth", truth), (mode, methods[mode])):
                bars[f"{name}: {title}"] = [x for x in side[name].segments() if x.label]
        overlapping = [name for name, track in own.items() if not track.exclusive]
        accuracies = (
            f"{title.lower()} {percent(scores['by_video'][video.name]['accuracy'])}"
            for title, scores in zip(
                list(_TITLES.values())[:4], _methods(results).values(), strict=False
            )
        )
        page.figure(
            ribbons(
                bars,
                labels,
                title=f"{video.name}: {', '.join(accuracies)}",
                confidence=methods[mode][PHASES],
                overlapping=[own[name] for name in overlapping],
                truth=[truth[name] for name in overlapping],
            )
        )


def _instrument_table(results: Results) -> Table:
    """Each instrument's average precision by each method."""
    methods = {title: scores["instruments"] for title, scores in _methods(results).items()}
    tables = [score_tables.instrument_table(scores) for scores in methods.values()]
    rows = [[*its[0][:2], *(row[2] for row in its), its[0][3]] for its in zip(*tables, strict=True)]
    return [["Average precision, %", "Frames", *methods, "Chance"], *rows[1:]]


def _reliability(results: Results) -> bytes:
    with plots.figure(4.6, 4.2) as drawing:
        axes = drawing.add_subplot(xlabel="confidence", ylabel="share of frames that are right")
        axes.plot([0, 1], [0, 1], color="#c3ccd4")
        for mode, scores in results["by_mode"].items():
            bins, error = scores["calibration"]["bins"], scores["calibration"]["error"]
            x, y, counts = (
                np.array([row[key] for row in bins]) for key in ("confidence", "accuracy", "count")
            )
            label = f"{mode}: off by {100 * error:.1f} points"
            axes.scatter(x, y, 10 + 500 * counts / counts.sum(), alpha=0.7, label=label)
        axes.legend(frameon=False, markerscale=0.5, loc="upper left")
        return plots.to_png(drawing)


def video_numbers(results: Results) -> dict[str, str]:
    """What each video is called in a model's folder."""
    names = sorted(results["by_video"], key=lambda name: (name.casefold(), name))
    return {name: f"video {number}" for number, name in enumerate(names, 1)}


def anonymous(
    results: Results, predictions: Sequence[Prediction]
) -> tuple[Results, list[Prediction]]:
    """The same with videos numbered and operations hashed, for the folder that gets shared."""
    numbers = video_numbers(results)

    def numbered(key: str, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        if key == "by_video" and value.keys() <= numbers.keys():
            return {numbers[name]: scores for name, scores in value.items()}
        return {inner: numbered(inner, its) for inner, its in value.items()}

    lists = ("operations", "set_aside", "seen_in_training")
    hidden = numbered("", results) | {key: hashed_names(results[key]) for key in lists}
    hidden["warnings"] = [without_names(warning) for warning in results["warnings"]]
    return hidden, [
        each._replace(video=dataclasses.replace(each.video, name=numbers[each.video.name]))
        for each in predictions
    ]


def write_report(folder: Path, results: Results, predictions: Sequence[Prediction]) -> None:
    """Writes results.json, report.html, table.md and table.tex."""
    write_json(folder / "results.json", results)
    papers = score_tables.timeline_table(_methods(results))
    for name, form in (("table.md", as_markdown), ("table.tex", as_latex)):
        write_text(folder / name, "\n".join(map(form, [papers, *track_tables(results)])))
    page = Page("Phases over whole operations", results["tested"])

    def add(table: Table) -> None:
        page.table(table[0], table[1:])

    for notice in _notices(results):
        page.notice(notice)
    add(headline_table(results))
    page.paragraph(f"Means are over videos, and ± is their standard deviation. {_MEANINGS}")
    _add_ribbons(page, results, predictions)
    page.heading("How far off are the durations?")
    add(duration_table(results["durations"]))
    page.paragraph(
        "A video counts for a phase that it has, or that the model finds in it. The error is the "
        "absolute difference, and a positive bias means that the model makes the phase too long."
    )
    page.figure(
        bland_altman(results["durations"], results["labels"]),
        "Bland-Altman plot, with a dot for each phase of each video. The dashed lines are at 1.96 "
        "standard deviations. Over all phases the bias is 0, since what one gains another loses.",
    )
    if "instruments" in results:
        page.heading("Instruments, pooled over all videos")
        add(_instrument_table(results))
    for (name, scores), table in zip(
        results.get("tracks", {}).items(), track_tables(results), strict=True
    ):
        page.heading(f"The track {name}")
        add(table)
        if "by_instrument" in scores:
            add(score_tables.instrument_table(scores, "Label"))
        else:
            add(score_tables.class_table(scores))
    if "review" in results:
        page.heading("How many answers does a guided review need?")
        add(_review_table(results))
        page.paragraph("The reviewer is simulated, and always gives the true label.")
    page.heading("Can the confidence be believed?")
    page.paragraph(_calibration_note(results))
    page.figure(_reliability(results), "A larger dot holds more frames.")
    page.heading("As papers report it")
    add(papers)
    page.paragraph(f"{score_tables.timeline_note(results)} table.md and table.tex hold this table.")
    page.heading("Pooled over frames, and by video")
    add(score_tables.headline_table(_methods(results)))
    page.paragraph(score_tables.interval_note(results))
    page.heading(f"By phase, {'causal' if results['causal'] else 'offline'}")
    add(score_tables.class_table(results))
    page.figure(plots.confusion_matrix(np.array(results["confusion"]), results["labels"]))
    page.heading("Settings")
    keys = ("backbone", "weights", "records")
    page.table(("Setting", "Value"), [(key, results[key]) for key in keys])
    page.write(folder / "report.html")
