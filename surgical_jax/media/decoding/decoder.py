"""Packets to timed frames. A frame comes out only once all that it was built on proved intact.

Decoding is fast, on several threads, until something is wrong. Threads report an error late and
without naming its packet, so the reader then goes back and decodes carefully, on one.
"""

import bisect
import collections
import itertools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import av

from surgical_jax.media.decoding.losses import HOLE_STEPS
from surgical_jax.media.decoding.packets import Packet

# Containers round their timestamps, Matroska to a millisecond.
ROUNDING_MS = 0.51
# H.264 and HEVC reorder up to 16 frames.
_REORDERED = 18
# These give one frame for every packet, and drop a broken one without an error.
_FRAME_FOR_EVERY_PACKET = ("hevc", "mpeg2video")


class Frame(NamedTuple):
    """Without `data`, it is the start of a gap, which lasts until the next frame."""

    start_ms: float
    end_ms: float
    data: Any = None
    pixel_aspect: float = 1.0


class NeedsCareError(Exception):
    """Fast decoding met something that may be damage."""


class ShuffledTimesError(Exception):
    """Frames came out against the order of their timestamps, which then cannot be believed."""


class Method(NamedTuple):
    """How to decode.

    `by_order` gives each frame the time of its turn among the packets, for files that store no time
    of display. `ragged_end` says that the file may stop before B-frames that it should hold.
    `sparse_stamps` says that only packets with a place in the file have a time of their own.
    `wanted` holds the only times that matter, or is None if every frame must be decoded.
    """

    careful: bool
    by_order: bool
    ragged_end: bool
    sparse_stamps: bool
    step_ms: float
    wanted: list[float] | None


