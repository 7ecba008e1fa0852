"""The page of an archive: what to check, how long each phase takes, and every ribbon.

A ribbon is a picture one pixel high, so that a page of thousands stays small and quick.
"""

import collections
import io
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.colors import to_hex, to_rgb
from PIL import Image

from surgical_jax.reports.page import Page, data_uri
from surgical_jax.reports.plots import figure, to_png
from surgical_jax.tables.quantities import counted
from surgical_jax.timeline.ribbons import label_colours
from surgical_jax.timeline.timeline import CORRECTED, MODEL, REVIEWED, SYNTHETIC_MODEL
from vidlpro_jax.archive.checks import LEAST_COMPARED, Finding, whole_seconds
from vidlpro_jax.archive.summaries import Summary, phases_of

_MOST_TO_CHECK, _MOST_REASONS, _MOST_PHASES_DRAWN = 20, 4, 40
# One recording that ran all night must not shrink every other ribbon to a sliver.
_WIDEST_IN_MEDIANS = 4
_SPREAD = ("Operations", "Median", "Middle half", "Range")


def _ribbon(summary: Summary, colours: Mapping[str, str]) -> bytes:
    palette = [colours[name] for name in (*summary.phases, *summary.unphased)]
    pixels = np.rint(255 * np.array([to_rgb(colour) for colour in palette])).astype(np.uint8)
    Image.fromarray(pixels[summary.ribbon][None]).save(picture := io.BytesIO(), "png")
    return picture.getvalue()


def _spread_plot(lengths: Mapping[str, list[float]], colours: Mapping[str, str]) -> bytes:
    lengths = dict(list(lengths.items())[:_MOST_PHASES_DRAWN])
    longest = max(max(seconds) for seconds in lengths.values())
    shortest = min(min(seconds) for seconds in lengths.values())
    marks = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 18_000, 36_000, 360_000]
    with figure(10.5, 0.8 + 0.42 * len(lengths)) as drawing:
        axes, rng = drawing.add_subplot(xscale="log"), np.random.default_rng(0)
        for row, (label, seconds) in enumerate(lengths.items()):
            heights = row + rng.uniform(-0.28, 0.28, len(seconds))
            size, alpha = (26, 0.9) if len(seconds) < 50 else (9, 0.5)
            axes.scatter(seconds, heights, size, color=colours[label], alpha=alpha, linewidths=0)
            low, median, high = np.percentile(seconds, [25, 50, 75])
            if high > low:
                box: dict[str, Any] = {"fill": False, "edgecolor": "#1d2730", "linewidth": 0.8}
                axes.barh(row, high - low, 0.72, low, **box)
            axes.vlines(median, row - 0.36, row + 0.36, color="#1d2730", linewidth=2)
        axes.set_xticks(marks, [whole_seconds(mark) for mark in marks])
        axes.set(xlim=(shortest / 1.5, longest * 1.5), ylim=(len(lengths) - 0.5, -0.5))
        names = [label if len(label) <= 40 else f"{label[:39]}…" for label in lengths]
        axes.set_yticks(range(len(lengths)), names)
        axes.minorticks_off()
        axes.set_axisbelow(True)
        axes.grid(axis="x", alpha=0.25)
        return to_png(drawing)


def _spread_row(name: str, seconds: Sequence[float]) -> list[str]:
    if not seconds:
        return [name, "0", "", "", ""]
    least, low, median, high, most = map(
        whole_seconds, np.percentile(seconds, [0, 25, 50, 75, 100])
    )
    return [name, f"{len(seconds):,}", median, f"{low} to {high}", f"{least} to {most}"]


def _add_lengths(page: Page, summaries: Sequence[Summary], colours: Mapping[str, str]) -> None:
    lengths = {x: [each.phases[x] for each in summaries if each.phases.get(x)] for x in colours}
    page.heading("How long each phase takes")
    if present := {label: seconds for label, seconds in lengths.items() if seconds}:
        caption = "A dot for each operation that has the phase, on a logarithmic scale. "
        page.figure(_spread_plot(present, colours), f"{caption}The box holds the middle half.")
    rows = [_spread_row(label, seconds) for label, seconds in lengths.items()]
    rows.append(_spread_row("Whole recording", [each.seconds for each in summaries]))
    page.table(["Phase", *_SPREAD], rows)


