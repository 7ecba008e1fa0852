"""Tracks along time, as coloured bars."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MultipleLocator

from surgical_jax.media.spans import Segment
from surgical_jax.reports.plots import figure, to_png
from surgical_jax.tables.quantities import clock_time
from surgical_jax.timeline.track import NO_SIGNAL, OUTSIDE, REASONS, UNFAMILIAR, UNLABELLED, Track

# Okabe and Ito's colours, which stay distinct to the colour-blind.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 36000, 360000)
_MOST_SHADED = 40


def label_colours(labels: Sequence[str]) -> dict[str, Any]:
    colours = _COLOURS if len(labels) <= len(_COLOURS) else matplotlib.color_sequences["tab20"]
    phases: dict[str, Any] = dict(zip(labels, itertools.cycle(colours)))
    notes = {NO_SIGNAL: "#222222", OUTSIDE: "#b4bcc4", UNFAMILIAR: "#6f6a7c", UNLABELLED: "#e3e8ec"}
    return notes | phases


def _time_axis(axes: Any, end: float) -> None:
    step = next(seconds for seconds in _TICK_SECONDS if end <= 12 * seconds)
    axes.xaxis.set_major_locator(MultipleLocator(step))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: clock_time(max(1000 * time, 0))))


def _draw_overlapping(axes: Any, rows: Sequence[tuple[str, Track]], truth: Track | None) -> None:
    """A row for each label, darker where it is likelier, with the truth as a line beneath."""
    for row, (label, track) in enumerate(rows):
        shades, heights = track.columns()[label][None], [row - 0.4, row + 0.2]
        axes.pcolormesh(track.edges, heights, shades, cmap="Greys", vmin=-0.06, vmax=1)
        if spans := truth and truth.spans(label):
            heights = [row + 0.33] * len(spans)
            axes.hlines(heights, *np.transpose(spans), color=_COLOURS[5], linewidth=2.5)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_yticks(range(len(rows)), [_shortened(label, 24) for label, _ in rows], fontsize=9)
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False)


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def ribbons(
    rows: Mapping[str, Sequence[Segment]],
    labels: Sequence[str],
    *,
    title: str = "",
    x_label: str = "",
    legend: bool = True,
    overlapping: Sequence[Track] = (),
    truth: Track | None = None,
    confidence: Track | None = None,
) -> bytes:
    """A PNG with a bar for each row. Times are seconds, unless `x_label` names another unit.

    Panels below show the `overlapping` tracks beside their `truth`, and the highest value of
    `confidence`.
    """
    colours = label_colours(labels)
    end = max(each.end for segments in rows.values() for each in segments)
    drawn = {each.note for segments in rows.values() for each in segments}
    shown = [
        *labels[:40],
        *(note for note in (*REASONS.values(), NO_SIGNAL) if note in drawn),
    ] * legend
    shaded = [(label, track) for track in overlapping for label in track.labels][:_MOST_SHADED]
    heights = [0.32 * len(rows) + 0.1, 0.24 * len(shaded), 1.0 * bool(confidence)]
    heights = [height for height in heights if height]
    margins = 0.4 + 0.25 * (len(title.splitlines()) + bool(x_label) + -(-len(shown) // 3))
    with figure(10.5, sum(heights) + margins) as drawing:
        panels = drawing.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
        axes, lowest = panels[0, 0], panels[-1, 0]
        for row, segments in enumerate(rows.values()):
            bars = [(each.start, each.end - each.start) for each in segments]
            fills = [colours[each.label or each.note] for each in segments]
            axes.broken_barh(bars, (row - 0.43, 0.86), facecolors=fills, antialiased=False)
        axes.set(xlim=(0, end), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[:].set_visible(False)
        axes.tick_params(left=False)
        if shaded:
            _draw_overlapping(panels[1, 0], shaded, truth)
        if confidence:
            lowest.stairs(
                confidence.values.max(axis=1), confidence.edges, color="#5a6875", baseline=None
            )
            lowest.set(ylim=(0, 1.05), ylabel="confidence")
        if x_label:
            lowest.set_xlabel(x_label)
        else:
            _time_axis(lowest, end)
        if shown:
            names = [_shortened(label, 45) for label in shown]
            patches = [Patch(color=colours[label]) for label in shown]
            drawing.legend(patches, names, loc="outside lower center", ncols=3, frameon=False)
        return to_png(drawing)
