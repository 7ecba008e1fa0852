"""One case's corrected phases, and the checks on those that the page sends."""

import dataclasses
import functools
import hashlib
import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment, clipped, joined
from surgical_jax.tables.quantities import clock_time

MAX_SEGMENTS = 20_000
MAX_LABEL_CHARACTERS = 200
# The browser's idea of a video's length can differ a little from ours.
_END_TOLERANCE_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Corrections:
    """`stretches` is None where the user has made none, and leaves unlabelled time out.

    The last one's end is infinite if it comes from a table's row that gives none.
    """

    stretches: tuple[Segment, ...] | None = None
    reviewed: bool = False

    @functools.cached_property
    def revision(self) -> str:
        """A hash and not a counter, so that it also changes when a spreadsheet saves the table."""
        return hashlib.sha256(repr((self.stretches, self.reviewed)).encode()).hexdigest()[:16]

    @functools.cached_property
    def labels(self) -> frozenset[str]:
        return frozenset(str(each.label) for each in self.stretches or ())

    def renamed(self, names: Mapping[str, str]) -> "Corrections":
        """Neighbours that thereby get one name are joined."""
        if all(names.get(label, label) == label for label in self.labels):
            return self
        found = (x._replace(label=names.get(str(x.label), x.label)) for x in self.stretches or ())
        return Corrections(tuple(joined(found)), self.reviewed)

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


def checked_corrections(segments: Any, reviewed: bool, seconds: float) -> Corrections:
    """From a list of `start`, `end` and `label`, or None, for a case that lasts `seconds`."""
    if segments is not None and not (isinstance(segments, list) and len(segments) <= MAX_SEGMENTS):
        raise UserError(f"A case takes a list of up to {MAX_SEGMENTS:,} segments.")
    stretches = None if segments is None else tuple(_stretches(segments, seconds))
    if reviewed and not stretches:
        raise UserError("Label some of the case before you mark it as reviewed.")
    return Corrections(stretches, reviewed)
