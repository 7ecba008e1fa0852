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
_MOST_SHADED, _LETTERS_ACROSS = 40, 140


def label_colours(labels: Sequence[str]) -> dict[str, Any]:
    colours = _COLOURS if len(labels) <= len(_COLOURS) else matplotlib.color_sequences["tab20"]
    phases: dict[str, Any] = dict(zip(labels, itertools.cycle(colours)))
    notes = {NO_SIGNAL: "#222222", OUTSIDE: "#b4bcc4", UNFAMILIAR: "#6f6a7c", UNLABELLED: "#e3e8ec"}
    return notes | phases


def _time_axis(axes: Any, end: float) -> None:
    step = next(seconds for seconds in _TICK_SECONDS if end <= 12 * seconds)
    axes.xaxis.set_major_locator(MultipleLocator(step))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: clock_time(max(1000 * time, 0))))


_Shaded = tuple[str, Track, Track | None]  # A label, its track, and that track's truth.


def _shaded(tracks: Sequence[Track], truths: Sequence[Track]) -> list[_Shaded]:
    """Of too many labels, those that hold for longest."""
    pairs = itertools.zip_longest(tracks, truths)
    rows = [(label, track, truth) for track, truth in pairs for label in track.labels]
    sums = [np.nansum((truth or track).columns()[label]) for label, track, truth in rows]
    return [rows[index] for index in sorted(np.argsort(np.negative(sums))[:_MOST_SHADED])]


def _draw_named(axes: Any, row: int, segments: Sequence[Segment], end: float) -> None:
    """Steps are too many for colours to tell apart, so each bar has its name, as far as it fits."""
    for each in segments:
        if each.label and (letters := int(_LETTERS_ACROSS * (each.end - each.start) / end)) > 3:
            name = _shortened(each.label, letters)
            axes.text((each.start + each.end) / 2, row, name, ha="center", va="center", fontsize=7)


def _draw_overlapping(axes: Any, rows: Sequence[_Shaded]) -> None:
    """A row for each label, darker where it is likelier, with the truth as a line beneath."""
    for row, (label, track, truth) in enumerate(rows):
        shades, heights = track.columns()[label][None], [row - 0.4, row + 0.2]
        axes.pcolormesh(track.edges, heights, shades, cmap="Greys", vmin=-0.06, vmax=1)
        if spans := truth and truth.spans(label):
            heights = [row + 0.33] * len(spans)
            axes.hlines(heights, *np.transpose(spans), color=_COLOURS[5], linewidth=2.5)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_yticks(range(len(rows)), [_shortened(label, 36) for label, *_ in rows], fontsize=9)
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
    truth: Sequence[Track] = (),
    confidence: Track | None = None,
) -> bytes:
    """A PNG with a bar for each row. Times are seconds, unless `x_label` names another unit.

    Panels below show the `overlapping` tracks beside their `truth`, and the highest value of
    `confidence`. A row's labels that are not among `labels` are written in its bars.
    """
    colours = label_colours(labels)
    named = {k: [x for x in its if x.label and x.label not in colours] for k, its in rows.items()}
    others = dict.fromkeys(str(each.label) for its in named.values() for each in its)
    colours |= zip(others, itertools.cycle(matplotlib.color_sequences["Set3"]))
    end = max(each.end for segments in rows.values() for each in segments)
    drawn = {each.note for segments in rows.values() for each in segments}
    shown = [
        *labels[:40],
        *(note for note in (*REASONS.values(), NO_SIGNAL) if note in drawn),
    ] * legend
    shaded = _shaded(overlapping, truth)
    heights = [0.32 * len(rows) + 0.1, 0.24 * len(shaded), 1.0 * bool(confidence)]
    heights = [height for height in heights if height]
    margins = 0.4 + 0.25 * (len(title.splitlines()) + bool(x_label) + -(-len(shown) // 3))
    with figure(10.5, sum(heights) + margins) as drawing:
        panels = drawing.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
        axes, lowest = panels[0, 0], panels[-1, 0]
        for row, (name, segments) in enumerate(rows.items()):
            _draw_named(axes, row, named[name], end)
            bars = [(each.start, each.end - each.start) for each in segments]
            fills = [colours[each.label or each.note] for each in segments]
            axes.broken_barh(bars, (row - 0.43, 0.86), facecolors=fills, antialiased=False)
        axes.set(xlim=(0, end), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[:].set_visible(False)
        axes.tick_params(left=False)
        if shaded:
            _draw_overlapping(panels[1, 0], shaded)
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
