"""How far long work has come. Its `progress` callback cancels it by raising."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from surgical_jax.media.cases import Case
from surgical_jax.media.identity import file_stamp
from surgical_jax.tables.quantities import clock_time

logger = logging.getLogger(__name__)

_BAR = "{desc}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"


Item = TypeVar("Item")
Progress = Callable[[float], object]
"""Called with the share that is done. Work whose result is in the cache does not call it."""


class _NotCached(BaseException):
    """Not an Exception, so that no handler on the way out takes it for a fault of the video."""


def if_cached(work: Callable[[Progress], Item]) -> Item | None:
    """The result of `work(progress)`, or None as soon as it would have to read a video."""

    def refuse(share: float) -> None:
        raise _NotCached

    try:
        return work(refuse)
    except _NotCached:
        return None


def part_of(progress: Progress | None, start: float, end: float) -> Progress | None:
    """For a stage that makes up this part of the whole."""
    return progress and (lambda share: progress(start + share * (end - start)))


def counted_frames(
    frames: Iterable[Item], title: str, count: int, progress: Progress | None
) -> Iterator[Item]:
    """Passes them on, with a bar on a terminal."""
    for done, frame in enumerate(tqdm(frames, title, count, False, unit="frame", disable=None)):
        if progress:
            progress(done / count)
        yield frame


class CaseProgress:
    """A bar on a terminal, and elsewhere a line for each case.

    Cases are weighed by their bytes, which follow their length and cost no decoding to learn.
    """

    def __init__(self, cases: Sequence[Case], clock: Callable[[], float] = time.monotonic) -> None:
        self._sizes = {case.name: max(file_stamp(case)[0], 1) for case in cases}
        self._in_hand: dict[str, float] = {}
        self._total, self._done, self._count = sum(self._sizes.values()), 0.0, 0
        self._clock, self._started, self._lock = clock, clock(), threading.Lock()
        self._bar = tqdm(total=1.0, bar_format=_BAR, leave=False, disable=None if cases else True)
        self._show()

    def _time_left(self) -> str:
        if not 0 < self._done < self._total:
            return ""
        seconds = (self._clock() - self._started) * (self._total / self._done - 1)
        return f"about {clock_time(1000 * round(seconds))} left"

    def _show(self) -> None:
        if not self._bar.disable:
            self._bar.set_description(f"{self._count:,} of {len(self._sizes):,} done", False)
            self._bar.set_postfix_str(self._time_left(), False)
            self._bar.update(min(self._done / self._total, 1.0) - self._bar.n)

    def advance(self, case: Case, share: float) -> None:
        with self._lock:
            done = share * self._sizes[case.name]
            self._done += done - self._in_hand.get(case.name, 0)
            self._in_hand[case.name] = done
            self._show()

    def finish(self, case: Case, failure: str) -> None:
        with self._lock:
            size = self._sizes[case.name]
            # A failure takes no time, so it says nothing of the speed.
            self._total -= size * bool(failure)
            self._done += size * (not failure) - self._in_hand.pop(case.name, 0)
            self._count += 1
            if failure:
                logger.warning("Skipped %s: %s", case.name, failure)
            elif self._bar.disable:
                left = self._time_left() if self._count < len(self._sizes) else ""
                counts = f"{self._count:,} of {len(self._sizes):,}"
                logger.info("%s done: %s%s", counts, case.name, left and f", {left}")
            if self._total:
                self._show()

    def close(self) -> None:
        self._bar.close()
