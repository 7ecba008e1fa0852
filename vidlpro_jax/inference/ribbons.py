"""Phases along time, as coloured bars."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MultipleLocator

from surgical_jax.reports.plots import figure, to_png
from surgical_jax.tables.quantities import clock_time

NO_SIGNAL, OUTSIDE = "no signal", "outside the body"
# Start, end and label, which is None where there is no signal, and may be OUTSIDE.
Span = tuple[float, float, str | None]

# Okabe and Ito's colours, which stay distinct to the colour-blind.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 36000, 360000)
_MOST_INSTRUMENTS = 40


class Presence(NamedTuple):
    """Each instrument's chance of being in view from one edge to the next, and its true 1 or 0."""

    edges: np.ndarray
    chances: Mapping[str, np.ndarray]
    truth: Mapping[str, np.ndarray] | None = None


def label_colours(labels: Sequence[str]) -> dict[str | None, Any]:
    colours = _COLOURS if len(labels) <= len(_COLOURS) else matplotlib.color_sequences["tab20"]
    phases: dict[str | None, Any] = dict(zip(labels, itertools.cycle(colours)))
    return {None: "#222222", OUTSIDE: "#b4bcc4", **phases}


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Joins neighbours that touch and share their label."""
    merged: list[Span] = []
    for start, end, label in spans:
        if merged and merged[-1][1:] == (start, label):
            start = merged.pop()[0]
        merged.append((start, end, label))
    return merged


def _time_axis(axes: Any, end_ms: float) -> None:
    step = next(seconds for seconds in _TICK_SECONDS if end_ms <= 12_000 * seconds)
    axes.xaxis.set_major_locator(MultipleLocator(1000 * step))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: clock_time(max(time, 0))))


def _draw_presence(axes: Any, presence: Presence) -> None:
    """A row for each instrument, darker where it is likelier, with the truth as a line beneath."""
    names, edges = list(presence.chances)[:_MOST_INSTRUMENTS], presence.edges
    for row, name in enumerate(names):
        shades = presence.chances[name][None]
        axes.pcolormesh(edges, [row - 0.4, row + 0.2], shades, cmap="Greys", vmin=-0.06, vmax=1)
        if presence.truth:
            changes = np.diff(presence.truth[name] == 1, prepend=False, append=False)
            axes.hlines(
                np.full(changes.sum() // 2, row + 0.33),
                *edges[changes].reshape(-1, 2).T,
                color=_COLOURS[5],
                linewidth=2.5,
            )
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_yticks(range(len(names)), [_shortened(name, 24) for name in names], fontsize=9)
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False)


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def ribbons(
    rows: Mapping[str, Sequence[Span]],
    labels: Sequence[str],
    *,
    title: str = "",
    x_label: str = "",
    confidence: tuple[np.ndarray, np.ndarray] | None = None,
    legend: bool = True,
    presence: Presence | None = None,
) -> bytes:
    """A PNG with a bar for each row. Spans are in milliseconds, unless `x_label` names a unit.

    `presence`, and then `confidence` as (edges, values), are drawn in panels below.
    """
    colours = label_colours(labels)
    end = max(span[1] for spans in rows.values() for span in spans)
    drawn = {span[2] for spans in rows.values() for span in spans} - {*labels}
    shown = [*labels[:40], *(mark for mark in (OUTSIDE, None) if mark in drawn)] if legend else []
    instruments = min(len(presence.chances), _MOST_INSTRUMENTS) if presence else 0
    heights = [0.32 * len(rows) + 0.1, 0.24 * instruments, 1.0 * bool(confidence)]
    heights = [height for height in heights if height]
    margins = 0.4 + 0.25 * (bool(title) + bool(x_label) + -(-len(shown) // 3))
    with figure(10.5, sum(heights) + margins) as drawing:
        panels = drawing.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
        axes, lowest = panels[0, 0], panels[-1, 0]
        for row, spans in enumerate(rows.values()):
            bars = [(start, stop - start) for start, stop, _ in spans]
            fills = [colours[label] for _, _, label in spans]
            axes.broken_barh(bars, (row - 0.43, 0.86), facecolors=fills, antialiased=False)
        axes.set(xlim=(0, end), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[:].set_visible(False)
        axes.tick_params(left=False)
        if presence and instruments:
            _draw_presence(panels[1, 0], presence)
        if confidence:
            lowest.stairs(confidence[1], confidence[0], color="#5a6875", baseline=None)
            lowest.set(ylim=(0, 1.05), ylabel="confidence")
        if x_label:
            lowest.set_xlabel(x_label)
        else:
            _time_axis(lowest, end)
        if shown:
            names = [_shortened(label or NO_SIGNAL, 45) for label in shown]
            patches = [Patch(color=colours[label]) for label in shown]
            drawing.legend(patches, names, loc="outside lower center", ncols=3, frameon=False)
        return to_png(drawing)