def _add_instruments(page: Page, summaries: Sequence[Summary]) -> None:
    rows = []
    for name in summaries[0].instruments:
        seconds = list(filter(None, (each.instrument_seconds(name) for each in summaries)))
        rows.append(_spread_row(name, seconds))
    if rows:
        page.heading("How long each instrument is in view")
        page.table(["Instrument", *_SPREAD], rows)


def _sources(summaries: Sequence[Summary]) -> str:
    counts = collections.Counter(each.source for each in summaries)
    if counts[MODEL] == len(summaries):
        return "Every timeline is the model's: none has been corrected."
    return (
        f"Timelines: {counts[REVIEWED]:,} reviewed, {counts[CORRECTED]:,} corrected but not marked "
        f"as reviewed, and {counts[MODEL]:,} as the model gave them."
    )


def _method(settings: Mapping[str, Any]) -> str:
    calibrated = "calibrated for videos like those fitted"
    return (
        f"Weights {settings['weights'][:12]}, with a step of {settings['step']:g} s"
        f"{', never looking ahead' * settings['causal']}. "
        f"Confidence is {calibrated if settings['calibrated'] else 'not calibrated'}."
    )


def archive_page(
    summaries: Sequence[Summary],
    findings: Mapping[str, Sequence[Finding]],
    skipped: Sequence[Mapping[str, str]],
    settings: Mapping[str, Any],
    links: Mapping[str, str],
) -> Page:
    """`links` has the file that each operation's name opens, from the page's folder."""
    labels, lengths = phases_of(summaries), [each.seconds for each in summaries]
    palette = label_colours(labels)
    colours = {label: to_hex(palette[label]) for label in labels}
    causes = {cause: palette[cause] for each in summaries for cause in each.unphased}
    legend = [*list(colours.items())[:_MOST_PHASES_DRAWN], *causes.items()]
    widest = min(max(lengths), _WIDEST_IN_MEDIANS * float(np.median(lengths)))
    rows = {
        each.name: {
            "name": each.name,
            "link": f"./{urllib.parse.quote(links[each.name])}",
            "ribbon": data_uri(_ribbon(each, palette)),
            "width": round(100 * min(each.seconds / widest, 1), 2),
            "squeezed": each.seconds > widest,
            "length": whole_seconds(each.seconds),
            "confidence": "" if each.confidence is None else f"{each.confidence:.0%}",
            "source": "" if each.source == MODEL else each.source,
            "findings": findings.get(each.name, []),
        }
        for each in summaries
    }
    loader = jinja2.PackageLoader("vidlpro_jax.archive", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    parts: Any = environment.get_template("report.html").module

    total = (
        f"{sum(lengths) / 3600:,.1f} hours" if sum(lengths) > 7200 else whole_seconds(sum(lengths))
    )
    subtitle = f"{total} of video. {_method(settings)}"
    page = Page(f"Phases of {counted(len(summaries), 'operation')}", subtitle)
    page.markup(Markup(parts.style()))
    if settings["synthetic"]:
        page.notice(SYNTHETIC_MODEL)
    if skipped:
        page.notice(f"Skipped {counted(len(skipped), 'operation')}: see the end of the page.")

    page.paragraph(_sources(summaries))
    page.heading("Most worth checking")
    if len(summaries) < LEAST_COMPARED:
        page.paragraph(f"Order and length are compared from {LEAST_COMPARED} operations on.")
    if findings:
        first = [rows[name] for name in list(findings)[:_MOST_TO_CHECK]]
        rest = f" These are the first {len(first)}, and checks.csv has all."
        page.paragraph(
            f"Of {counted(len(summaries), 'operation')}, {len(findings):,} stood out: the model "
            f"may be wrong, or the operation unusual.{rest * (len(findings) > len(first))}"
        )
        page.markup(Markup(parts.ribbons(first, legend, "", _MOST_REASONS)))
    else:
        page.paragraph("No operation stands out. That does not show that the phases are right.")

    _add_lengths(page, summaries, colours)
    _add_instruments(page, summaries)
    page.heading("Every operation")
    page.markup(Markup(parts.ribbons(rows.values(), legend, whole_seconds(widest), 0)))
    if skipped:
        page.heading("Skipped")
        page.table(["Operation", "Reason"], [[x["source"], x["reason"]] for x in skipped])
    return page
