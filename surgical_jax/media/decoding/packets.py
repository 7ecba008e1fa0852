"""A file's picture packets with their times, from its start or from a keyframe near a time."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from surgical_jax.media.decoding.containers import demux, has_flag, open_video, tick_ms
from surgical_jax.media.decoding.layout import MATROSKA, MP4, Layout, layout_of
from surgical_jax.media.decoding.losses import picture_packets
from surgical_jax.media.decoding.survey import COUNTS_WITHOUT_INDEX, Entry, part_index

# Reading on through fewer packets is cheaper than a seek.
_SEEK_OVER_PACKETS = 100
# The formats that can be entered at any byte.
ENTERED_BY_BYTE = ("mpegts", "mpeg")
# A pack of MPEG-PS may begin with the end of a picture, which would take the keyframe's timestamp
# if reading began there.
_RUN_UP_BYTES = {"mpeg": 1 << 19}


class Packet(NamedTuple):
    """`start_ms` is when it is shown, if the file says, and `decode_ms` when it is decoded."""

    data: Any
    start_ms: float | None
    decode_ms: float | None
    length_ms: float
    damaged: bool
    starts_part: bool


class PacketReader(contextlib.AbstractContextManager):
    """Holds the file open. Each call of `packets_from` ends the use of the one before."""

    def __init__(self, path: Path, layout: Layout | None = None) -> None:
        self.path, self._stack = path, contextlib.ExitStack()
        self._by_index = True
        self.reopen()
        try:
            self.layout = layout or layout_of(path, (self.container, self.stream))
        except BaseException:
            self._stack.close()
            raise
        self.format, survey = self.container.format.name, self.layout.survey
        self.step_ms = 1000 / self.layout.fps
        self.has_index = survey is None or (
            self.format in (MP4, MATROSKA) and not survey.has_breaks
        )
        self._counts_frames = has_flag(self.container, "no_timestamps")
        # Such a file does not say when a frame is shown, only when it is decoded.
        self.order_only = self._counts_frames or self.format in (
            COUNTS_WITHOUT_INDEX if survey else ("avi",)
        )
        self._stated_aspect = float(self.stream.sample_aspect_ratio or 1)
        self._first_aspect = float(self.stream.codec_context.sample_aspect_ratio or 1)
        self._damaged = frozenset(survey.damaged if survey else ())
        if survey and self.format == "avi":
            self._by_index = False
            self.reopen()

    def __exit__(self, *raised: Any) -> None:
        self._stack.__exit__(*raised)

    def reopen(self) -> None:
        """Goes back to the start, with a new decoder."""
        self._stack.close()
        self.container, self.stream = self._stack.enter_context(
            open_video(self.path, self._by_index)
        )
        self._unread, self._number = demux(self.container, self.stream), 0
        self._moved = False

    def pixel_aspect(self, decoded: float) -> float:
        """The container has the last word, unless a later part was encoded with other pixels."""
        has_parts = len(self.layout.parts) > 1 or self.format == "concat"
        return decoded if has_parts and decoded != self._first_aspect else self._stated_aspect

    def entry_before(self, time_ms: float) -> Entry | None:
        entries = self.layout.survey.entries if self.layout.survey else []
        index = bisect.bisect(entries, time_ms, key=lambda entry: entry.time_ms)
        return entries[index - 1] if index else None

    def can_skip(self, position_ms: float, time_ms: float) -> bool:
        """Whether a keyframe may lie between the two times."""
        entry = self.entry_before(time_ms)
        return self.has_index or (entry is not None and entry.time_ms > position_ms)

    def _seek_byte(self, entry: Entry) -> None:
        assert entry.place is not None
        with contextlib.suppress(av.FFmpegError):
            start = max(entry.place - _RUN_UP_BYTES.get(self.format, 0), 0)
            self.container.seek(start, unsupported_byte_offset=True)
            packets = demux(self.container, self.stream)
            for first in packets:
                if first.pos is not None and first.pos > entry.place:
                    break
                if first.is_keyframe and (first.pos, first.pts) == (entry.place, entry.pts):
                    self._unread, self._number = itertools.chain([first], packets), entry.packet
                    return
        self.reopen()

    def _go_to(self, entry: Entry) -> None:
        """A format that cannot be entered at any byte is read on without decoding."""
        far = not 0 <= entry.packet - self._number <= _SEEK_OVER_PACKETS
        if far and self.format in ENTERED_BY_BYTE and entry.place is not None:
            self._seek_byte(entry)
        elif entry.packet < self._number:
            self.reopen()
        settings, last = None, []
        for packet in itertools.islice(self._unread, entry.packet - self._number + 1):
            # FLV gives the decoder's settings for a new part once, with its first packet.
            if packet.is_keyframe and packet.has_sidedata("new_extradata"):
                settings = packet.get_sidedata("new_extradata")
            last = [packet]
        if settings and not last[0].has_sidedata("new_extradata"):
            last[0].set_sidedata(settings)
        self._unread, self._number = itertools.chain(last, self._unread), entry.packet

    def _numbered(self) -> Iterator[Any]:
        for packet in self._unread:
            packet.is_corrupt = self._number in self._damaged
            self._number += 1
            yield packet

    def packets_from(self, time_ms: float) -> tuple[Iterator[Packet], bool]:
        """The packets from a keyframe at about `time_ms`, and whether they begin the file.

        An inexact index may give a keyframe after that time.
        """
        entry = None if self.has_index else self.entry_before(time_ms)
        if time_ms <= 0 or not (entry or self.has_index):
            if self._moved:
                self.reopen()
        elif entry:
            self._go_to(entry)
        else:
            stamp = (self.stream.start_time or 0) + int(time_ms / tick_ms(self.stream))
            try:
                self.container.seek(stamp, stream=self.stream)
            except av.FFmpegError:
                self.reopen()
            else:
                self._moved = True
        from_start, self._moved = not (self._moved or self._number), True
        if self.has_index:
            packets = picture_packets(self.path, self.container, self.stream)
            return self._timed(packets, 0), from_start
        return self._timed(self._numbered(), self._number), from_start

    def _timed(self, packets: Iterator[Any], first: int) -> Iterator[Packet]:
        tick, origin, step = tick_ms(self.stream), self.stream.start_time or 0, self.step_ms
        parts, index = self.layout.parts, part_index(self.layout.parts, first)
        joins = [part.first_packet for part in parts[1:]] + [math.inf]
        shifted = self.layout.survey is not None and self.layout.survey.has_breaks
        for number, packet in enumerate(packets, first):
            if starts_part := number == joins[index]:
                index += 1
            start, decode = None if self.order_only else packet.pts, packet.dts
            if self._counts_frames:
                start, decode = None, number * step
            else:
                start = None if start is None else (start - origin) * tick
                decode = None if decode is None else (decode - origin) * tick
            if shifted:
                start = None if start is None else start + parts[index].shift(start)
                decode = None if decode is None else decode + parts[index].shift(decode)
            length = (packet.duration or 0) * tick or step
            yield Packet(packet, start, decode, length, packet.is_corrupt, starts_part)


def frame_start_times(path: Path) -> np.ndarray:
    """Milliseconds, in order. Nothing is decoded. Empty if the file does not time every frame."""
    with PacketReader(path) as reader:
        packets = (packet for packet in reader.packets_from(0)[0] if not packet.data.is_discard)
        times = [packet.decode_ms if reader.order_only else packet.start_ms for packet in packets]
    if not times or None in times:
        return np.empty(0)
    ordered = np.sort(np.array(times, float))
    return ordered - ordered[0]


def keyframe_times(path: Path) -> list[float]:
    """Milliseconds, from the index or the survey. They may be a few frames out, or incomplete."""
    with PacketReader(path) as reader:
        if reader.layout.survey:
            return [entry.time_ms for entry in reader.layout.survey.entries]
        reader.packets_from(1)  # Matroska's index is read at the first seek.
        entries, tick = reader.stream.index_entries, tick_ms(reader.stream)
        origin = next((each.timestamp for each in entries if not each.is_discard), 0)
        return [(each.timestamp - origin) * tick for each in entries if each.is_keyframe]
