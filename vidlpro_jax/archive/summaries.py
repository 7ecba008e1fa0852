"""An operation's timeline without its row for every step, so that thousands fit in memory."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from surgical_jax.media.spans import Segment, total_seconds
from surgical_jax.timeline.timeline import MODEL, Timeline
from surgical_jax.timeline.track import INSTRUMENTS

RIBBON_COLUMNS = 600
# A shorter share of an operation is a flicker, and no step in its order, if its phase lasts longer
# elsewhere. So a phase that is simply brief still counts.
_LEAST_VISIT = 0.005


@dataclasses.dataclass(frozen=True)
class Summary:
    """Times are in seconds.

    Attributes:
        phases: The time in each phase, which may be 0.
        unphased: The time with no phase, by its cause. With `phases`, it adds up to `seconds`.
        order: The phases as they follow each other, without flickers, each with its start.
        changes: How often the phase changes, flickers included.
        confidence: The model's mean over the time that has a phase. A person's phases have none.
        lost: The time that damage or a cut has taken.
        notices, source: The timeline's.
        intervals: The timeline's. They hold the time in `phases` even where screening cut a step.
        instruments: The start and end of each one's stretches of use, [stretches, 2].
        tracks: For each further track, its source and the time of each of its labels.
        ribbon: For equal stretches, the position in `phases` and then `unphased` of their label.
    """

    name: str
    seconds: float
    phases: dict[str, float]
    unphased: dict[str, float]
    order: list[tuple[str, float]]
    changes: int
    confidence: float | None
    lost: float
    notices: Sequence[str]
    ribbon: np.ndarray
    source: str
    intervals: dict[str, tuple[float, float]]
    instruments: dict[str, np.ndarray]
    tracks: dict[str, tuple[str, dict[str, float]]] = dataclasses.field(default_factory=dict)

    def instrument_seconds(self, name: str) -> float:
        return round(float(np.diff(self.instruments[name]).sum()), 3)


def _without_repeats(segments: Sequence[Segment]) -> list[tuple[str, float]]:
    runs = itertools.groupby(segments, lambda each: each.label)
    return [(str(label), next(run).start) for label, run in runs]


def _without_flickers(segments: Sequence[Segment], seconds: float) -> list[Segment]:
    longest = {x.label: x for x in sorted(segments, key=lambda x: x.end - x.start)}.values()
    return [x for x in segments if x.end - x.start >= _LEAST_VISIT * seconds or x in longest]


def phases_of(summaries: Sequence[Summary]) -> list[str]:
    """A corrected case may have phases that the model does not know."""
    return list(dict.fromkeys(label for each in summaries for label in each.phases))


def _durations(timeline: Timeline, track: str) -> dict[str, float]:
    found = dict.fromkeys(timeline.tracks[track].labels, 0.0)
    for start, end, label, *_ in timeline.segments_of(track):
        if label:
            found[label] = round(found[label] + end - start, 3)
    return found


def summarise(name: str, timeline: Timeline) -> Summary:
    segments, seconds = timeline.segments, float(timeline.edges[-1])
    lengths_ms = collections.Counter[tuple[str | None, str]]()  # These add up exactly.
    for each in segments:
        lengths_ms[each.label, each.note] += round(1000 * each.end) - round(1000 * each.start)
    phases = {label: lengths_ms[label, ""] / 1000 for label in timeline.main.labels}
    unphased = {note: length / 1000 for (_, note), length in lengths_ms.items() if note}
    places = [*((label, "") for label in phases), *((None, note) for note in unphased)]
    middles = (np.arange(RIBBON_COLUMNS) + 0.5) * seconds / RIBBON_COLUMNS
    shown = np.searchsorted([each.start for each in segments], middles, "right") - 1
    labelled = [each for each in segments if each.label]
    weighted = sum((each.confidence or 0) * (each.end - each.start) for each in labelled)
    is_predicted = timeline.source == MODEL and total_seconds(labelled) > 0
    return Summary(
        name,
        seconds,
        phases,
        unphased,
        order=_without_repeats(_without_flickers(labelled, seconds)),
        changes=max(len(_without_repeats(labelled)) - 1, 0),
        confidence=weighted / total_seconds(labelled) if is_predicted else None,
        lost=total_seconds(timeline.gaps),
        notices=timeline.notices,
        ribbon=np.array([places.index((x.label, x.note)) for x in segments], np.uint8)[shown],
        source=timeline.source,
        intervals={
            label: (min(low, phases[label]), max(high, phases[label]))
            for label, (low, high) in timeline.intervals.items()
        },
        instruments={
            label: np.reshape(timeline.tracks[INSTRUMENTS].spans(label), (-1, 2))
            for label in timeline.instruments
        },
        tracks={
            track: (timeline.source_of(track), _durations(timeline, track))
            for track in timeline.others
            if track != INSTRUMENTS
        },
    )