class _Run:
    """Decodes from one keyframe until damage, a join or the end of the file.

    Packets are numbered, and the decoder carries each number to its frame in place of a timestamp.
    """

    def __init__(self, codec: Any, key: Packet, method: Method, keeps_leading: bool) -> None:
        self.codec, self.key, self.method, self.keeps_leading = codec, key, method, keeps_leading
        self.count = 0
        self.sent: dict[int, Packet] = {}
        self.awaited: dict[int, None] = {}
        self.held = collections.deque[tuple[int, Frame]]()
        self.recent = collections.deque[float](maxlen=16)
        self.last: Frame | None = None
        self.turn = -1
        self.pixel_aspect = 0.0
        self.first_bad: int | None = None
        # After a loss, counting frames gives no time until one with a stamp of its own comes.
        self.has_time = keeps_leading or not method.sparse_stamps

    def _is_leading(self, packet: Packet) -> bool:
        """Shown before the keyframe, so it may be built on frames that were not decoded."""
        start, key = packet.start_ms, self.key.start_ms
        return start is not None and key is not None and start < key and not self.method.by_order

    def _fail(self, number: int) -> None:
        if not self.method.careful:
            raise NeedsCareError
        self.first_bad = number if self.first_bad is None else min(self.first_bad, number)

    def _reject(self, number: int) -> None:
        """Damage that broke this packet's start may have run over the end of the one before."""
        self._fail(max(number - 1, 0))

    def _is_unseen(self, start: float | None, wanted: list[float]) -> bool:
        if start is None:
            return False
        # A B-frame is stored after one that is shown later, which bounds its time on screen.
        start -= ROUNDING_MS
        following, unseen = bisect.bisect_left(wanted, start), False
        next_wanted = wanted[following] if following < len(wanted) else float("inf")
        for later in reversed(self.recent):
            if unseen := start < later <= next_wanted:
                break
        self.recent.append(start)
        return unseen

    def send(self, packet: Packet) -> None:
        number, data, optional = self.count, packet.data, self._is_leading(packet)
        if packet.damaged:
            return self._fail(number)
        if optional and not self.keeps_leading:
            return None
        unseen = False
        if self.method.wanted is not None:
            unseen = self._is_unseen(packet.start_ms, self.method.wanted)
            self.codec.skip_frame = "NONREF" if unseen else "DEFAULT"
        self.count += 1
        self.sent[number] = packet
        self.sent.pop(number - 8 * _REORDERED, None)
        if not (optional or unseen or data.is_discard):
            self.awaited[number] = None
        data.pts = data.dts = number
        try:
            frames = self.codec.decode(data)
        except av.FFmpegError:
            return None if optional and self.method.careful else self._reject(number)
        for frame in frames:
            self._receive(frame)
        return None

    def _time_by_order(self, frame: Any) -> float | None:
        # The frame's dts names the packet that pushed it out, and the decoder runs some behind.
        pushed = -1 if frame.dts is None else frame.dts - self.codec.reorder_depth
        self.turn = max(self.turn + 1, pushed)
        packet = self.sent.get(self.turn)
        if packet is None or packet.decode_ms is None:
            return None
        if self.key.start_ms is None or self.key.decode_ms is None:
            return packet.decode_ms
        return packet.decode_ms + self.key.start_ms - self.key.decode_ms

    def _receive(self, frame: Any) -> None:
        number = self.count - 1 if frame.pts is None else frame.pts
        packet, step = self.sent.get(number, self.key), self.method.step_ms
        self.awaited.pop(number, None)
        if frame.is_corrupt:
            return None if self._is_leading(packet) else self._reject(number)
        start = self._time_by_order(frame) if self.method.by_order else packet.start_ms
        if self.last and self.method.sparse_stamps and packet.data.pos is None:
            start = self.last.end_ms
        elif start is None:
            start = self.last.start_ms + step if self.last else packet.decode_ms or 0.0
        elif self.last and start < self.last.start_ms - step / 2 and not self.method.by_order:
            self._on_disorder()
        if self.last is None:
            self.pixel_aspect = float(self.codec.sample_aspect_ratio or 1)
            # An index may call a frame a keyframe that is none. H.264 checks that for itself.
            is_predicted = frame.pict_type == av.video.frame.PictureType.P
            if is_predicted and self.codec.name != "h264" and not self.keeps_leading:
                return self._fail(0)
        self.last = Frame(start, start + packet.length_ms, frame, self.pixel_aspect)
        self.has_time |= packet.data.pos is not None
        if self.has_time:
            self.held.append((number, self.last))
        while self.awaited and (oldest := next(iter(self.awaited))) < number - _REORDERED:
            del self.awaited[oldest]
            if self.codec.name in _FRAME_FOR_EVERY_PACKET and not self.method.by_order:
                self._reject(oldest)
        return None

    def _on_disorder(self) -> None:
        if not self.method.careful:
            raise NeedsCareError
        if self.first_bad is None:
            raise ShuffledTimesError

    def intact_frames(self) -> Iterator[Frame]:
        oldest = next(iter(self.awaited), self.count)
        while self.held and self.held[0][0] + 1 < oldest and self.first_bad is None:
            yield self.held.popleft()[1]

    def _complete_until(self) -> float:
        """The time after which a frame may be missing, because its packet never came."""
        stop = self.count if self.first_bad is None else self.first_bad
        packets = [packet for number, packet in self.sent.items() if number < stop]
        decoded = max((p.decode_ms for p in packets if p.decode_ms is not None), default=-1e18)
        shown = sorted((p.start_ms, p.length_ms) for p in packets if p.start_ms is not None)
        if self.method.by_order:
            return decoded - self.codec.reorder_depth * self.method.step_ms
        for (start, length), (following, _) in itertools.pairwise(shown):
            if start >= decoded - ROUNDING_MS and following - start > HOLE_STEPS * length:
                return start
        return float("inf")

    def finish(self, at_join: bool) -> tuple[list[Frame], bool]:
        """The intact frames that are still in the decoder, and whether none was lost."""
        try:
            for frame in self.codec.decode(None):
                self._receive(frame)
        except av.FFmpegError:
            self._fail(self.count - 1)
        self.codec.flush_buffers()
        # PyAV swallows an error that comes while the decoder is being emptied.
        recent = [number for number in self.awaited if number >= self.count - _REORDERED]
        if recent and not self.method.careful:
            raise NeedsCareError
        if recent and self.codec.name in _FRAME_FOR_EVERY_PACKET and not self.method.by_order:
            self._reject(recent[0])
        whole = self.first_bad is None
        # Before a join, FFmpeg guesses missing stamps from those of the next part.
        ragged = self.method.ragged_end and not (at_join and self.method.sparse_stamps)
        until = self._complete_until() if ragged or not whole else float("inf")
        stop, frames = self.count if self.first_bad is None else self.first_bad, list[Frame]()
        for number, frame in self.held:
            if number >= stop or frame.start_ms > until + ROUNDING_MS:
                return frames, False
            frames.append(frame)
        return frames, whole and self.has_time


def decode(
    codec: Any, packets: Iterator[Packet], method: Method, from_start: bool
) -> Generator[Frame, None, None]:
    """Frames in the order of display. Damage makes a gap that lasts until the next keyframe."""
    packet, end, lost = next(packets, None), 0.0, False
    while packet:
        has_time = packet.start_ms is not None or packet.decode_ms is not None
        if packet.damaged or not packet.data.is_keyframe or not (has_time or from_start):
            # A capture may begin between two keyframes, which is no damage.
            lost |= packet.damaged or not from_start
            packet = next(packets, None)
            continue
        if lost:
            yield Frame(end, end)
        run = _Run(codec, packet, method, keeps_leading=from_start and not lost)
        while packet and run.first_bad is None:
            run.send(packet)
            for frame in run.intact_frames():
                end = frame.end_ms
                yield frame
            packet = next(packets, None)
            if packet and packet.starts_part and packet.data.is_keyframe:
                break
        frames, whole = run.finish(at_join=packet is not None)
        yield from frames
        end, lost, from_start = frames[-1].end_ms if frames else end, not whole, False
    if lost:
        yield Frame(end, end)
