"""A frame for each step of a capture device, a network stream, or a file that is still growing."""

import contextlib
import functools
import logging
import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.decoding.containers import open_video, picture_stream
from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_jax.media.decoding.pixels import Converter
from surgical_jax.storage.permissions import note_source

logger = logging.getLogger(__name__)

WAIT_SECONDS = 60.0
_OPEN_SECONDS, _READ_SECONDS, _RETRY_SECONDS, _POLL_SECONDS = 10, 5, 0.5, 0.05
_MOST_BEHIND_SECONDS = 0.5
# A frame that is still the newest after this long, and after twice its own length, has frozen.
_FROZEN_SECONDS = 2
_ROUNDING = ROUNDING_MS / 1000

_Loader = Callable[[], np.ndarray]


class _GrowingFile:
    """For FFmpeg to read. It ends only once it has not grown for `wait` seconds."""

    def __init__(self, file: BinaryIO, wait: float, stopped: Callable[[], object]) -> None:
        self._file, self._wait, self._stopped = file, wait, stopped
        self._size, age = (stat := Path(file.name).stat()).st_size, time.time() - stat.st_mtime
        # A file server's clock may be wrong, so even an old file gets a moment to grow.
        self._until = time.monotonic() + np.clip(wait - age, min(wait, _FROZEN_SECONDS), wait)

    def read(self, count: int) -> bytes:
        while not (data := self._file.read(count)):
            if self._stopped() or time.monotonic() > self._until:
                return b""
            time.sleep(_POLL_SECONDS)
        if self._file.tell() > self._size:
            self._until = time.monotonic() + self._wait
        return data


