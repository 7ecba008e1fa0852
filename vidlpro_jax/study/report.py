"""A comparison as a page, and as a figure and a table for a paper."""

import collections
import contextlib
import datetime
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from surgical_jax.reports.page import Page
from surgical_jax.reports.plots import figure, to_pdf, to_png
from surgical_jax.storage.files import whole_directory, write_json
from surgical_jax.tables.formatting import Table, as_latex, as_markdown
from surgical_jax.tables.quantities import counted
from surgical_jax.tables.reader import write_csv
from surgical_jax.timeline.ribbons import label_colours
from surgical_jax.timeline.timeline import CORRECTED, MODEL, REVIEWED
from vidlpro_jax.study.case_table import DAYS_PER_YEAR
from vidlpro_jax.study.comparison import COUNT, IN_VIEW, SECONDS, SHARE, Measured, Study
from vidlpro_jax.study.reading import LABELS
from vidlpro_jax.study.statistics import LEVEL, unit_medians

FORMAT_VERSION = 1
_TITLES = {
    SECONDS: "Duration (s)",
    SHARE: "Share of the time (%)",
    COUNT: "Occurrences",
    IN_VIEW: "Time in view (s)",
}
_SOURCES = {
    REVIEWED: "reviewed",
    LABELS: "given as labels",
    CORRECTED: "corrected but not reviewed",
    MODEL: "the model's alone",
}
_MOST_PANELS, _PANELS_ACROSS = 48, 4


def _scale(measure: str) -> int:
    return 100 if measure == SHARE else 1


def _p(value: float | None) -> str:
    return "n/a" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def measures_of(study: Study) -> list[str]:
    return list(dict.fromkeys(measure for measure, _ in study.measured))


def summary(study: Study) -> str:
    counts = collections.Counter(each.source for each in study.cases)
    shown = [x for x in _SOURCES if counts[x] or (x == REVIEWED and not counts[LABELS])]
    sources = ", ".join(f"{counts[source]:,} {_SOURCES[source]}" for source in shown)
    found = sum(each["p_adjusted"] < LEVEL for each in study.tested)
    return (
        f"{counted(len(study.cases), 'timeline')}: {sources}. With an adjusted p below {LEVEL}: "
        f"{found} of {counted(len(study.tested), 'comparison')}."
    )


def method(study: Study) -> str:
    """For a table's caption."""
    tests = " or ".join(dict.fromkeys(each["test"] for each in study.tested))
    own = "median" if study.groups or "Wilcoxon" not in tests else "slope"
    return _sentences(
        ("Values are medians (quartiles).", True),
        (f"Each {study.unit} counts once, with the {own} of its cases.", study.unit),
        ("A difference is the first group less the second (Hodges-Lehmann).", study.groups),
        ("Changes are Theil-Sen slopes.", not study.groups),
        (f"p is two-sided, from the {tests} test, and is adjusted by Holm's method for", tests),
        (f"{counted(len(study.tested), 'comparison')}. The intervals are not adjusted.", tests),
    )


def _sentences(*parts: tuple[str, object]) -> str:
    return " ".join(text for text, applies in parts if applies)


def _table(study: Study, comparisons: Sequence[dict[str, Any]]) -> Table:
    measure, groups = comparisons[0]["measure"], comparisons[0]["groups"]

    def with_range(middle: float | None, *ends: float | None, digits: int = 1) -> str:
        found = (round(x * _scale(measure), digits) + 0 for x in (middle, *ends) if x is not None)
        texts = [f"{value:,.{digits}f}" for value in found] or ["n/a"]
        return "{} ({} to {})".format(*texts) if texts[1:] else texts[0]

    def cells(each: dict[str, Any]) -> list[str]:
        medians = (with_range(x["median"], *x["quartiles"]) for x in each["groups"].values())
        effect = each["difference"], each["low"], each["high"]
        described = with_range(*effect, digits=1 if study.groups else 2)
        return [each["label"], *medians, described, _p(each["p"]), _p(each["p_adjusted"])]

    per = "year" if study.is_dated else study.by
    effect = "Difference" if study.groups else f"Change per {per}"
    headings = [f"{name} (n = {group['units']})" for name, group in groups.items()]
    header = [_TITLES[measure], *headings, f"{effect} (95% CI)", "p", "Adjusted p"]
    return [header, *map(cells, comparisons)]


def tables(study: Study, measure: str) -> list[Table]:
    """One for each pair of groups."""
    by_pair = collections.defaultdict(list)
    for each in (each for each in study.comparisons if each["measure"] == measure):
        by_pair[tuple(each["groups"])].append(each)
    return [_table(study, comparisons) for comparisons in by_pair.values()]


