"""A case converted two seconds at a time, in any order. Nothing is converted ahead or stored."""

import itertools
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_viewer.playback.encoding import SOUND_MARGIN, Codecs, encode
from surgical_viewer.playback.open_readers import OpenReaders
from surgical_viewer.playback.pictures import Picture, even_size, open_pictures, scaled, shown_size
from surgical_viewer.playback.playable import PlayableCase
from surgical_viewer.playback.sound import SAMPLES_PER_MS, Sound

# A whole number of sound packets: 96 of 1,024 samples, at 48,000 a second.
SEGMENT_MS = 2048
# A shorter rest is added to the segment before it.
_SHORTEST_SEGMENT_MS = 250
# A laptop converts this size several times faster than it plays.
_LONGEST_SIDE = 1280
# Enough for two tabs, one of which is at a join of two files.
_OPEN_READERS = 3


class AbandonedError(Exception):
    """The browser no longer wants the answer."""


class Segment(NamedTuple):
    """It starts with the picture that is then on the screen, which came on at `first_ms`."""

    data: bytes
    first_ms: float


def segment_count(playable: PlayableCase) -> int:
    if not playable.is_whole:
        # The last one must be the same in the whole playable, where it might take in a short rest.
        return max((playable.duration_ms - 2 * _SHORTEST_SEGMENT_MS) // SEGMENT_MS, 0)
    return max(math.ceil((playable.duration_ms - _SHORTEST_SEGMENT_MS) / SEGMENT_MS), 1)


class Segments:
    def __init__(self) -> None:
        self._pictures = OpenReaders(open_pictures, _OPEN_READERS)
        self._sounds = OpenReaders(Sound, _OPEN_READERS)

    def _pictures_between(
        self, playable: PlayableCase, start_ms: float, end_ms: float, abandoned: threading.Event
    ) -> Iterator[Picture]:
        """On the case's clock. Each is on the screen for long enough to be asked about."""
        latest_ms = -math.inf
        for part in playable.parts_between(start_ms, end_ms):
            low = max(start_ms - part.start_ms, 0)
            high = min(end_ms, part.end_ms) - part.start_ms - ROUNDING_MS
            with self._pictures.borrow(part, low) as reader:
                for picture in reader.between(low, high):
                    if abandoned.is_set():
                        raise AbandonedError
                    time_ms = part.start_ms + max(picture.start_ms, 0)
                    if time_ms > latest_ms + ROUNDING_MS:
                        latest_ms = time_ms
                        yield picture._replace(start_ms=time_ms)

    def _samples_between(self, playable: PlayableCase, start: int, stop: int) -> np.ndarray:
        """Silence for a part that has no sound."""
        samples = np.zeros((2, stop - start), np.float32)
        for part in playable.parts_between(start / SAMPLES_PER_MS, stop / SAMPLES_PER_MS):
            if part.has_sound:
                origin = part.start_ms * SAMPLES_PER_MS
                low, high = max(start, origin), min(stop, part.end_ms * SAMPLES_PER_MS)
                with self._sounds.borrow(part, (low - origin) / SAMPLES_PER_MS) as sound:
                    samples[:, low - start : high - start] = sound.read(low - origin, high - low)
        return samples

    def convert(
        self, playable: PlayableCase, number: int, codecs: Codecs, abandoned: threading.Event
    ) -> Segment:
        start_ms, is_last = (
            number * SEGMENT_MS,
            playable.is_whole and number == segment_count(playable) - 1,
        )
        end_ms, samples = playable.duration_ms if is_last else start_ms + SEGMENT_MS, None
        if playable.has_sound:
            start, stop = start_ms * SAMPLES_PER_MS, end_ms * SAMPLES_PER_MS
            samples = self._samples_between(playable, start - SOUND_MARGIN, stop + SOUND_MARGIN)
        pictures = self._pictures_between(playable, start_ms, end_ms, abandoned)
        first = next(pictures)
        size = even_size(shown_size(first), min(_LONGEST_SIDE / max(shown_size(first)), 1))
        ready = scaled(itertools.chain([first], pictures), size, "yuv420p")
        return Segment(encode(ready, size, samples, start_ms, end_ms, codecs), first.start_ms)
