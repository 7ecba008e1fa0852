"""One file's sound over a stretch of time, as stereo samples on the picture's clock."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from surgical_jax.media.decoding.containers import demux, open_video, tick_ms
from surgical_jax.media.decoding.layout import Layout, layout_of
from surgical_jax.media.decoding.packets import ENTERED_BY_BYTE
from surgical_jax.media.decoding.sound import sound_packets

SAMPLES_PER_MS = 48
# Timestamps are rounded. Following a smaller difference from the count of samples would click.
_MOST_DRIFT = 40 * SAMPLES_PER_MS
# Sound is stored within this long of its picture.
_INTERLEAVING_MS = 5000
# A decoder needs a few packets before it gives sound, and sound may be stored early.
_RUN_UP_MS = 1500
# One stretch may overlap the one before by this much without a seek.
_KEPT = 200 * SAMPLES_PER_MS

# The number of its first sample, and float32 samples of shape [2, count].
_Piece = tuple[int, np.ndarray]


def main_track(container: Any) -> Any:
    """None if there is no sound that can be decoded."""
    track = container.streams.best("audio")
    return track if track is not None and track.codec_context is not None else None


def _stereo(frame: Any) -> np.ndarray:
    """More than two channels are added up. FFmpeg's downmix refuses unnamed ones."""
    channels = np.nan_to_num(frame.to_ndarray()).reshape(-1, frame.layout.nb_channels).T
    if len(channels) == 2:
        return channels
    return np.tile(channels.sum(axis=0) / math.sqrt(len(channels)), (2, 1))


class Sound:
    """Keeps its place in the file, so that one stretch follows another to the sample."""

    def __init__(self, path: Path, layout: Layout | None) -> None:
        self._path, self._layout = path, layout or layout_of(path)
        self._stack = contextlib.ExitStack()
        self._pieces: Iterator[_Piece] = iter(())
        self._held = collections.deque[_Piece]()
        self.position_ms = math.inf

    def close(self) -> None:
        self._stack.close()

    def _packets_from(self, time_ms: float) -> Iterator[Any]:
        """Picture packets come too where they can, and tell how far the file has been read."""
        self._stack.close()
        container, picture = self._stack.enter_context(open_video(self._path))
        track, layout, entry = main_track(container), self._layout, None
        if track is None:
            return iter(())
        has_breaks = layout.survey is not None and layout.survey.has_breaks
        with contextlib.suppress(av.FFmpegError):
            if layout.survey and container.format.name in ENTERED_BY_BYTE:
                earlier = (each for each in reversed(layout.survey.entries) if each.place)
                entry = next((each for each in earlier if each.time_ms <= time_ms), None)
                if entry:
                    container.seek(entry.place, unsupported_byte_offset=True)
            elif time_ms > 0 and not has_breaks:
                container.seek(int((time_ms + layout.origin_ms) / tick_ms(picture)), stream=picture)
        if has_breaks:
            return sound_packets(container, picture, track, layout, entry)
        return demux(container, picture, track)

    def _decoded(self, packets: Iterator[Any]) -> Iterator[_Piece]:
        """An empty piece says that no more sound will come for the time before it."""
        resampler: Any = None
        kind, position, origin_ms = None, None, self._layout.origin_ms
        for packet in packets:
            if packet.stream.type == "video":
                if packet.dts is not None:
                    passed_ms = packet.dts * tick_ms(packet.stream) - origin_ms - _INTERLEAVING_MS
                    yield round(passed_ms * SAMPLES_PER_MS), np.zeros((2, 0), np.float32)
                continue
            with contextlib.suppress(av.FFmpegError):  # It becomes silence.
                for frame in packet.decode():
                    if frame.time is not None:
                        stated = round((1000 * frame.time - origin_ms) * SAMPLES_PER_MS)
                        if position is None or abs(stated - position) > _MOST_DRIFT:
                            position = stated
                    if position is None:
                        continue
                    if kind != (kind := (frame.format.name, frame.layout.name, frame.sample_rate)):
                        resampler = av.AudioResampler("flt", rate=1000 * SAMPLES_PER_MS)
                    for resampled in resampler.resample(frame):
                        yield position, _stereo(resampled)
                        position += resampled.samples

    def read(self, start: int, count: int) -> np.ndarray:
        """`count` samples from the one numbered `start`. Where the file has none, silence."""
        stop = start + count
        if not -_KEPT <= start - self.position_ms * SAMPLES_PER_MS <= _KEPT:
            self._pieces = self._decoded(self._packets_from(start / SAMPLES_PER_MS - _RUN_UP_MS))
            self._held.clear()
        samples, still_needed = np.zeros((2, count), np.float32), collections.deque[_Piece]()
        held = iter(self._held)
        for first, piece in itertools.chain(held, self._pieces):
            last = first + piece.shape[1]
            if (low := max(first, start)) < (high := min(last, stop)):
                samples[:, low - start : high - start] = piece[:, low - first : high - first]
            if last > stop - _KEPT:
                still_needed.append((first, piece))
            if first >= stop:
                break
        self._held = still_needed + collections.deque(held)
        self.position_ms = stop / SAMPLES_PER_MS
        return samples
