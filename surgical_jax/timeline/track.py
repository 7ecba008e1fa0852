"""Labels and their values on a recording's clock."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surgical_jax.media.spans import Segment, Span, spans_where, within
from surgical_jax.tables.labels import find_label

PHASES, INSTRUMENTS, SCREENED = "phase", "instruments", "outside"  # Names of tracks.
STEPS, TRIPLETS = "step", "triplets"
NO_SIGNAL, OUTSIDE, UNFAMILIAR = "no signal", "outside the body", "unfamiliar"
UNLABELLED = "unlabelled"  # By the person who corrected the rest.
# Tracks that say why there is no phase, with their one label. The first that holds is the reason.
REASONS = {SCREENED: OUTSIDE, UNFAMILIAR: UNFAMILIAR, UNLABELLED: UNLABELLED}


class TrackNames(NamedTuple):
    labels: list[str]
    exclusive: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """A person's labels have the values 1 and 0, and a model's have probabilities.

    Attributes:
        labels: The name of each column. An encoder's vectors have none.
        edges: Seconds. Row i holds from `edges[i]` to `edges[i + 1]`.
        values: [rows, columns], and NaN where nothing is known.
        exclusive: One label holds at a time, as with phases. Instruments overlap.
    """

    labels: Sequence[str]
    edges: np.ndarray
    values: np.ndarray
    exclusive: bool = False

    @classmethod
    def of(
        cls, segments: Iterable[Segment], labels: Sequence[str] = (), exclusive: bool = True
    ) -> "Track":
        """Between segments, an exclusive track knows nothing, and in any other no label holds."""
        segments = list(segments)
        labels = labels or list(dict.fromkeys(filter(None, (each.label for each in segments))))
        columns = {label: column for column, label in enumerate(labels)}
        times = np.array([each[:2] for each in segments], float)
        edges = np.unique(times if exclusive and segments else [0, np.inf, *times.ravel()])
        values = np.zeros((len(edges) - 1, len(labels)), np.float32)
        for each, (first, stop) in zip(segments, np.searchsorted(edges, times), strict=True):
            if each.label:
                values[first:stop, columns[each.label]] = 1
        if exclusive:
            values[~values.any(axis=1)] = np.nan
        return cls(labels, edges, values, exclusive)

    @property
    def names(self) -> TrackNames:
        return TrackNames(list(self.labels), self.exclusive)

    @property
    def known(self) -> np.ndarray:
        """A flag for each row."""
        return ~np.isnan(self.values[:, :1]).all(axis=1)

    def columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.labels, self.values.T, strict=True))

    def at(self, seconds: np.ndarray) -> np.ndarray:
        """The values at some times, [times, columns]. They are NaN before and after the track."""
        rows = np.searchsorted(self.edges, seconds, "right")
        return np.pad(self.values, ((1, 1), (0, 0)), constant_values=np.nan)[rows]

    def labels_at(self, seconds: np.ndarray) -> np.ndarray:
        """The likeliest label at each time, or "" where nothing is known."""
        values = np.pad(self.at(seconds), ((0, 0), (0, 1)), constant_values=-1)
        return np.array([*self.labels, ""], object)[np.nan_to_num(values, nan=-2).argmax(axis=1)]

    def spans(self, label: str) -> list[Span]:
        """Where a label is at least as likely as not."""
        return spans_where(self.columns()[label] >= 0.5, self.edges)

    def stretches(self) -> list[Segment]:
        """Every label's `spans`, in the order of their starts, each with its mean value."""
        found = []
        for label, values in self.columns().items():
            for span in spans_where(values >= 0.5, self.edges):
                mean = values[slice(*np.searchsorted(self.edges, span))].mean()
                found.append(Segment(*span, label, round(float(mean), 4)))
        return sorted(found)

    def segments(self, reasons: Mapping[str, Sequence[Span]] | None = None) -> list[Segment]:
        """The runs of the likeliest label, and between them those of nothing known.

        Such a run has as its note the first of `reasons` whose spans hold it, or else NO_SIGNAL.
        """
        starts, best = self.edges[:-1], self.values.max(axis=1, initial=0)
        labels, notes = self.labels_at(starts), np.full(len(starts), NO_SIGNAL, object)
        for note, spans in reversed(dict(reasons or {}).items()):
            notes[within(starts, spans) & (labels == "")] = note
        differs = (labels[1:] != labels[:-1]) | (notes[1:] != notes[:-1])
        found = []
        for first, stop in itertools.pairwise([0, *(np.flatnonzero(differs) + 1), len(labels)]):
            start, end = self.edges[[first, stop]].tolist()
            if label := labels[first]:
                found.append(Segment(start, end, label, round(float(best[first:stop].mean()), 4)))
            else:
                found.append(Segment(start, end, None, note=notes[first]))
        return found

    def with_labels(self, labels: Sequence[str], missing: float) -> "Track":
        """A copy with these columns, however it spells them. One that it lacks is all `missing`."""
        columns, filler = self.columns(), np.full(len(self.values), missing)
        values = [columns.get(find_label(label, columns) or "", filler) for label in labels]
        shaped = np.reshape(values, (len(labels), len(filler))).T
        return dataclasses.replace(self, labels=labels, values=shaped)

    def sampled(self, seconds: np.ndarray, step: float) -> np.ndarray:
        """As `at`, for frames that are `step` apart. An event between two goes to the nearer."""
        values = self.at(seconds)
        for start, end, label, *_ in () if self.exclusive else self.stretches():
            distances = np.abs(seconds - (start + end) / 2)
            if end - start < step and distances.min() <= step:
                values[distances.argmin(), list(self.labels).index(str(label))] = 1
        return values

    def with_edges(self, edges: np.ndarray) -> "Track":
        """A copy in other rows, each with the values at its start."""
        return dataclasses.replace(self, edges=edges, values=self.at(edges[:-1]))

    def without(self, spans: Sequence[Span]) -> "Track":
        """A copy that knows nothing in these spans. Rows are cut at their ends."""
        edges = np.union1d(self.edges, np.clip(np.ravel(spans), self.edges[0], self.edges[-1]))
        values = np.where(within(edges[:-1], spans)[:, None], np.nan, self.at(edges[:-1]))
        return dataclasses.replace(self, edges=edges, values=values)


def reason_track(name: str, spans: Iterable[Span]) -> Track:
    """The one of `REASONS` that has this name."""
    label = REASONS[name]
    return Track.of((Segment(*span, label) for span in spans), [label], exclusive=False)


def moving_average(values: np.ndarray, rows: int, causal: bool) -> np.ndarray:
    """Each row's mean over a window of about `rows`, which is centred unless `causal`.

    Rows of NaN stay NaN, and count for nothing.
    """
    known, here = ~np.isnan(values), np.arange(len(values))
    before, after = (rows - 1, 0) if causal else (rows // 2, rows // 2)
    low, high = np.maximum(here - before, 0), np.minimum(here + after + 1, len(values))

    def window_sums(terms: np.ndarray) -> np.ndarray:
        totals = np.pad(np.cumsum(terms, axis=0), ((1, 0), (0, 0)))
        return totals[high] - totals[low]

    means = window_sums(np.where(known, values, 0)) / np.maximum(window_sums(known), 1)
    return np.where(known, means, np.nan)