def _is_plain_mp4(path: Path) -> bool:
    """Such a file cannot be read in order, since its index is written last. Fragments can."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
    return head[4:8] == b"ftyp" and b"mvex" not in head


class LiveVideo:
    """Time 0 is the first picture. Time goes on while the signal is lost.

    Args:
        source: A device or its number, an address such as rtsp://camera/feed, or a file.
        step: Seconds from one frame to the next.
        wait: It ends after this many seconds without a signal.
        stopped: It ends soon after this gives something true.

    Attributes:
        name: The source, without the password or the key that an address may hold.
        seconds: Until the end of the last picture so far.
        dropped: How many steps got no frame, because whoever takes them had fallen behind.
    """

    def __init__(
        self,
        source: str,
        step: float,
        wait: float = WAIT_SECONDS,
        stopped: Callable[[], object] = bool,
    ) -> None:
        if not 0 <= wait < math.inf:
            raise UserError(f"The wait is {wait:g}. Give a number of seconds, 0 or more.")
        self._source, self._step, self._wait, self._stopped = source, step, wait, stopped
        self.name, self.seconds, self.dropped = source, 0.0, 0
        self._format, self._waited = None, 0.0
        self.is_file = "://" not in source and Path(source).is_file()
        if "://" in source:
            # Some services put their key in the path, so only the host is ever shown.
            self.name = re.sub(r"://(?:.*@)?([^/?]*).*", r"://\1", source)
        elif self.is_file:
            note_source(Path(source))
        elif source.isdecimal() and sys.platform == "darwin":
            self._format = "avfoundation"
        else:
            self._source, self._format = "/dev/video" * source.isdecimal() + source, "v4l2"
            if not Path(self._source).is_char_device():
                raise UserError(f"{self._source} is not a file, a capture device or an address.")

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        if self.is_file and _is_plain_mp4(path := Path(self._source)):
            with contextlib.ExitStack() as stack:
                try:
                    container, _ = stack.enter_context(open_video(path))
                except UserError as error:
                    raise UserError(
                        f"{path} cannot be read until it is finished. Record to MPEG-TS, Matroska "
                        "or fragmented MP4."
                    ) from error
                yield container
        elif self.is_file:
            # A playlist must not make FFmpeg fetch anything.
            options = {"protocol_whitelist": "file", "fpsprobesize": "0"}
            with path.open("rb", buffering=0) as file:
                growing: Any = _GrowingFile(file, self._wait, self._stopped)
                with av.open(growing, "r", container_options=options) as container:
                    yield container
        else:
            # Over UDP, packets would be lost while the model works.
            options = {"rtsp_flags": "prefer_tcp", "fpsprobesize": "0"}
            limits = _OPEN_SECONDS, _READ_SECONDS
            with av.open(self._source, "r", self._format, options, timeout=limits) as container:
                yield container

    def _decoded(self, container: Any, stream: Any) -> Iterator[Any]:
        packets = container.demux(stream)
        while not self._stopped():
            before, packet = time.monotonic(), next(packets, None)
            self._waited += time.monotonic() - before
            if packet is None:
                return
            with contextlib.suppress(av.FFmpegError):  # The next keyframe mends the picture.
                yield from packet.decode()

    def _pictures(self) -> Iterator[tuple[float, float, _Loader | None]]:
        """Each picture's start and length in seconds. While there is none, the time so far."""
        arrived, converter = None, Converter()
        while True:
            origin, is_finite, before = None, self.is_file, time.monotonic()
            try:
                with self._open() as container:
                    self._waited += time.monotonic() - before
                    stream = picture_stream(container, self.name)
                    aspect = float(stream.sample_aspect_ratio or 1)
                    for frame in self._decoded(container, stream):
                        length = float((frame.duration or 0) * (frame.time_base or 0))
                        length = length or 1 / float(stream.guessed_rate or 25)
                        stamp = self.seconds + (origin or 0) if frame.time is None else frame.time
                        jump = stamp - (origin or 0) - self.seconds
                        # After a new connection, or a reset of the camera's clock, ours decides.
                        if origin is None or not -length - 1 < jump < WAIT_SECONDS:
                            lost = time.monotonic() - arrived if arrived else 0
                            origin = stamp - self.seconds - lost * (not self.is_file)
                        start = stamp - origin
                        self.seconds = max(self.seconds, start + length)
                        load = functools.partial(converter.picture, frame, aspect)
                        yield start, length, None if frame.is_corrupt else load
                        arrived = time.monotonic()
                    # A recording on a server would only be played again.
                    is_finite |= bool(container.duration)
            except av.FFmpegError as error:
                if not (arrived or self._stopped()):  # Its own message has the whole address.
                    raise UserError(f"Cannot read {self.name}: {error.strerror}.") from None
            if not arrived or is_finite or self._stopped():
                return
            if origin is not None:
                logger.warning("No signal from %s. Trying for %g s.", self.name, self._wait)
            if (lost := time.monotonic() - arrived) >= self._wait:
                return
            yield self.seconds + lost, 0, None
            time.sleep(_RETRY_SECONDS)

    def _on_screen(self) -> Iterator[_Loader | None]:
        """At each step, the picture that a player would show."""
        steps, shown, until = 0, None, 0.0
        for start, length, load in self._pictures():
            while (due := steps * self._step) <= start + _ROUNDING:
                yield load if due >= start - _ROUNDING else shown if due < until else None
                steps += 1
            shown, until = load, start + max(2 * length, _FROZEN_SECONDS)
        while (due := steps * self._step) < self.seconds - _ROUNDING:
            yield shown
            steps += 1

    def __iter__(self) -> Iterator[np.ndarray | None]:
        """An RGB frame for each step, or None for one that was lost or dropped."""
        behind, before = 0.0, None
        for load in self._on_screen():
            # Only work puts us behind. Time spent waiting for the source does not.
            worked = time.monotonic() - self._waited
            behind = 0 if before is None or not load else behind + worked - before - self._step
            behind, before = max(behind, 0), worked
            self.dropped += (is_late := behind > _MOST_BEHIND_SECONDS)
            yield load() if load and not is_late else None
