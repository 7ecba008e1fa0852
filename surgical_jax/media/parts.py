"""Where each of a recording's consecutive files lies on its one time line."""

import bisect
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from surgical_jax.media.decoding.layout import END_TOLERANCE_MS, layout_of
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.tables.quantities import clock_time

logger = logging.getLogger(__name__)

# An MPEG-TS file is a whole number of packets, of one of these sizes.
_PACKET_BYTES = {
    ".ts": (188, 192, 204),
    ".m2t": (188, 192),
    ".mts": (188, 192),
    ".m2ts": (188, 192),
}
# Recorders start a new file at a fixed length or size, so only the last is much less in both.
_LEAST_SHARE = 0.8


class PlacedFile(NamedTuple):
    """Milliseconds in the whole. A part that was cut off keeps the length that its header states.

    `warning` is a sentence if the part may have lost an end of unknown length, and else "".
    """

    path: Path
    start_ms: int
    end_ms: int
    warning: str = ""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PlacedFile":
        times = round(1000 * stored["start"]), round(1000 * stored["end"])
        return cls(Path(stored["file"]), *times, stored["warning"] or "")

    def as_json(self) -> dict[str, Any]:
        times = {"start": self.start_ms / 1000, "end": self.end_ms / 1000}
        return {"file": str(self.path), **times, "warning": self.warning or None}


def part_at(spans: Sequence[PlacedFile], time_ms: float) -> int:
    """The index of the part that is playing. At a join it is the later one."""
    return max(bisect.bisect_right(spans, time_ms, key=lambda span: span.start_ms) - 1, 0)


def locate(spans: Sequence[PlacedFile], seconds: float, ending: bool = False) -> tuple[Path, float]:
    """The file at a time, and the seconds within it. With `ending`, a join is the earlier's."""
    time_ms = round(1000 * seconds)
    span = spans[part_at(spans, time_ms - ending)]
    return span.path, (time_ms - span.start_ms) / 1000


def place_in_files(spans: Sequence[PlacedFile], start: float, end: float) -> dict[str, Any]:
    """Where a stretch begins and ends in a case's files. It is empty for a single file."""
    if not spans:
        return {}
    (first, start), (last, end) = locate(spans, start), locate(spans, end, ending=True)
    return {"file": str(first), "file_start": start, "last_file": str(last), "file_end": end}


def _sign_of_a_cut(parts: Sequence[Path], lengths_ms: Sequence[int], index: int) -> str:
    path, following = parts[index : index + 2]
    if any(part.is_dir() or part.suffix.lower() in IMAGE_SUFFIXES for part in (path, following)):
        return ""
    layout, size = layout_of(path), path.stat().st_size
    if layout.survey is None or layout.lost_end:  # Its header says how long it should be.
        return ""
    if all(size % packet for packet in _PACKET_BYTES.get(path.suffix.lower(), (1,))):
        return "it stops in the middle of a packet"
    jump = layout_of(following).origin_ms - layout.origin_ms - layout.duration_ms
    if jump > END_TOLERANCE_MS:
        return f"the clock of the next part starts {clock_time(jump)} after its end"
    is_short = lengths_ms[index] < _LEAST_SHARE * max(lengths_ms)
    is_small = size < _LEAST_SHARE * max(part.stat().st_size for part in parts)
    # A clock that runs on into the next part shows that nothing is lost.
    if is_short and is_small and jump < -END_TOLERANCE_MS:
        return "it is shorter than another part"
    return ""


# A case is opened several times on the way to one result.
@functools.lru_cache(maxsize=64)
def _warn_once(warning: str) -> None:
    logger.warning("%s", warning)


def lay_end_to_end(parts: Sequence[Path], lengths_ms: Sequence[int]) -> list[PlacedFile]:
    """MPEG streams and unfinished files state no length, so a cut in one can only be suspected."""
    spans, start = [], 0
    for index, (path, length) in enumerate(zip(parts, lengths_ms, strict=True)):
        sign = _sign_of_a_cut(parts, lengths_ms, index) if index + 1 < len(parts) else ""
        warning = sign and (
            f"{path} may have been cut off: {sign}, and it states no length. If so, the case's "
            f"times after {clock_time(start + length)} are too early. Compare it with the original."
        )
        if warning:
            _warn_once(warning)
        spans.append(PlacedFile(path, start, start + length, warning))
        start += length
    return spans
