"""Plots as PNG bytes, drawn without a display."""

import contextlib
import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curve = tuple[Sequence[float], Sequence[float]]


@contextlib.contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """A figure in the reports' style, sized in inches. A `$` in a user's label stays text."""
    with matplotlib.rc_context():
        matplotlib.rcParams["text.parse_math"] = False
        matplotlib.rcParams["axes.spines.top"] = matplotlib.rcParams["axes.spines.right"] = False
        yield Figure(figsize=(width, height), layout="constrained")


def to_png(drawing: Figure) -> bytes:
    buffer = io.BytesIO()
    drawing.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def curves(panels: Mapping[str, Mapping[str, Curve]]) -> bytes:
    """One panel for each title, three to a row, with a line for each of its named curves."""
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    with figure(3.6 * columns, 2.7 * rows) as drawing:
        for index, (title, lines) in enumerate(panels.items()):
            axes = drawing.add_subplot(rows, columns, index + 1, title=title, xlabel="step")
            for name, (x, y) in lines.items():
                axes.plot(x, y, label=name, marker="o" if len(x) < 12 else None, markersize=4)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.grid(alpha=0.25)
            if len(lines) > 1:
                axes.legend(frameon=False)
        return to_png(drawing)


def confusion_matrix(counts: np.ndarray, labels: Sequence[str]) -> bytes:
    """Rows are the truth. Cells show counts, shaded by their share of the row."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [textwrap.shorten(label, 40, placeholder="…") for label in labels]
    side = min(3.2 + 0.45 * len(labels), 16)
    with figure(side + 0.6, side) as drawing:
        axes = drawing.add_subplot(xlabel="predicted", ylabel="true")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right")
        axes.set_yticks(range(len(names)), names)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
        return to_png(drawing)
