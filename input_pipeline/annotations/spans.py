"""What every annotation tool's reader gives: labelled stretches of time, in named tracks."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from surgical_jax.tables.quantities import NumberReader, clock_time
from surgical_jax.tables.rows import Row


class Annotation(NamedTuple):
    """`end_ms` is None for a mark: a label that was put on one moment.

    A track is whatever the tool keeps apart: a tier, a category, a kind of annotation. `source`
    and `place` say where the span is written. `watched` is the part of the video that the annotator
    was given, beyond which a mark cannot last.
    """

    video: Path
    start_ms: int
    end_ms: int | None
    label: str
    track: str
    source: Path
    place: str
    operation: str = ""
    split: str = ""
    watched: tuple[int, int | None] = (0, None)

    @property
    def where(self) -> str:
        return f"{self.source}, {self.place}"

    def as_row(self) -> Row:
        """The row that a table of video, start, end and label would have for it."""
        cells = {
            "video": str(self.video),
            "start": clock_time(self.start_ms),
            "end": "" if self.end_ms is None else clock_time(self.end_ms),
            "label": self.label,
            "operation": self.operation,
            "split": self.split,
            "track": self.track,
        }
        return Row(self.source, 0, cells, ("video",), NumberReader(), place=self.place)


class Declared(NamedTuple):
    """A track that the file has, even if it gives no span. No lesser track may take its place.

    `remedy` is set where the track may well hold the phases, and says how to get at its labels.
    """

    track: str
    remedy: str = ""


Found = Annotation | Declared


def mostly_single(runs: Sequence[tuple[int, int]], step: int = 1) -> bool:
    """Whether these runs of frames, each from its first up to its stop, are single frames apart.

    People who label frames one at a time mark the first frame of each phase, not all of them.
    """
    if not runs or 2 * sum(stop - first <= step for first, stop in runs) <= len(runs):
        return False
    covered = sum(stop - first for first, stop in runs)
    return len(runs) == 1 or 2 * covered < max(stop for _, stop in runs) - min(runs)[0]
