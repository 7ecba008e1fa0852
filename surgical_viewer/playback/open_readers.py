"""A few readers kept open between requests. Opening a long file and finding a place take time."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from surgical_jax.errors import UserError


class _Reader(Protocol):
    position_ms: float

    def close(self) -> None: ...


Reader = TypeVar("Reader", bound=_Reader)


def version_of(path: Path) -> tuple[Path, int, int]:
    """Differs once the file has changed, or a picture was added to the folder."""
    try:
        stat = path.stat()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return path, stat.st_size, stat.st_mtime_ns


class OpenReaders(Generic[Reader]):
    """Lends each reader to one thread at a time, and closes the longest unused beyond `most`."""

    def __init__(self, open_reader: Callable[[Path], Reader], most: int) -> None:
        self._open, self._most = open_reader, most
        self._idle: list[tuple[object, Reader]] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def borrow(self, path: Path, time_ms: float) -> Iterator[Reader]:
        """The idle reader of that file that is nearest to the time, or else a new one."""
        version = version_of(path)
        with self._lock:
            fitting = [each for each in self._idle if each[0] == version]
            found = min(fitting, key=lambda each: abs(each[1].position_ms - time_ms), default=None)
            if found:
                self._idle.remove(found)
        reader = found[1] if found else self._open(path)
        try:
            yield reader
        except GeneratorExit:  # The borrower needs no more, and the reader is none the worse.
            pass
        except BaseException:
            reader.close()
            raise
        with self._lock:
            self._idle.append((version, reader))
            surplus, self._idle = self._idle[: -self._most], self._idle[-self._most :]
        for _, unused in surplus:
            unused.close()
