"""One case's corrected phases and further tracks, and the checks on those that the page sends."""

import collections
import dataclasses
import functools
import hashlib
import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from input_pipeline.annotations.further_tracks import (
    OVERLAPPING,
    lane_name,
    split_lane,
)
from input_pipeline.phases.instruments import NONE, means_none, overlapping_track
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment, clipped, joined
from surgical_jax.tables.quantities import clock_time
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track

MAX_SEGMENTS = 20_000
MAX_LABEL_CHARACTERS = 200
# The browser's idea of a video's length can differ a little from ours.
_END_TOLERANCE_SECONDS = 1.0
Lanes = tuple[tuple[str, tuple[Segment, ...]], ...]


@dataclasses.dataclass(frozen=True)
class Corrections:
    """`stretches` is None where the user has made none, and leaves unlabelled time out.

    The last one's end is infinite if it comes from a table's row that gives none. `lanes` are
    the further tracks that the user has edited, in the order of their names: an exclusive track
    whole, and an overlapping one a label at a time, such as "instruments: hook".
    """

    stretches: tuple[Segment, ...] | None = None
    reviewed: bool = False
    lanes: Lanes = ()

    @functools.cached_property
    def revision(self) -> str:
        """A hash and not a counter, so that it also changes when a spreadsheet saves the table."""
        content = self.stretches, self.reviewed, *self.lanes
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16]

    @functools.cached_property
    def labels(self) -> frozenset[str]:
        return frozenset(str(each.label) for each in self.stretches or ())

    def renamed(self, names: Mapping[str, str]) -> "Corrections":
        """Neighbours that thereby get one name are joined."""
        if all(names.get(label, label) == label for label in self.labels):
            return self
        found = (x._replace(label=names.get(str(x.label), x.label)) for x in self.stretches or ())
        return dataclasses.replace(self, stretches=tuple(joined(found)))

    def tracks(self) -> dict[str, Track]:
        """Those of `lanes`. An overlapping one has only the labels that were edited."""
        lanes = collections.defaultdict[str, dict[str, tuple[Segment, ...]]](dict)
        for name, segments in self.lanes:
            track, label = split_lane(name)
            lanes[track][label] = segments
        return {
            track: Track.of(its[""]) if "" in its else overlapping_track(its, list(its))
            for track, its in lanes.items()
        }

    def within(self, seconds: float | None) -> list[Segment]:
        """What falls inside a case of this length, if that is known."""
        stretches = self.stretches or ()
        if seconds is None:
            return [each for each in stretches if math.isfinite(each.end)]
        return clipped(stretches, seconds)


def clean_label(label: Any) -> str:
    """As it will come back from the table."""
    text = " ".join(unicodedata.normalize("NFC", label).split()) if isinstance(label, str) else ""
    if not text:
        raise UserError("A phase needs a name.")
    if len(text) > MAX_LABEL_CHARACTERS:
        raise UserError(f"A phase's name has at most {MAX_LABEL_CHARACTERS} characters.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise UserError(f"The name {text!a} holds a character that is not text. Type it again.")
    return text


def checked_time(value: Any, seconds: float) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and 0 <= value <= seconds + _END_TOLERANCE_SECONDS):
        raise UserError(
            f"A segment's start and end, and an answer's time, are seconds from 0 to {seconds:g}."
        )
    return round(float(min(abs(value), seconds)), 3)


def _stretches(segments: Iterable[Any], seconds: float) -> Iterable[Segment]:
    reached = 0.0
    for segment in segments:
        if not isinstance(segment, dict):
            raise UserError("A segment has a start, an end and a label.")
        start, end = (checked_time(segment.get(key), seconds) for key in ("start", "end"))
        if not reached <= start <= end:
            raise UserError(f"The segments overlap or go backwards at {clock_time(1000 * start)}.")
        reached = end
        if end > start and segment.get("label") is not None:
            yield Segment(start, end, clean_label(segment["label"]))


def _checked_stretches(segments: Any, seconds: float) -> tuple[Segment, ...]:
    if not (isinstance(segments, list) and len(segments) <= MAX_SEGMENTS):
        raise UserError(f"A case takes a list of up to {MAX_SEGMENTS:,} segments.")
    return tuple(_stretches(segments, seconds))


def checked_lane(name: Any) -> str:
    """As it will come back from the table."""
    track, label = split_lane(clean_label(name))
    if track == PHASES or means_none(label or track):
        raise UserError(f"“{name}” cannot be a further track. Give it another name.")
    if not label and track in (INSTRUMENTS, *OVERLAPPING):
        raise UserError(f"{track.capitalize()} may overlap. Name one, as in “{track}: bleeding”.")
    return lane_name(track, label)


def checked_lanes(lanes: Mapping[Any, Any], seconds: float) -> Lanes:
    """From the segments of each. One without any label is the model's again."""
    found = {checked_lane(name): _checked_stretches(x, seconds) for name, x in lanes.items()}
    for name, segments in found.items():
        track, label = split_lane(name)
        if label and (track in found or {each.label for each in segments} - {label, NONE}):
            raise UserError(f"“{name}” takes only “{label}” and “{NONE}”, and no track {track}.")
    return tuple(sorted((name, segments) for name, segments in found.items() if segments))


def checked_corrections(
    segments: Any, reviewed: bool, seconds: float, lanes: Lanes = ()
) -> Corrections:
    """From a list of `start`, `end` and `label`, or None, for a case that lasts `seconds`."""
    stretches = None if segments is None else _checked_stretches(segments, seconds)
    if reviewed and not stretches:
        raise UserError("Label some of the case before you mark it as reviewed.")
    return Corrections(stretches, reviewed, () if segments is None else lanes)
