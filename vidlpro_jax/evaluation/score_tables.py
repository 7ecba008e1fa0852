"""Phase and instrument scores as tables of text, each beside its image-free baseline."""

from collections.abc import Mapping
from typing import Any

from surgical_jax.tables.formatting import Table, score_cell
from vidlpro_jax.evaluation.phase_metrics import CLASS_SCORES
from vidlpro_jax.evaluation.sequence_metrics import OVERLAPS

Scores = Mapping[str, Any]

_HEADLINES = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "video_accuracy": "Accuracy by video",
    "video_f1": "F1 by video",
}
_PHASE_MEANS = ("precision", "recall", "jaccard")
_SEGMENT_F1 = {f"f1_at_{percent}": f"F1@{percent}" for percent in OVERLAPS}


def _with_baseline(rows: Mapping[str, Scores]) -> list[tuple[str, Scores]]:
    constant = next(iter(rows.values()))["baselines"]["majority"]
    return [*rows.items(), (f"Always {constant['label']}", constant)]


def headline_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """A row of percentages for each named result, with 95% intervals, and then the baseline."""

    def cell(scores: Scores, key: str) -> str:
        return score_cell(scores[key], interval=(scores.get("intervals") or {}).get(key))

    return [
        ["Scores in %", *_HEADLINES.values()],
        *([name, *(cell(s, key) for key in _HEADLINES)] for name, s in _with_baseline(rows)),
    ]


def timeline_table(rows: Mapping[str, Scores]) -> Table:
    """The columns of the phase recognition papers, for results of `sequence_scores`.

    Relaxed scores, where they were asked for, follow the strict ones in rows that say so.
    """

    def cells(scores: Scores) -> list[str]:
        means = [scores["phase_means"][name] for name in _PHASE_MEANS]
        segments = [score_cell(scores.get(key)) for key in ("edit", *_SEGMENT_F1)]
        return [
            score_cell(scores["video_accuracy"], scores["deviations"]["video_accuracy"]),
            *(score_cell(mean["mean"], mean["deviation"]) for mean in means),
            *segments,
            f"{scores['segments']:,.1f}" if "segments" in scores else "n/a",
        ]

    named = _with_baseline(rows)
    if relaxed := {name: s["relaxed"] for name, s in rows.items() if "relaxed" in s}:
        mark = f"RELAXED {next(iter(relaxed.values()))['seconds']:g} s"
        named += [(f"{name}, {mark}", scores) for name, scores in _with_baseline(relaxed)]
    headings = ["Accuracy", *map(str.capitalize, _PHASE_MEANS), "Edit", *_SEGMENT_F1.values()]
    return [["By video, in %", *headings, "Segments"], *([name, *cells(s)] for name, s in named)]


def timeline_note(scores: Scores) -> str:
    note = (
        "± is the standard deviation: over videos for accuracy, and over phases for the others. "
        f"The truth has {scores['true_segments']:,.1f} segments a video. "
    )
    if "relaxed" not in scores:
        return f"{note}Boundaries are strict."
    return (
        f"{note}RELAXED rows accept a change of phase that is up to "
        f"{scores['relaxed']['seconds']:g} s early or late: compare them only with relaxed scores."
    )


def class_table(scores: Mapping[str, Any], prefix: str = "") -> Table:
    """Pooled scores by class, or with the prefix "video_" their means over videos."""
    constant = scores["baselines"]["majority"]
    rows = [
        *((label, row["count"], row) for label, row in scores["by_class"].items()),
        ("Macro mean", scores["count"], scores),
        (f"Always {constant['label']}", scores["count"], constant),
    ]

    def cell(row: Scores, key: str) -> str:
        return score_cell(
            row[key], row.get(f"{key}_deviation") or row.get("deviations", {}).get(key)
        )

    return [
        ["Class", "Count", *(name.capitalize() for name in CLASS_SCORES)],
        *(
            [label, f"{count:,}", *(cell(row, prefix + name) for name in CLASS_SCORES)]
            for label, count, row in rows
        ),
    ]


def track_table(name: str, rows: Mapping[str, Scores]) -> Table:
    """A row for each named result of one further track, and then a constant's."""
    first = next(iter(rows.values()))
    if "by_instrument" not in first:
        (_, *headings), *body = timeline_table(rows)
        return [[f"{name}, by video, in %", *headings], *body]
    parts = list(first.get("components", ()))
    table = [[f"{name}, in %", "Pooled mAP", *(f"AP {part}" for part in parts)]]
    for title, scores in rows.items():
        components = (scores["components"][part]["video_map"] for part in parts)
        table.append([title, *map(score_cell, [scores["map"], *components])])
    return [*table, ["Chance", score_cell(first["baselines"]["chance"]["map"]), *[""] * len(parts)]]


def instrument_table(scores: Scores, heading: str = "Instrument") -> Table:
    """For a result of `instrument_scores`. Chance is the share of frames with the instrument."""
    rows = [
        [name, f"{row['count']:,}", score_cell(row["average_precision"]), score_cell(row["chance"])]
        for name, row in scores["by_instrument"].items()
    ]
    mean = score_cell(scores["map"]), score_cell(scores["baselines"]["chance"]["map"])
    return [[heading, "Frames", "Average precision, %", "Chance"], *rows, ["Mean", "", *mean]]


def interval_note(scores: Mapping[str, Any]) -> str:
    if scores["intervals"]:
        return "Brackets hold 95% intervals over videos."
    return "There are no intervals, which need at least five videos."
