"""Several models' scores on the same examples, in one table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.reports.page import Page
from vidlpro_jax.evaluation.report import (
    caveats,
    score_rows,
    setting,
    tables_as_text,
    title,
    write_tables,
)

Compared = Sequence[Mapping[str, Any]]
"""Each model's results, with its name as `model` and the folder of its own report as `folder`."""


def _rows(compared: Compared) -> dict[str, Any]:
    rows = {}
    for results in compared:
        # The table gets pasted into papers without its notes, so a leak is named in the row.
        leaked = results["seen_in_training"] or results["seen_datasets"]
        mark = " (has seen the test data)" if leaked else ""
        for method, scores in score_rows(results).items():
            rows[f"{results['model']}{mark}, {method}"] = scores
    return rows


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
