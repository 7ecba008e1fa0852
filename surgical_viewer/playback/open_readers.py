"""Readers kept open between requests, since opening is slow, and the thumbnails that use them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from surgical_jax.media.decoding.layout import Layout
from surgical_jax.media.images import encode_jpeg
from surgical_viewer.playback.pictures import even_size, open_pictures, scaled, shown_size
from surgical_viewer.playback.playable import Part, PlayableCase


class _Reader(Protocol):
    position_ms: float

    def close(self) -> None: ...


Reader = TypeVar("Reader", bound=_Reader)


class OpenReaders(Generic[Reader]):
    """Lends each reader to one thread at a time, and closes the longest unused beyond `most`."""

    def __init__(self, open_reader: Callable[[Path, Layout | None], Reader], most: int) -> None:
        self._open, self._most = open_reader, most
        self._idle: list[tuple[Part, Reader]] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def borrow(self, part: Part, time_ms: float) -> Iterator[Reader]:
        """The idle reader of that part that is nearest to the time, or else a new one."""
        with self._lock:
            fitting = [each for each in self._idle if each[0] is part]
            found = min(fitting, key=lambda each: abs(each[1].position_ms - time_ms), default=None)
            if found:
                self._idle.remove(found)
        reader = found[1] if found else self._open(part.path, part.layout)
        try:
            yield reader
        except GeneratorExit:  # The borrower needs no more, and the reader is none the worse.
            pass
        except BaseException:
            reader.close()
            raise
        with self._lock:
            self._idle.append((part, reader))
            surplus, self._idle = self._idle[: -self._most], self._idle[-self._most :]
        for _, unused in surplus:
            unused.close()


SHORT_SIDE = 144


_QUALITY = 80


# Each takes about 8 kB.
_MOST_KEPT = 4000


_OPEN_READERS = 3


class Thumbnails:
    """The most recently used are kept in memory."""

    def __init__(self) -> None:
        self._pictures = OpenReaders(open_pictures, _OPEN_READERS)
        self.jpeg = functools.lru_cache(_MOST_KEPT)(self._jpeg)

    def _jpeg(self, playable: PlayableCase, time_ms: float, within_ms: float) -> bytes:
        """Of a keyframe at most `within_ms` away, or else of the picture on screen at that time."""
        time_ms = min(time_ms, playable.duration_ms - 1)
        part = playable.parts_between(time_ms, time_ms + 1)[0]
        with self._pictures.borrow(part, time_ms - part.start_ms) as reader:
            picture = reader.near(max(time_ms - part.start_ms, 0), within_ms)
            size = even_size(shown_size(picture), min(SHORT_SIDE / min(shown_size(picture)), 1))
            [small] = scaled([picture], size, "rgb24")
        return encode_jpeg(small.frame.to_ndarray(), _QUALITY)
