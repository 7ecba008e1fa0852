"""How long a file's picture lasts and how to find a time in it.

A header that agrees with the end of its file is believed. Any other file is surveyed.
"""

import contextlib
import dataclasses
import threading
import weakref
from pathlib import Path
from typing import Any

import av

from surgical_jax.errors import UserError
from surgical_jax.media.decoding.containers import (
    demux,
    frame_rate,
    has_flag,
    open_video,
    tick_ms,
)
from surgical_jax.media.decoding.survey import UNBROKEN, Entry, Part, Survey, survey
from surgical_jax.media.gaps import CUT_OFF, gap_of
from surgical_jax.media.identity import file_stamp, stamp
from surgical_jax.media.spans import Segment
from surgical_jax.storage.cache import Cache, digest
from surgical_jax.tables.quantities import MAX_SECONDS, clock_time

MP4, MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
# Headers overstate a duration by a few frames.
END_TOLERANCE_MS = 500
# These have no header to speak for the whole file, and can be joined by appending bytes.
_ALWAYS_SURVEYED = ("mpegts", "mpeg", "hls", "concat")
# For other formats, the length that FFmpeg reports may be a guess from the bit rate.
_STATES_LENGTH = (MP4, MATROSKA, "avi", "asf", "flv", "mxf")
_TAIL_SECONDS = 10
_SIGNATURE_BYTES, _MOST_SEARCHED_BYTES = 8, 1 << 25
_PICTURE_START_CODE, _FEW_PICTURES = b"\0\0\1\xe0", 10
_SURVEY_VERSION = 1
# A smaller file is surveyed in a moment.
_KEEP_SURVEY_FROM_BYTES = 50_000_000
_MOST_REMEMBERED = 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """`stated_ms` is the length in the header of a file that was cut off, and else 0."""

    duration_ms: float
    fps: float
    has_audio: bool
    origin_ms: float
    stated_ms: float
    survey: Survey | None

    @property
    def lost_end(self) -> Segment | None:
        return gap_of(self.duration_ms, self.stated_ms, CUT_OFF) if self.stated_ms else None

    @property
    def parts(self) -> list[Part]:
        return self.survey.parts if self.survey else [UNBROKEN]


_remembered: dict[object, Layout] = {}
_remembering = threading.Lock()
# A lock for each file that is being examined, so that threads share one survey.
_examining = weakref.WeakValueDictionary[object, Any]()


def _identity(path: Path) -> str:
    return digest(_SURVEY_VERSION, str(path.resolve()), stamp(path))


def surveyed(path: Path) -> Survey:
    """The survey of a large file is kept on disk, so that only its first reader waits for it."""
    key = _identity(path)
    if kept := Cache().get("surveys", key):
        parts, entries, *rest = kept
        return Survey([Part(*part) for part in parts], [Entry(*entry) for entry in entries], *rest)
    with open_video(path) as (container, stream):
        found = survey(path, container, stream)
    if file_stamp(path)[0] >= _KEEP_SURVEY_FROM_BYTES:
        with contextlib.suppress(OSError):
            Cache().put("surveys", key, list(vars(found).values()))
    return found


def _index_is_whole(path: Path, container: Any, stream: Any) -> bool:
    """Whether an MP4 or AVI index lists every frame, and the file holds them all."""
    if not len(stream.index_entries) or not stream.duration:
        return False
    last, size = stream.index_entries[-1], path.stat().st_size
    if last.pos + last.size > size:
        return False
    if container.format.name == MP4:
        return True
    indexes = [each.index_entries for each in container.streams if len(each.index_entries)]
    # AVI keeps up to 24 bytes of index for each chunk. Much more after the last is another file.
    listed = max(index[-1].pos + index[-1].size for index in indexes) + 24 * sum(map(len, indexes))
    missing_ms = (stream.frames - last.timestamp - 1) * tick_ms(stream)
    return bool(stream.frames) and missing_ms < END_TOLERANCE_MS and size < 1.01 * listed + 4096


def _end_of_tail(path: Path) -> tuple[float, int] | None:
    """The picture's end and its last packet's byte, if the last seconds agree with the header."""
    with open_video(path) as (container, stream):
        if not container.duration or stream.start_time is None:
            return None
        with contextlib.suppress(av.FFmpegError):
            container.seek(max(container.duration - _TAIL_SECONDS * av.time_base, 0))
        tick, step = tick_ms(stream), 1000 / frame_rate(stream)
        end, last, place = 0.0, 0.0, 0
        for packet in demux(container):
            if packet.pts is None:
                end += step * (packet.stream_index == stream.index)
                continue
            last = max(last, (packet.pts + (packet.duration or 0)) * tick_ms(packet.stream))
            if packet.stream_index == stream.index:
                start, place = (packet.pts - stream.start_time) * tick, packet.pos or place
                if packet.is_keyframe and start < end - step - END_TOLERANCE_MS:
                    return None
                end = max(end, start + ((packet.duration or 0) * tick or step))
        # Some muxers count the duration from 0, and others from the first timestamp.
        over, slack = last - container.duration / 1000, END_TOLERANCE_MS + step
        agrees = -slack < over < max(container.start_time or 0, 0) / 1000 + slack
        return (end, place) if end and agrees else None


