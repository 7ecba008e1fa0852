"""One pass over a file's packets, without decoding: where its clock breaks and where it ends.

A *stamp* is a timestamp of the file, in milliseconds from its first picture's. A *time* is what a
player shows. They differ after a break, where the recording goes on and its clock does not.
"""

import bisect
import collections
import dataclasses
import itertools
from pathlib import Path
from typing import Any, NamedTuple

from surgical_jax.media.decoding.containers import frame_rate, has_flag, tick_ms
from surgical_jax.media.decoding.losses import CLOCK_JUMP_MS, picture_packets

# FFmpeg's own limit for a clock that goes back.
_BACK_MS = 100
# At a variable rate, the encoder may really have waited this long for a frame.
_LONGEST_PAUSE_MS = 60_000
# Encoders pad the sound at both ends. It must outlast a part's picture by more to lengthen it.
_SOUND_PADDING_MS = 500
_ENTRY_SPACING_MS = 2000
# Other formats store the order of display only, and FFmpeg makes up the decoding timestamps.
_STORES_DTS = ("mpegts", "mpeg", "hls", "flv")
# Without its index, such a file gives the order of decoding and nothing else.
COUNTS_WITHOUT_INDEX = ("avi", "mxf")


class Part(NamedTuple):
    """A stretch whose clock only goes forward, from the picture packet numbered `first_packet`.

    `shifts` turn a stamp into a time: the first until `jumps[0]`, the second from there, and so on.
    """

    first_packet: int
    jumps: list[float]
    shifts: list[float]

    def shift(self, stamp: float) -> float:
        return self.shifts[bisect.bisect(self.jumps, stamp)]


class Entry(NamedTuple):
    """A keyframe at which decoding can start. `place` is its byte in the file."""

    time_ms: float
    packet: int
    place: int | None
    pts: int


UNBROKEN = Part(0, [], [0.0])


@dataclasses.dataclass(frozen=True)
class Survey:
    """`damaged` holds packet numbers. `last_stamp` is the end of the longest stream.

    `last_place` is the byte at which the last picture packet starts.
    """

    parts: list[Part]
    entries: list[Entry]
    damaged: list[int]
    end_ms: float
    last_stamp: float
    last_place: int
    steady_rate: bool

    @property
    def has_breaks(self) -> bool:
        return self.parts != [UNBROKEN]


class _Break(NamedTuple):
    """The picture's clock goes from the stamp `before` to `after`, between two bytes."""

    packet: int
    starts_part: bool
    before: float
    after: float
    places: tuple[int, int]


@dataclasses.dataclass
class _Sound:
    """A stretch of a sound track without a break in its clock."""

    first_place: int
    last_place: int
    end: float


