"""Notices where a container has lost data, which a decoder often conceals without a word.

A hole in the timestamps is no proof, since recorders pause and drop frames. It takes a second
sign: bytes that the demuxer passed over, or a break in MPEG-TS's packet counter.
"""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from surgical_jax.media.decoding.containers import demux, frame_rate, tick_ms

# A step this many times the usual one has a frame missing. Film on video alternates 1 and 1.5.
HOLE_STEPS = 1.75
# FFmpeg takes a longer step for a jump of the clock.
CLOCK_JUMP_MS = 10_000
# A hole shows in the decoding timestamps up to this many packets after the loss.
_WINDOW = 7
# The most that a format's own headers take between two packets.
_HEADER_BYTES = {"matroska,webm": 64, "flv": 64, "asf": 64}
_TS_SYNC_BYTE, _TS_PACKET_SIZES, _TS_MOST_CHECKED_BYTES = b"G", (188, 192, 204), 1 << 22

OtherPacket = Callable[[Any], None]


def _with_skips(
    container: Any, stream: Any, on_other: OtherPacket | None
) -> Iterator[tuple[Any, bool]]:
    """Each picture packet, and whether bytes since the last one belonged to no stream."""
    allowed, index = _HEADER_BYTES.get(container.format.name), stream.index
    in_blocks = container.format.name == "asf"  # It gives the place of a fixed-size block only.
    reached, previous, block, skipped = None, None, 0, False
    for packet in demux(container) if allowed or on_other else demux(container, stream):
        if allowed and (place := packet.pos) is not None:
            if reached is None or previous is None:
                reached = place
            else:
                block = math.gcd(block, place - previous) if in_blocks else 0
                skipped |= place - reached > allowed + block
            reached, previous = max(reached, place) + packet.size, place
        if packet.stream_index == index:
            yield packet, skipped
            skipped = False
        elif on_other:
            on_other(packet)


def _lost_sync(path: Path, start: int | None, stop: int | None) -> bool:
    """Whether these bytes of an MPEG-TS file are anything but a whole number of its packets."""
    if start is None or stop is None or stop <= start:
        return False
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(min(stop - start, _TS_MOST_CHECKED_BYTES))
    return not any(
        (stop - start) % size == 0 and not data[offset::size].strip(_TS_SYNC_BYTE)
        for size in _TS_PACKET_SIZES
        for offset in (0, 4)  # Camcorders put four bytes of time before each packet.
    )


def _counter_restarts(path: Path, place: int | None) -> bool:
    """Whether the MPEG-TS packet at this byte is numbered 0, as the first of a new file is."""
    with path.open("rb") as file:
        file.seek(place or 0)
        head = file.read(8)
    start = head.find(_TS_SYNC_BYTE, 0, 5)
    return start >= 0 and not head[start + 3] & 0x0F


class _LossFinder:
    """Looks at a few packets in a row, and marks those that are damaged."""

    def __init__(self, path: Path, container: Any, stream: Any) -> None:
        self.path, self.format = path, container.format.name
        self.is_ts = self.format == "mpegts"
        self.tick = tick_ms(stream)
        self.step = 1000 / frame_rate(stream) / self.tick
        self.damaged: set[Any] = set()

    def _jumps(self, first: Any, second: Any) -> bool:
        if first.dts is None or second.dts is None:
            return False
        return not 0 <= second.dts - first.dts <= HOLE_STEPS * (first.duration or self.step)

    def _first_jump(self, packets: list[Any]) -> int | None:
        pairs = enumerate(itertools.pairwise(packets), 1)
        return next((index for index, pair in pairs if self._jumps(*pair)), None)

    def _is_far(self, packets: list[Any], jump: int) -> bool:
        return (packets[jump].dts - packets[jump - 1].dts) * self.tick > CLOCK_JUMP_MS

    def after_skipped_bytes(self, packets: list[Any]) -> None:
        """The bytes lay between the first two packets. A clock that goes back there is a join."""
        before, after = packets[:2]
        if after.is_keyframe and (after.pts or 0) < (before.pts or 0):
            return
        if self._first_jump(packets) or len(packets) < _WINDOW:
            self.damaged.add(before)

    def after_flag(self, packets: list[Any]) -> None:
        """The demuxer flagged the second packet, which may be one ahead of the broken one.

        It also does so before every join, but there a keyframe follows and nothing is lost.
        """
        jump = self._first_jump(packets[:4])
        following = packets[jump : jump + 1] if jump else packets[2:4]
        is_join = any(packet.is_keyframe for packet in following)
        if is_join and jump and self.is_ts and packets[jump].dts > packets[jump - 1].dts:
            is_join = _counter_restarts(self.path, packets[jump].pos) or self._is_far(packets, jump)
        if not is_join:
            self.damaged.update(packets[min(1, jump - 1) : jump] if jump else packets[1:3])

    def at_jump(self, packets: list[Any]) -> None:
        """The clock jumps between the first two packets of an MPEG-TS file."""
        before, after, *later = packets
        third = later[0].dts if later else None
        runs_on = third is not None and 0 < third - before.dts < 2 * HOLE_STEPS * self.step
        if runs_on and not before.dts < after.dts < third:  # This one timestamp is garbled.
            self.damaged.add(after)
            after.pts = after.dts = None
        elif after.dts > before.dts and _lost_sync(self.path, before.pos, after.pos):
            self.damaged.add(before)

    def marked(self, items: Iterator[tuple[Any, bool]]) -> Iterator[Any]:
        window = collections.deque(itertools.islice(items, _WINDOW))
        while window:
            packet = window[0][0]
            if len(window) > 1:
                following, skipped = window[1]
                if skipped:
                    self.after_skipped_bytes([each for each, _ in window])
                if following.is_corrupt:
                    self.after_flag([each for each, _ in window])
                if self.is_ts and self._jumps(packet, following):
                    self.at_jump([each for each, _ in window])
                # MXF never pauses. ASF gives the first packet after a loss the place before it.
                skipped_late = self.format == "asf" and len(window) > 2 and window[2][1]
                if (self.format == "mxf" or skipped_late) and self._jumps(packet, following):
                    self.damaged.add(packet)
            packet.is_corrupt = packet in self.damaged
            self.damaged.discard(packet)
            window.popleft()
            yield packet
            if item := next(items, None):
                window.append(item)


def picture_packets(
    path: Path, container: Any, stream: Any, on_other: OtherPacket | None = None
) -> Iterator[Any]:
    """The stream's packets, where `is_corrupt` means that this one or what follows it is lost.

    `on_other` is shown the packets of the other streams.
    """
    items = _with_skips(container, stream, on_other)
    if container.format.name in (*_HEADER_BYTES, "mpegts", "hls", "mxf"):
        return _LossFinder(path, container, stream).marked(items)
    return (packet for packet, _ in items)