def _believed_duration(path: Path, container: Any, stream: Any) -> tuple[float, int] | None:
    """With the byte of the last picture packet."""
    name, stated = container.format.name, (stream.duration or 0) * tick_ms(stream)
    if name in _ALWAYS_SURVEYED or has_flag(container, "no_timestamps"):
        return None
    if name in (MP4, "avi"):
        is_whole = _index_is_whole(path, container, stream)
        return (stated, stream.index_entries[-1].pos) if is_whole else None
    tail = _end_of_tail(path)
    # ASF gives each stream the whole file's duration.
    return (stated, tail[1]) if tail and stated and name != "asf" else tail


def _stated_if_cut(container: Any, stream: Any, found: Survey) -> float:
    name, tick = container.format.name, tick_ms(stream)
    if name not in _STATES_LENGTH or found.has_breaks:
        return 0
    if name in (MP4, "avi"):
        stated, reached = (stream.frames if name == "avi" else stream.duration or 0), found.end_ms
        stated *= tick
    else:
        stated = (container.duration or 0) / 1000 - (stream.start_time or 0) * tick
        reached = found.last_stamp
    return stated if reached + END_TOLERANCE_MS < stated <= MAX_SECONDS * 1000 else 0


def _refuse_appended_file(path: Path, last_place: int, duration_ms: float) -> None:
    with path.open("rb") as file:
        signature = file.read(_SIGNATURE_BYTES)
        file.seek(last_place + 1)
        if signature in file.read(_MOST_SEARCHED_BYTES):
            raise UserError(
                f"{path} ends at {clock_time(duration_ms)} for any player, but another file was "
                "appended to it. This format cannot be joined that way: keep the original parts "
                "in one folder, and pass --cases folders."
            )


def _refuse_other_program(path: Path, last_place: int) -> None:
    """FFmpeg takes an MPEG-TS part from another recorder for a second television channel."""
    with path.open("rb") as file:
        file.seek(last_place)
        if file.read(_MOST_SEARCHED_BYTES).count(_PICTURE_START_CODE) > _FEW_PICTURES:
            raise UserError(
                f"{path} goes on with another picture stream after its first has ended, as when "
                "the files of different recorders are joined. Keep the original parts in one "
                "folder, and pass --cases folders."
            )


def _examine(path: Path, container: Any, stream: Any) -> Layout:
    if believed := _believed_duration(path, container, stream):
        (duration, last_place), stated, found = believed, 0.0, None
    else:
        found = surveyed(path)
        duration, last_place = found.end_ms, found.last_place
        stated = _stated_if_cut(container, stream, found)
    if not 0 < duration <= MAX_SECONDS * 1000:
        raise UserError(f"{path} has no playable video. Export or download it again.")
    if container.format.name in _STATES_LENGTH and container.format.name != "mxf":
        _refuse_appended_file(path, last_place, duration)
    elif container.format.name == "mpegts":
        _refuse_other_program(path, last_place)
    origin = (stream.start_time or 0) * tick_ms(stream)
    has_audio = bool(container.streams.audio)
    return Layout(duration, frame_rate(stream), has_audio, origin, stated, found)


def layout_of(path: Path, opened: tuple[Any, Any] | None = None) -> Layout:
    """`opened` saves opening the file again. No packet is read from it."""
    identity = _identity(path)
    with _remembering:
        turn = _examining.setdefault(identity, threading.Lock())
    with turn:
        if layout := _remembered.get(identity):
            return layout
        with contextlib.nullcontext(opened) if opened else open_video(path) as (container, stream):
            layout = _examine(path, container, stream)
        with _remembering:
            _remembered[identity] = layout
            if len(_remembered) > _MOST_REMEMBERED:
                del _remembered[next(iter(_remembered))]
    return layout


def awaits_long_survey(path: Path) -> bool:
    """Whether `layout_of` would have to read all of a large file."""
    if not path.is_file() or file_stamp(path)[0] < _KEEP_SURVEY_FROM_BYTES:
        return False
    if _identity(path) in _remembered or Cache().path("surveys", _identity(path)).exists():
        return False
    with open_video(path) as (container, _):
        return container.format.name in _ALWAYS_SURVEYED
