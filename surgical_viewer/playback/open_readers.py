"""A few readers kept open between requests. Opening a long file and finding a place take time."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from surgical_jax.media.decoding.layout import Layout
from surgical_viewer.playback.reels import Part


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
