"""Leaves out the packets between the last wanted frame and the next keyframe.

That changes no frame if the keyframe is an IDR picture, at which H.264 and HEVC forget all earlier
frames. A container calls other pictures keyframes too, so the packet itself is read.
"""

import bisect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_jax.media.decoding.packets import Packet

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


def _used(held: list[Packet], key: Packet, wanted: list[float]) -> list[Packet]:
    starts = [packet.start_ms for packet in held if packet.start_ms is not None]
    if key.start_ms is None or len(starts) < len(held) or any(p.damaged for p in (*held, key)):
        return held
    earlier = bisect.bisect_left(wanted, key.start_ms - ROUNDING_MS)
    until = wanted[earlier - 1] + ROUNDING_MS if earlier else -math.inf
    last = max((index for index, start in enumerate(starts) if start <= until), default=0)
    # One more is decoded, since damage to a packet's end may show only in the next one's start.
    return held[: last + 2]


def without_unused(packets: Iterator[Packet], codec: Any, wanted: list[float]) -> Iterator[Packet]:
    """The packets that the frames at the `wanted` times need, for a stream as MP4 stores it."""
    syntax, settings = _SYNTAXES.get(codec.name), codec.extradata or b""
    if not syntax or len(settings) <= syntax.length_size_at or settings[0] != 1:
        yield from packets
        return
    length_size = (settings[syntax.length_size_at] & 3) + 1
    held, held_bytes = list[Packet](), 0
    for packet in packets:
        if packet.data.is_keyframe or held_bytes > _MOST_HELD_BYTES:
            forgets = packet.data.is_keyframe and _is_idr(packet, syntax, length_size)
            yield from _used(held, packet, wanted) if forgets else held
            held, held_bytes = [], 0
        held.append(packet)
        held_bytes += packet.data.size
    yield from held
