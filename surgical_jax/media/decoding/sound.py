"""A sound track's packets, on the clock of the picture."""

import math
from collections.abc import Iterator
from typing import Any

from surgical_jax.media.decoding.containers import demux, tick_ms
from surgical_jax.media.decoding.layout import Layout
from surgical_jax.media.decoding.survey import Entry, part_index

# A longer step between two packets of sound, or one backwards, may be a break in the clock.
_LONGEST_PACKET_MS = 500


def sound_packets(
    container: Any, picture: Any, track: Any, layout: Layout, entry: Entry | None = None
) -> Iterator[Any]:
    """Their timestamps go straight on where the file's clock restarts or jumps.

    `entry` is the keyframe that the container was moved to, if it is not at its start.
    """
    if track.codec_context is None:
        return
    if not (layout.survey and layout.survey.has_breaks):
        yield from demux(container, track)
        return
    parts, previous, shift = layout.parts, -math.inf, 0.0
    number, picture_ms = (entry.packet - 1, entry.time_ms) if entry else (-1, 0.0)
    for packet in demux(container, picture, track):
        is_picture = packet.stream_index == picture.index
        number += is_picture
        if packet.pts is not None:
            tick, index = tick_ms(packet.stream), part_index(parts, max(number, 0))
            stamp = packet.pts * tick - layout.origin_ms
            if is_picture:
                picture_ms = stamp + parts[index].shift(stamp)
                continue
            if not 0 <= stamp - previous < _LONGEST_PACKET_MS:
                # Sound is stored a little before or after its picture, so maybe across a join.
                shifts = [part.shift(stamp) for part in parts[max(index - 1, 0) : index + 2]]
                _, shift = min((abs(stamp + each - picture_ms), each) for each in shifts)
            previous = stamp
            packet.pts = packet.dts = packet.pts + round(shift / tick)
        if not is_picture:
            yield packet
