"""Several models' scores on the same examples, in one table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.files import write_text
from surgical_jax.reports.page import Page
from vidlpro_jax.evaluation import score_tables as tables
from vidlpro_jax.evaluation.report import caveats, score_rows, what_was_tested

Compared = Sequence[Mapping[str, Any]]
"""Each model's results, with its name as `model` and the folder of its own report as `folder`."""


def _table(compared: Compared) -> tables.Table:
    rows = {}
    for results in compared:
        # The table gets pasted into papers without its notes, so a leak is named in the row.
        leaked = results["seen_in_training"] or results["seen_datasets"]
        mark = " (has seen the test data)" if leaked else ""
        for setting, scores in score_rows(results).items():
            rows[f"{results['model']}{mark}, {setting}"] = scores
    return tables.headline_table(rows)


def _caveats(compared: Compared) -> list[str]:
    return [f"{results['model']}: {text}" for results in compared for text in caveats(results)]


def _setting(compared: Compared) -> str:
    return f"{what_was_tested(compared[0])}. Prompts: {compared[0]['prompts_name']}."


def comparison_summary(compared: Compared) -> str:
    table, note = tables.as_text(_table(compared)), tables.interval_note(compared[0])
    return "\n".join([*_caveats(compared), _setting(compared), table, note])


def write_comparison(folder: Path, compared: Compared) -> None:
    """Writes report.html, table.md and table.tex."""
    table = _table(compared)
    write_text(folder / "table.md", tables.as_markdown(table))
    write_text(folder / "table.tex", tables.as_latex(table))
    page = Page("Phase recognition by prompts", _setting(compared))
    for caveat in _caveats(compared):
        page.notice(caveat)
    page.table(table[0], table[1:])
    page.paragraph(
        f"{tables.interval_note(compared[0])} Every model had the same examples and prompts. The "
        "last row is the best that one constant answer can do."
    )
    page.heading("Each model's confusions and mistakes")
    reports = [(r["model"], r["weights"][:12], f"{r['folder']}/report.html") for r in compared]
    page.table(("Model", "Weights", "Report"), reports)
    page.write(folder / "report.html")
