"""Phase scores as tables, for a terminal, Markdown or LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from vidlpro_jax.evaluation.phase_metrics import CLASS_SCORES

Table = list[list[str]]

_HEADLINES = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "video_accuracy": "Accuracy by video",
    "video_f1": "F1 by video",
}
_LATEX_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_LATEX_COMMANDS |= {"<": "less", ">": "greater", "|": "bar"}


def _percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def headline_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """A row of percentages for each named result, with 95% intervals, and then the baseline."""

    def cell(scores: Mapping[str, Any], key: str) -> str:
        interval = (scores.get("intervals") or {}).get(key)
        return _percent(scores[key]) + (
            " [{}, {}]".format(*map(_percent, interval)) if interval else ""
        )

    constant = next(iter(rows.values()))["baselines"]["majority"]
    named = [*rows.items(), (f"Always {constant['label']}", constant)]
    return [
        ["Scores in %", *_HEADLINES.values()],
        *([name, *(cell(scores, key) for key in _HEADLINES)] for name, scores in named),
    ]


def class_table(scores: Mapping[str, Any], prefix: str = "") -> Table:
    """Pooled scores by class, or with the prefix "video_" their means over videos."""
    constant = scores["baselines"]["majority"]
    rows = [
        *((label, row["count"], row) for label, row in scores["by_class"].items()),
        ("Macro mean", scores["count"], scores),
        (f"Always {constant['label']}", scores["count"], constant),
    ]
    return [
        ["Class", "Count", *(name.capitalize() for name in CLASS_SCORES)],
        *(
            [label, f"{count:,}", *(_percent(row[prefix + name]) for name in CLASS_SCORES)]
            for label, count, row in rows
        ),
    ]


def interval_note(scores: Mapping[str, Any]) -> str:
    if scores["intervals"]:
        return "Brackets hold 95% intervals, by bootstrap over videos."
    return "There are no intervals, which need at least five videos."


def _padded(table: Sequence[Sequence[str]]) -> Table:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in table]


def as_text(table: Table) -> str:
    return "\n".join("  ".join(row).rstrip() for row in _padded(table))


def as_markdown(table: Table) -> str:
    escaped = [
        [re.sub(r"[\\|<*_`!]", r"\\\g<0>", " ".join(c.split())) for c in row] for row in table
    ]
    header, *rows = _padded(escaped)
    return "".join(
        f"| {' | '.join(r)} |\n" for r in (header, ["-" * len(c) for c in header], *rows)
    )


def as_latex(table: Table) -> str:
    """A tabular that needs the booktabs package."""

    def escape(match: re.Match[str]) -> str:
        command = _LATEX_COMMANDS.get(match[0])
        return f"\\text{command}{{}}" if command else f"\\{match[0]}"

    escaped = [
        [re.sub(r"[\\~^<>|&%$#_{}]", escape, " ".join(c.split())) for c in row] for row in table
    ]
    header, *rows = (" & ".join(row) + r" \\" for row in _padded(escaped))
    begin = rf"\begin{{tabular}}{{l{'c' * (len(table[0]) - 1)}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"
