"""Where an encoder's frames come from, and how they are grouped into clips."""

import abc
import collections
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from surgical_jax.encoders.encoder import Clip, Encoder, Frame
from surgical_jax.media.cases.case import as_case
from surgical_jax.media.gaps import describe_gaps, merged_gaps
from surgical_jax.media.identity import VideoId, sampled_hash, stamp
from surgical_jax.media.images import Box
from surgical_jax.media.parts import PlacedFile
from surgical_jax.media.sampling import window_frames
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Segment
from surgical_jax.media.video import Recording

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

FRAMES_AHEAD = 32
_END = object()


class FrameSource(abc.ABC):
    """A recording, or frames that were stored from one.

    Attributes:
        name: For a progress bar.
        key: Finds its vectors in the cache quickly. `shows` then confirms them.
    """

    name: str
    key: str

    @abc.abstractmethod
    def read(self, encoder: Encoder, times_ms: np.ndarray) -> tuple[Iterator[Frame], Box | None]:
        """As `Encoder.read`."""

    @abc.abstractmethod
    def identify(self) -> VideoId:
        """Called once its frames have been read."""

    @abc.abstractmethod
    def shows(self, video: VideoId) -> bool: ...

    @property
    @abc.abstractmethod
    def duration_ms(self) -> int: ...

    def gaps(self, earlier: Sequence[Segment]) -> list[Segment]:
        """Those that an earlier reading met, with any that this one has."""
        return list(earlier)


class VideoFrames(FrameSource):
    """A video, a folder of frames, a `Case`, or a list of consecutive files."""

    def __init__(self, video: VideoSource, folder_fps: float = 0) -> None:
        self.case = as_case(video)
        self.name, self.recording = self.case.path.name, Recording(self.case, folder_fps or 1.0)
        self._stamp, self._told = stamp(self.case), list[Segment]()
        rate = f"-{self.recording.folder_fps:g}" * any(map(Path.is_dir, self.case))
        self.key = sampled_hash(self.case) + rate

    def read(self, encoder: Encoder, times_ms: np.ndarray) -> tuple[Iterator[Frame], Box | None]:
        return encoder.read(self.recording, times_ms)

    def identify(self) -> VideoId:
        """What was read from a video that changed meanwhile belongs to no video."""
        found = VideoId.of(self.case)
        return found if found.stamp == self._stamp else VideoId("")

    def shows(self, video: VideoId) -> bool:
        return video.matches(self.case)

    @property
    def duration_ms(self) -> int:
        return self.recording.info.duration_ms

    @property
    def parts(self) -> list[PlacedFile]:
        """Empty for a single file."""
        return self.recording.spans if len(self.case.parts) > 1 else []

    def gaps(self, earlier: Sequence[Segment]) -> list[Segment]:
        gaps = merged_gaps([*earlier, *self.recording.gaps])
        if gaps != self._told:
            self._told = gaps
            logger.warning("%s", describe_gaps(self.case, gaps))
        return gaps


@dataclasses.dataclass(frozen=True)
class Windows:
    """`length` and `step` count ticks: the frames that are read, one every `tick_ms`."""

    tick_ms: float
    length: int
    step: int
    frames: int
    causal: bool = False

    @property
    def ticks_before(self) -> int:
        """How far a window reaches back from the tick that it stands for."""
        return self.length - 1 if self.causal else self.length // 2

    @property
    def look_ahead_ticks(self) -> int:
        return 0 if self.causal else self.step // 2 + (self.length - 1) // 2

    def in_seconds(self) -> dict[str, Any]:
        """As the flags --window, --step and --frames give them."""
        window, step = (ticks * self.tick_ms / 1000 for ticks in (self.length, self.step))
        return {"window": window, "step": step, "frames": self.frames}

    def anchors(self, ticks: np.ndarray) -> np.ndarray:
        """Where each step's window stands, given the sorted ticks that are not blank.

        It is the middle of the step, or its start if causal, or the usable tick before that.
        """
        steps, firsts = np.unique(ticks // self.step, return_index=True)
        wanted = steps * self.step + (0 if self.causal else self.step // 2)
        return ticks[np.maximum(np.searchsorted(ticks, wanted, "right") - 1, firsts)]


def sliding_clips(
    frames: Iterable[Frame], windows: Windows, blank: np.ndarray
) -> Iterator[Clip | None]:
    """Each step's window without its blank frames, or None if the step is all blank.

    It fills in `blank`, a flag for each frame, on the way.
    """
    ticks, usable, read = enumerate(frames), dict[int, np.ndarray](), 0
    for start in range(0, len(blank), windows.step):
        stop = start + windows.step
        needed = stop + windows.length - windows.ticks_before - 1
        for tick, frame in itertools.islice(ticks, needed - read):
            blank[tick] = frame is None
            if frame is not None:
                usable[tick] = frame
        read = needed
        usable = {t: frame for t, frame in usable.items() if t >= start - windows.ticks_before}
        if own := [tick for tick in usable if start <= tick < stop]:
            first = windows.anchors(np.array(own))[0] - windows.ticks_before
            present = np.fromiter(usable, int)
            chosen = present[window_frames(present, first, windows.length, windows.frames)]
            yield [usable[tick] for tick in chosen]
        else:
            yield None


@contextlib.contextmanager
def read_ahead(items: Iterable[Item], count: int = FRAMES_AHEAD) -> Iterator[Iterator[Item]]:
    """Yields the same items, made by a thread up to `count` ahead. An error comes in its turn."""
    source, context = iter(items), contextvars.copy_context()
    thread = concurrent.futures.ThreadPoolExecutor(1)

    def ask() -> concurrent.futures.Future[Any]:
        return thread.submit(lambda: context.run(next, source, _END))

    def in_order() -> Iterator[Item]:
        asked = collections.deque(ask() for _ in range(count))
        while (item := asked.popleft().result()) is not _END:
            asked.append(ask())
            yield item

    try:
        yield in_order()
    finally:
        thread.shutdown(cancel_futures=True)


def step_times_ms(duration_ms: int, step: float) -> np.ndarray:
    """The start of each `step` of seconds in a recording."""
    count = max(math.ceil(duration_ms / 1000 / step - 1e-6), 1)
    return np.rint(1000 * (np.arange(count) * step)).astype(int)
