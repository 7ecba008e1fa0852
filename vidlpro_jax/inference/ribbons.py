"""Phases along time, as coloured bars."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MultipleLocator

from surgical_jax.reports.plots import figure, to_png
from surgical_jax.tables.quantities import clock_time

NO_SIGNAL = "no signal"
# Start, end and label, which is None where there is no signal.
Span = tuple[float, float, str | None]

# Okabe and Ito's colours, which stay distinct to the colour-blind.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 36000, 360000)


def label_colours(labels: Sequence[str]) -> dict[str | None, Any]:
    colours = _COLOURS if len(labels) <= len(_COLOURS) else matplotlib.color_sequences["tab20"]
    return {label: colours[i % len(colours)] for i, label in enumerate(labels)} | {None: "#222222"}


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


def ribbons(
    rows: Mapping[str, Sequence[Span]],
    labels: Sequence[str],
    *,
    title: str = "",
    x_label: str = "",
    confidence: tuple[np.ndarray, np.ndarray] | None = None,
    legend: bool = True,
) -> bytes:
    """A PNG with a bar for each row. Spans are in milliseconds, unless `x_label` names a unit.

    `confidence` is (edges, values), drawn in a panel below.
    """
    colours = label_colours(labels)
    end = max(span[1] for spans in rows.values() for span in spans)
    blank = any(span[2] is None for spans in rows.values() for span in spans)
    shown = [*labels[:40], *([None] if blank else [])] if legend else []
    heights = [0.32 * len(rows) + 0.1, *([1.0] if confidence else [])]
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
        if confidence:
            lowest.stairs(confidence[1], confidence[0], color="#5a6875", baseline=None)
            lowest.set(ylim=(0, 1.05), ylabel="confidence")
        if x_label:
            lowest.set_xlabel(x_label)
        else:
            _time_axis(lowest, end)
        if shown:
            names = [textwrap.shorten(label or NO_SIGNAL, 45, placeholder="…") for label in shown]
            patches = [Patch(color=colours[label]) for label in shown]
            drawing.legend(patches, names, loc="outside lower center", ncols=3, frameon=False)
        return to_png(drawing)