def _draw(axes: Any, study: Study, measured: Measured) -> None:
    cases, scale = [x for x in study.cases if measured in x.values], _scale(measured[0])
    values = scale * np.array([each.values[measured] for each in cases])
    colours = label_colours(study.groups or ["all"])
    if study.groups:
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(cases))
        places = np.array([study.groups.index(each.x) for each in cases]) + jitter
        for place, group in enumerate(study.groups):
            medians = [scale * x for x in unit_medians(study.points(measured, group)).values()]
            if medians:
                axes.hlines(np.median(medians), place - 0.3, place + 0.3, "black", zorder=3)
            if study.unit:
                axes.plot([place + 0.36] * len(medians), medians, "k<", markersize=3.5)
        names = [textwrap.fill(name, 14, max_lines=2, placeholder="…") for name in study.groups]
        slanted = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 20 else {}
        axes.set_xticks(range(len(names)), names, **slanted)
        axes.set_xlim(-0.55, len(names) - 0.45)
    else:
        xs, stretch = np.array([x.x for x in cases]), DAYS_PER_YEAR if study.is_dated else 1
        places, ends = xs * stretch, np.array([xs.min(), xs.max()])
        for each in study.tested:
            if (each["measure"], each["label"]) == measured:
                rise = scale * each["difference"] * (ends - np.median(xs))
                axes.plot(ends * stretch, np.median(values) + rise, "black", linewidth=1)
        if study.is_dated:
            locator = dates.AutoDateLocator(datetime.UTC, minticks=2, maxticks=5)
            axes.xaxis.set(
                major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator)
            )
    edges = [colours[each.x if study.groups else "all"] for each in cases]
    fills = ["white" if x.is_incomplete else edge for x, edge in zip(cases, edges, strict=True)]
    axes.scatter(places, values, 13, facecolors=fills, edgecolors=edges, alpha=0.8, clip_on=False)
    axes.set_title(textwrap.fill(measured[1], 26, max_lines=2, placeholder="…"), fontsize=8.5)
    axes.set_ylim(0, 1.06 * values.max() or 1)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=values.max() >= 1))
    axes.tick_params(labelsize=8)


@contextlib.contextmanager
def _panels(study: Study, measure: str) -> Iterator[Figure]:
    """As wide as a journal's page, at most."""
    shown = [key for key in study.measured if key[0] == measure][:_MOST_PANELS]
    across = min(len(shown), _PANELS_ACROSS if len(study.groups) < 5 else 2)
    down = -(-len(shown) // across)
    with figure(min(1.2 + 2.2 * across, 7.5), 2.0 * down + 0.4) as drawing:
        for index, measured in enumerate(shown, 1):
            _draw(drawing.add_subplot(down, across, index), study, measured)
        drawing.supylabel(_TITLES[measure], fontsize=10)
        drawing.supxlabel(study.by, fontsize=10)
        yield drawing


def _caption(study: Study, measure: str) -> str:
    panels = sum(key[0] == measure for key in study.measured)
    incomplete = any(each.is_incomplete for each in study.cases)
    return _sentences(
        ("Each point is a case.", True),
        ("A line is a group's median.", study.groups),
        ("A line has the table's slope, and passes through the medians.", not study.groups),
        (f"A triangle is the median of one {study.unit}.", study.groups and study.unit),
        ("A hollow point has over 5% of its time in no phase.", incomplete),
        (f"The first {_MOST_PANELS} labels are drawn.", panels > _MOST_PANELS),
    )


def _comparison_rows(study: Study) -> Iterator[dict[str, Any]]:
    for each in study.comparisons:
        row = {key: each[key] for key in ("label", "measure")}
        for side, (name, group) in zip(("first", "second"), each["groups"].items(), strict=False):
            row |= {side: name} | {f"{side}_{key}": group[key] for key in ("count", "median")}
        yield row | {k: each[k] for k in ("difference", "low", "high", "p", "p_adjusted", "test")}


def _write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    write_csv(path, list(rows[0]), rows)


def write_report(study: Study, out: Path, overwrite: bool = False) -> None:
    """The figure and the table for a paper are of the first measure."""
    page = Page(f"Timelines by {study.by}", summary(study))
    for notice in study.notices:
        page.notice(notice)
    page.paragraph(method(study))
    with whole_directory(out, overwrite) as draft:
        for index, measure in enumerate(measures_of(study)):
            found, caption = tables(study, measure), _caption(study, measure)
            page.heading(_TITLES[measure])
            for header, *rows in found:
                page.table(header, rows)
            with _panels(study, measure) as drawing:
                page.figure(to_png(drawing, dpi=130), caption)
                if not index:
                    (draft / "figure.png").write_bytes(to_png(drawing, dpi=300))
                    (draft / "figure.pdf").write_bytes(to_pdf(drawing))
                    for name, form in (("table.md", as_markdown), ("table.tex", as_latex)):
                        (draft / name).write_text("\n".join(map(form, found)), encoding="utf-8")
                    texts = [f"Figure. {caption}", f"Table. {method(study)}", summary(study)]
                    text = "\n\n".join([*texts, *study.notices])
                    (draft / "captions.txt").write_text(f"{text}\n", encoding="utf-8")
        page.write(draft / "report.html")
        _write_rows(draft / "comparisons.csv", list(_comparison_rows(study)))
        _write_rows(
            draft / "measures.csv",
            [
                {"operation": x.name, "by": x.cell, "unit": x.unit, "source": x.source}
                | {"unphased": round(x.unphased, 4), "label": label, "measure": measure}
                | {"value": value}
                for x in study.cases
                for (measure, label), value in x.values.items()
            ],
        )
        write_json(draft / "results.json", {"format_version": FORMAT_VERSION, **study.to_dict()})
