"""What playing needs to know of a case: where each of its files lies, and how it may be sent."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

from surgical_jax.media.cases import Case
from surgical_jax.media.video import Recording, probe
from surgical_viewer.playback.native import native_format
from surgical_viewer.playback.open_readers import version_of

_MOST_REMEMBERED = 64


class Part(NamedTuple):
    path: Path
    start_ms: int
    end_ms: int
    has_sound: bool


# Two reels are equal only if they are the same, so nothing kept for one outlives a changed file.
@dataclasses.dataclass(frozen=True, eq=False)
class Reel:
    parts: list[Part]
    frame_rate: float

    @property
    def duration_ms(self) -> int:
        return self.parts[-1].end_ms

    @property
    def has_sound(self) -> bool:
        return any(part.has_sound for part in self.parts)

    @functools.cached_property
    def native(self) -> dict[str, Any] | None:
        return None if self.parts[1:] else native_format(self.parts[0].path)

    def parts_between(self, start_ms: float, end_ms: float) -> list[Part]:
        return [part for part in self.parts if part.start_ms < end_ms and start_ms < part.end_ms]


@functools.lru_cache(_MOST_REMEMBERED)
def _reel(case: Case, versions: object) -> Reel:
    recording = Recording(case)
    parts = [
        Part(span.path, span.start_ms, span.end_ms, probe(span.path).has_audio)
        for span in recording.spans
    ]
    return Reel(parts, recording.info.fps)


def reel_of(case: Case) -> Reel:
    return _reel(case, tuple(map(version_of, case.parts)))
