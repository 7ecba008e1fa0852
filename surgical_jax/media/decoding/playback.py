"""The frame on screen at each of some times: when to seek, and where the gaps are."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av

from surgical_jax.media.decoding.containers import demux, open_video
from surgical_jax.media.decoding.decoder import (
    ROUNDING_MS,
    Frame,
    Method,
    NeedsCareError,
    ShuffledTimesError,
    decode,
)
from surgical_jax.media.decoding.layout import END_TOLERANCE_MS
from surgical_jax.media.decoding.packets import Packet, PacketReader

_MOST_HELD_BYTES = 1 << 25


class _Syntax(NamedTuple):
    """A packet is a row of units. Each begins with its length, and then a byte with its type."""

    length_size_at: int  # In the stream's settings.
    type_mask: int
    idr_types: tuple[int, ...]


_SYNTAXES = {"h264": _Syntax(4, 0x1F, (5,)), "hevc": _Syntax(21, 0x7E, (19 << 1, 20 << 1))}


def _is_idr(packet: Packet, syntax: _Syntax, length_size: int) -> bool:
    data, place = memoryview(packet.data), 0
    while (unit := place + length_size) < len(data):
        if data[unit] & syntax.type_mask in syntax.idr_types:
            return True
        place = unit + int.from_bytes(data[place:unit], "big")
    return False


def _used(held: list[Packet], key: Packet, wanted: list[float], is_first: bool) -> list[Packet]:
    starts = [packet.start_ms for packet in held if packet.start_ms is not None]
    if key.start_ms is None or len(starts) < len(held) or any(p.damaged for p in (*held, key)):
        return held
    earlier = bisect.bisect_left(wanted, key.start_ms - ROUNDING_MS)
    until = wanted[earlier - 1] + ROUNDING_MS if earlier else -math.inf
    shown = [index for index, start in enumerate(starts) if start <= until]
    # The decoder reads a few packets ahead. Before a seek, those should be near at hand.
    is_on_the_way = earlier < len(wanted) and wanted[earlier] - until < _SEEK_OVER_MS
    if is_on_the_way and not (shown or is_first) and held[0].data.is_keyframe:
        return []
    # One more is decoded, since damage to a packet's end may show only in the next one's start.
    return held[: max(shown, default=0) + 2]


def without_unused(packets: Iterator[Packet], codec: Any, wanted: list[float]) -> Iterator[Packet]:
    """The packets that the frames at the `wanted` times need, for a stream as MP4 stores it.

    Those between the last wanted frame and the next keyframe are left out. That changes no frame if
    the keyframe is an IDR picture, at which H.264 and HEVC forget all earlier frames. A container
    calls other pictures keyframes too, so the packet itself is read.
    """
    syntax, settings = _SYNTAXES.get(codec.name), codec.extradata or b""
    if not syntax or len(settings) <= syntax.length_size_at or settings[0] != 1:
        yield from packets
        return
    length_size = (settings[syntax.length_size_at] & 3) + 1
    held, held_bytes, is_first = list[Packet](), 0, True
    for packet in packets:
        if packet.data.is_keyframe or held_bytes > _MOST_HELD_BYTES:
            forgets = packet.data.is_keyframe and _is_idr(packet, syntax, length_size)
            yield from _used(held, packet, wanted, is_first) if forgets else held
            held, held_bytes, is_first = [], 0, is_first and not held
        held.append(packet)
        held_bytes += packet.data.size
    yield from held


# Decoding through a shorter stretch is cheaper than starting again from a keyframe.
_SEEK_OVER_MS = 15_000
_FIRST_STEP_BACK_MS = 1000
# Fast decoding is tried again after this long, and after twice as long each further time.
_FIRST_CARE_MS = 60_000
_STOP_AT_ERRORS = {"err_detect": "explode"}
_TRIED_KEYFRAMES = 3


def _passes_strict_checks(path: Path) -> bool:
    """Some encoders break a rule in every frame, with no harm to the picture."""
    with open_video(path) as (container, stream):
        codec = stream.codec_context
        codec.thread_count, codec.options = 1, dict(_STOP_AT_ERRORS)
        keyframes = (packet for packet in demux(container, stream) if packet.is_keyframe)
        failures = 0
        for packet in itertools.islice(keyframes, _TRIED_KEYFRAMES):
            try:
                codec.decode(packet)
                return True
            except av.FFmpegError:
                failures += 1
        return failures < _TRIED_KEYFRAMES


class Playback:
    """One pass over ascending times. `on_gap` is told the start and end of each gap on the way.

    Without `times_ms`, any frame may be asked for. A time over `seek_over_ms` ahead is sought.
    """

    def __init__(
        self,
        reader: PacketReader,
        times_ms: list[float] | None,
        on_gap: Callable[[float, float], None],
        seek_over_ms: float | None = None,
    ) -> None:
        self._reader, self._times, self._on_gap = reader, times_ms, on_gap
        self._seek_over_ms = _SEEK_OVER_MS if seek_over_ms is None else seek_over_ms
        self._by_order = reader.order_only
        self._careful, self._careful_until, self._care_ms = False, 0.0, _FIRST_CARE_MS
        self._can_seek = True
        self._can_be_strict: bool | None = None
        self._frames: Iterator[Frame] = iter(())
        self._shown: Frame | None = None
        self._upcoming: Frame | None = None
        self._last_intact: Frame | None = None

    def _is_strict(self) -> bool:
        if not self._careful:
            return True
        # H.264 flags the frames that it had to patch, and its strict checks refuse harmless faults.
        if self._reader.stream.codec_context.name == "h264":
            return False
        if self._can_be_strict is None:
            self._can_be_strict = _passes_strict_checks(self._reader.path)
        return self._can_be_strict

    def _decode_from(self, time_ms: float) -> Iterator[Frame]:
        reader, strict = self._reader, self._is_strict()
        packets, from_start = reader.packets_from(time_ms)
        codec, survey = reader.stream.codec_context, reader.layout.survey
        if codec.is_open:
            codec.flush_buffers()
        else:
            codec.thread_type, codec.thread_count = "AUTO", 1 if self._careful else 0
            codec.options = dict(_STOP_AT_ERRORS) if strict else {}
        # An MPEG stream does not say how long it should be.
        may_be_cut = reader.format in ("mpegts", "mpeg") and survey and survey.steady_rate
        can_drop = codec.name == "h264" and reader.format != "mpeg"
        wanted = None if self._careful or self._by_order else self._times
        # This reads ahead, and only a file with an index can go back at no cost.
        if wanted and reader.has_index:
            packets = without_unused(packets, codec, wanted)
        method = Method(
            careful=self._careful,
            by_order=self._by_order,
            ragged_end=bool(reader.layout.stated_ms or may_be_cut),
            sparse_stamps=reader.format == "mpeg",
            step_ms=reader.step_ms,
            wanted=wanted if can_drop else None,
        )
        return decode(codec, packets, method, from_start)

    def _start_before(self, time_ms: float) -> None:
        """Steps back until an intact frame comes first, past an inexact index or damage."""
        goal, back = time_ms, _FIRST_STEP_BACK_MS
        while True:
            self._frames = self._decode_from(goal)
            first = next(self._frames, None)
            if first and first.data and first.start_ms <= time_ms + ROUNDING_MS:
                break
            if goal <= 0:
                if first and first.data and first.start_ms > END_TOLERANCE_MS:
                    self._frames, first = itertools.chain([first], self._frames), None
                break
            goal, back = time_ms - back, 4 * back
        self._shown, self._upcoming = first or Frame(0, 0), next(self._frames, None)
        self._last_intact = None

    def _reposition(self, time_ms: float) -> None:
        position = self._shown.start_ms if self._shown else 0.0
        if self._careful and time_ms > self._careful_until and self._upcoming:
            self._careful = False
            self._reader.reopen()
            self._start_before(max(position, time_ms - self._seek_over_ms))
        elif (
            self._can_seek
            and time_ms - position > self._seek_over_ms
            and (self._shown is None or self._upcoming)
            and self._reader.can_skip(position, time_ms)
        ):
            self._start_before(time_ms)
            self._can_seek = self._shown is not None and self._shown.start_ms >= position
        elif self._shown is None:
            self._start_before(0)

    def _advance(self, time_ms: float) -> Frame:
        assert self._shown is not None
        shown, upcoming = self._shown, self._upcoming
        while True:
            if shown.data:
                self._last_intact = shown
            else:
                end = upcoming.start_ms if upcoming else self._reader.layout.duration_ms
                if end - shown.start_ms > self._reader.step_ms / 2:
                    self._on_gap(shown.start_ms, end)
            if upcoming is None or upcoming.start_ms > time_ms + ROUNDING_MS:
                break
            self._shown = shown = upcoming
            self._upcoming = upcoming = next(self._frames, None)
            while upcoming and not upcoming.data and not shown.data:
                self._upcoming = upcoming = next(self._frames, None)
        if upcoming is None and shown.data and time_ms > shown.end_ms + END_TOLERANCE_MS:
            self._shown = Frame(shown.end_ms, shown.end_ms)  # The header promised more.
            return self._advance(time_ms)
        return shown

    def frame_at(self, time_ms: float) -> Frame:
        """It has no `data` in a gap, or past the end."""
        position, again = self._shown.start_ms if self._shown else 0.0, False
        while True:
            try:
                if again:
                    self._reader.reopen()
                    is_near = time_ms - position <= self._seek_over_ms
                    self._start_before(position if is_near else time_ms)
                else:
                    self._reposition(time_ms)
                return self._advance(time_ms)
            except NeedsCareError:
                self._careful, self._careful_until = True, time_ms + self._care_ms
                self._care_ms *= 2
            except ShuffledTimesError:
                self._careful, self._by_order = False, True
            again = True

    def nearest_intact_frame(self) -> Frame | None:
        """What a player leaves on screen in the current gap. At the start, what it shows first."""
        return self._last_intact or self._upcoming

    @property
    def next_start_ms(self) -> float:
        """When the frame that was last given leaves the screen. Infinity if it is the last."""
        return self._upcoming.start_ms if self._upcoming else math.inf

    @property
    def end_ms(self) -> float:
        """Where the file ends, once that has been reached. Until then, infinity."""
        if self._shown is None or self._upcoming:
            return math.inf
        return max(self._shown.end_ms, self._reader.layout.duration_ms)
