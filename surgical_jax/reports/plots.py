"""Plots as PNG bytes, drawn without a display."""

import contextlib
import functools
import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import matplotlib
import numpy as np
from anyascii import anyascii
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

Curve = tuple[Sequence[float], Sequence[float]]


@contextlib.contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """A figure in the reports' style, sized in inches. A `$` in a user's label stays text."""
    with matplotlib.rc_context():
        matplotlib.rcParams["text.parse_math"] = False
        matplotlib.rcParams["axes.spines.top"] = matplotlib.rcParams["axes.spines.right"] = False
        yield Figure(figsize=(width, height), layout="constrained")


@functools.cache
def _family_with(letter: str) -> str | None:
    """An installed font that can draw it. Matplotlib's own has no Chinese, Japanese or Thai."""
    fonts = sorted(fontManager.ttflist, key=lambda font: font.name != "DejaVu Sans")
    usable = (font for font in fonts if not font.name.startswith("Last Resort"))
    for font in usable:
        with contextlib.suppress(OSError, RuntimeError):  # It was removed, or has only bitmaps.
            if get_font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None


def _make_legible(drawing: Figure) -> None:
    """Letters that no installed font has are written in Latin ones, and not as boxes."""
    ticked = [axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)]
    texts = [*drawing.findobj(Text), *(x for axis in ticked for x in axis.get_ticklabels())]
    families = {x: _family_with(x) for text in texts for x in text.get_text() if not x.isascii()}
    latin = {ord(letter): anyascii(letter) for letter, family in families.items() if not family}
    for axis in ticked:
        if any(ord(x) in latin for text in axis.get_ticklabels() for x in text.get_text()):
            axis.set_ticklabels([x.get_text().translate(latin) for x in axis.get_ticklabels()])
    for text in texts if families else ():
        text.set_fontfamily(["DejaVu Sans", *sorted(set(filter(None, families.values())))])
        text.set_text(text.get_text().translate(latin))


def to_png(drawing: Figure, dpi: int = 100) -> bytes:
    _make_legible(drawing)
    buffer = io.BytesIO()
    drawing.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def to_pdf(drawing: Figure) -> bytes:
    """With TrueType fonts, which journals ask for."""
    _make_legible(drawing)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        drawing.savefig(buffer, format="pdf", metadata={"CreationDate": None})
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