class _Surveyor:
    def __init__(self, container: Any, stream: Any) -> None:
        self.tick, self.step = tick_ms(stream), 1000 / frame_rate(stream)
        self.origin = stream.start_time or 0
        self.format = container.format.name
        self.stores_dts = container.format.name in _STORES_DTS
        self.may_jump_ahead = has_flag(container, "ts_discont")
        self.ticks = {each.index: tick_ms(each) for each in container.streams if each.time_base}
        self.sounds: dict[int, list[_Sound]] = {each.index: [] for each in container.streams.audio}
        self.breaks: list[_Break] = []
        # The ends of the latest frames. With B-frames, the last one stored is not the last shown.
        self.ends = collections.deque[float](maxlen=17)
        self.dts: float | None = None
        self.length, self.place, self.after_damage = self.step, 0, False
        self.steps = self.usual_steps = 0
        self.last_step = self.last_stamp = self.delay = 0.0

    def see_other(self, packet: Any) -> None:
        if packet.pts is None or (tick := self.ticks.get(packet.stream_index)) is None:
            return
        start = packet.pts * tick - self.origin * self.tick
        end = start + (packet.duration or 0) * tick
        self.last_stamp = max(self.last_stamp, end)
        if (sounds := self.sounds.get(packet.stream_index)) is not None:
            place = packet.pos or (sounds[-1].last_place if sounds else 0)
            if sounds and -_SOUND_PADDING_MS < start - sounds[-1].end < CLOCK_JUMP_MS:
                sounds[-1].last_place, sounds[-1].end = place, end
            else:
                sounds.append(_Sound(place, place, end))

    def _is_pause(self, packet: Any, jump: float) -> bool:
        """Whether the time of a jump ahead really passed, with frames lost or none recorded."""
        if not self.may_jump_ahead:
            return True
        if self.after_damage and packet.pos:
            usual_bytes = self.place / max(self.steps, 1) * jump / self.length
            if packet.pos - self.place > usual_bytes / 4:
                return True
        varies = self.usual_steps < 0.9 * (self.steps - 1)
        return varies and jump < _LONGEST_PAUSE_MS and not packet.is_keyframe

    def _break_at(
        self, packet: Any, pts: float, dts: float | None
    ) -> tuple[bool, float, float] | None:
        key, step = packet.is_keyframe, None
        if dts is not None and self.dts is not None:
            step = dts - self.dts
            self.steps += 1
            self.usual_steps += abs(step - self.last_step) < 0.1 * self.length
            self.last_step = step
        back = max(_BACK_MS, 1.5 * self.length)
        if step is None or not self.stores_dts:
            restarts = key and pts < max(self.ends) - self.length - back
            return (True, max(self.ends), pts) if restarts else None
        if step >= -back and (step - self.length <= CLOCK_JUMP_MS or self._is_pause(packet, step)):
            return None
        assert dts is not None
        if key and not 0 < step < 2 * (max(self.ends) - dts + step):
            return True, max(self.ends), pts
        # One encoder runs on. Its B-frames mix stamps from both sides of a jump ahead.
        return step < 0, dts - step + self.length, dts

    def see_picture(self, number: int, packet: Any) -> float | None:
        """Returns the packet's stamp."""
        length, pts, dts = (packet.duration or 0) * self.tick or self.step, packet.pts, packet.dts
        pts = dts if self.format in COUNTS_WITHOUT_INDEX else pts
        pts = None if pts is None else (pts - self.origin) * self.tick
        dts = None if dts is None else (dts - self.origin) * self.tick
        if pts is not None and self.ends and (found := self._break_at(packet, pts, dts)):
            self.breaks.append(_Break(number, *found, (self.place, packet.pos or self.place)))
            if found[0]:
                self.ends.clear()
        if dts is None and self.dts is not None:
            dts = self.dts + self.length
        if not self.ends and pts is not None and dts is not None:
            self.delay = pts - dts
        if self.format == "mpeg" and dts is not None and packet.pos is None:
            # MPEG-PS stamps one frame in each of its packs, and FFmpeg guesses the others.
            self.ends.append(dts + self.delay + length)
        else:
            self.ends.append(
                max(self.ends, default=0.0) + self.step if pts is None else pts + length
            )
        self.dts = dts
        self.length, self.place = length, packet.pos or self.place
        self.after_damage = packet.is_corrupt
        return pts

    def _lasts_until(self, at: _Break) -> float:
        """The stamp at which the stretch before a break ends, for picture and sound alike."""
        end = at.before
        for sounds in self.sounds.values():
            for sound in [each for each in sounds if each.first_place <= at.places[0]][-1:]:
                if at.before < at.after and sound.end > at.after - _SOUND_PADDING_MS:
                    return at.after  # The sound runs through, so only the picture paused.
                if sound.last_place < at.places[1] and sound.end > at.before + _SOUND_PADDING_MS:
                    end = max(end, sound.end)
        return end

    def parts(self) -> list[Part]:
        parts = [Part(0, [], [0.0])]
        for at in self.breaks:
            if (end := self._lasts_until(at)) == at.after:
                continue
            shift = parts[-1].shifts[-1] + end - at.after
            if at.starts_part:
                parts.append(Part(at.packet, [], [shift]))
            else:
                parts[-1].jumps.append((end + at.after) / 2)
                parts[-1].shifts.append(shift)
        return parts


def part_index(parts: list[Part], packet: int) -> int:
    return bisect.bisect(parts, packet, key=lambda part: part.first_packet) - 1


def survey(path: Path, container: Any, stream: Any, most_packets: int | None = None) -> Survey:
    """Reads a newly opened container to its end, or through so many of its picture packets."""
    surveyor = _Surveyor(container, stream)
    keyframes: list[Entry] = []
    damaged = []
    packets = picture_packets(path, container, stream, surveyor.see_other)
    for number, packet in enumerate(itertools.islice(packets, most_packets)):
        stamp = surveyor.see_picture(number, packet)
        if packet.is_corrupt:
            damaged.append(number)
        elif (
            packet.is_keyframe
            and stamp is not None
            and (packet.pos is not None or surveyor.format != "mpeg")
            and not (keyframes and 0 <= stamp - keyframes[-1].time_ms < _ENTRY_SPACING_MS)
        ):
            keyframes.append(Entry(stamp, number, packet.pos, packet.pts))
    parts, end = surveyor.parts(), max(surveyor.ends, default=0.0)
    entries = []
    for entry in keyframes:
        shift = parts[part_index(parts, entry.packet)].shift(entry.time_ms)
        entries.append(entry._replace(time_ms=entry.time_ms + shift))
    odd_steps = surveyor.steps - surveyor.usual_steps - 2 * len(surveyor.breaks) - 3
    return Survey(
        parts,
        sorted(entries, key=lambda entry: entry.time_ms),
        damaged,
        end + parts[-1].shift(end),
        max(surveyor.last_stamp, end),
        surveyor.place,
        steady_rate=odd_steps <= 0.02 * surveyor.steps,
    )
