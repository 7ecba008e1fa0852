"""What playing needs to know of a case: where each of its files lies, and how it may be sent."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.decoding.containers import frame_rate, open_video, tick_ms
from surgical_jax.media.decoding.layout import Layout, awaits_long_survey
from surgical_jax.media.decoding.survey import survey
from surgical_jax.media.video import Recording, is_picture, probe
from surgical_viewer.playback.native import native_format

_MOST_REMEMBERED = 64
# A minute of video, which lasts while the whole file is surveyed.
_OPENING_PACKETS = 1500
# The end of a survey that stopped early looks like a cut, so it is not played.
_OPENING_MARGIN_MS = 5000


# Parts and cases are equal only if they are the same. They are made anew when a file changes, so
# nothing that is kept for them outlives the change.
@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """`layout` is given if only the file's opening has been surveyed."""

    path: Path
    start_ms: int
    end_ms: int
    has_sound: bool
    layout: Layout | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class PlayableCase:
    parts: list[Part]
    frame_rate: float
    has_sound: bool
    is_whole: bool = True

    @property
    def duration_ms(self) -> int:
        return self.parts[-1].end_ms

    @functools.cached_property
    def native(self) -> dict[str, Any] | None:
        return native_format(self.parts[0].path) if self.is_whole and not self.parts[1:] else None

    def parts_between(self, start_ms: float, end_ms: float) -> list[Part]:
        return [part for part in self.parts if part.start_ms < end_ms and start_ms < part.end_ms]


def _version(path: Path) -> tuple[int, int]:
    """Differs once the file has changed, or a picture was added to the folder."""
    try:
        stat = path.stat()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return stat.st_size, stat.st_ctime_ns


@functools.lru_cache(_MOST_REMEMBERED)
def _whole(case: Case, versions: object) -> PlayableCase:
    recording = Recording(case)
    parts = [
        Part(span.path, span.start_ms, span.end_ms, probe(span.path).has_audio)
        for span in recording.spans
    ]
    return PlayableCase(parts, recording.info.fps, recording.info.has_audio)


def _has_sound(path: Path) -> bool:
    if path.is_dir() or is_picture(path):
        return False
    with open_video(path) as (container, _):
        return bool(container.streams.audio)


@functools.lru_cache(_MOST_REMEMBERED)
def _opening(case: Case, versions: object) -> PlayableCase:
    path = case.parts[0]
    if awaits_long_survey(path):
        with open_video(path) as (container, stream):
            found = survey(path, container, stream, _OPENING_PACKETS)
            fps, origin_ms = frame_rate(stream), (stream.start_time or 0) * tick_ms(stream)
        layout = Layout(found.end_ms, fps, _has_sound(path), origin_ms, 0, found)
        end_ms = max(round(found.end_ms) - _OPENING_MARGIN_MS, 0)
        part = Part(path, 0, end_ms, layout.has_audio, layout)
    else:
        info = probe(path)
        part, fps = Part(path, 0, info.duration_ms, info.has_audio), info.fps
    return PlayableCase([part], fps, any(map(_has_sound, case.parts)), is_whole=False)


def playable_case(case: Case) -> PlayableCase:
    """This waits until each of the files has been surveyed that needs it."""
    return _whole(case, tuple(map(_version, case.parts)))


def opening_of(case: Case) -> PlayableCase:
    """The start of the case, which can be played before its length is known."""
    return _opening(case, tuple(map(_version, case.parts)))


def playable_at_once(case: Case) -> PlayableCase:
    return opening_of(case) if any(map(awaits_long_survey, case.parts)) else playable_case(case)
