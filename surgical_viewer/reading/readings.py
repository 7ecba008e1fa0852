"""What the models have found in each case, and the background work that finds it."""

import collections
import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NoReturn, TypeVar

from surgical_jax.errors import UserError
from surgical_viewer.catalogue import Catalogue, ListedCase
from surgical_viewer.reading.predictors import Predictor
from surgical_viewer.reading.queue import Checkpoint, ReadingQueue
from surgical_viewer.reading.search import Search
from surgical_viewer.reading.stored import StoredTimelines
from surgical_viewer.ribbon import Piece, coarse
from surgical_viewer.session import Session
from vidlpro_jax.inference.sliding_windows import (
    Progress,
)
from vidlpro_jax.inference.timeline import Timeline

logger = logging.getLogger(__name__)

T = TypeVar("T")
# A timeline has a row for each second, so only those of the cases last opened stay in memory.
_KEPT_TIMELINES = 16


class _NotCached(BaseException):
    pass


def _if_cached(work: Callable[[Progress], T]) -> T | None:
    """The models report progress only when they have to read the video."""

    def refuse(share: float) -> NoReturn:
        raise _NotCached

    try:
        return work(refuse)
    except _NotCached:
        return None


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`predictor` is None for another's, from --timelines. `timeline` is dropped to save memory."""

    predictor: Predictor | None
    labels: Sequence[str]
    ribbon: list[Piece]
    partial: bool
    timeline: Timeline | None


@dataclasses.dataclass
class Reading:
    prediction: Prediction | None = None
    outside: Sequence[tuple[float, float]] | None = None
    progress: float = 0.0
    problem: str = ""
    for_search: bool = False


class Readings:
    """Only `read` makes a model look at a video. All else comes from caches and --timelines."""

    def __init__(
        self,
        catalogue: Catalogue,
        predictor: Predictor | None,
        search: Search | None,
        session: Session,
    ) -> None:
        self.predictor, self._catalogue, self._search = predictor, catalogue, search
        self._cache, self._screener = session.cache, session.screener
        self._stored = StoredTimelines(session.timelines)
        self.queue = ReadingQueue(self._read, catalogue.touch)
        self._readings = collections.defaultdict[str, Reading](Reading)
        self._lock = threading.Condition()
        self._opened: list[str] = []  # The latest first.
        self._to_look_up, self._closed = collections.deque(catalogue), False
        self._looker = threading.Thread(target=self._look_up_all, name="looking-up")

    def __getitem__(self, listed: ListedCase) -> Reading:
        with self._lock:
            return self._readings[listed.id]

    def start(self) -> None:
        self._looker.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._lock.notify()
        self.queue.close()
        if self._looker.is_alive():
            self._looker.join()

    def is_stale(self, prediction: Prediction) -> bool:
        return prediction.predictor is not self.predictor

    def _is_predicted(self, reading: Reading) -> bool:
        found = reading.prediction
        return not self.predictor or bool(found and not found.partial and not self.is_stale(found))

    def state(self, listed: ListedCase) -> str:
        state, reading = self.queue.state(listed.id), self[listed]
        if state or reading.problem:
            return state or "failed"
        screened = reading.outside is not None or not self._screener
        return "read" if self._is_predicted(reading) and screened else "unread"

    def _publish(
        self, listed: ListedCase, timeline: Timeline, by: Predictor | None, partial: bool = False
    ) -> None:
        pieces = [(each.start, each.end, each.label) for each in timeline.segments]
        if listed.seconds is None and not partial:
            listed.seconds = float(timeline.edges[-1])
        with self._lock:
            reading = self[listed]
            outdated = partial or by is not self.predictor
            if outdated and reading.prediction and self._is_predicted(reading):
                return
            kept = timeline if listed.id in self._opened else None
            labels = list(timeline.prompts)
            reading.prediction = Prediction(by, labels, coarse(pieces), partial, kept)
            if "screen" in timeline.settings:
                reading.outside = timeline.outside
        self._catalogue.touch(listed.id)

    @contextlib.contextmanager
    def _noting_problems(self, listed: ListedCase) -> Iterator[None]:
        """One case's fault must not stop the others from being read."""
        try:
            yield
        except (UserError, OSError) as error:
            self[listed].problem = self._catalogue.without_temporary_paths(str(error))
        except Exception as error:
            logger.exception("Reading %s failed.", listed.name)
            self[listed].problem = f"Reading failed ({type(error).__name__}). See the terminal."
        finally:
            self._catalogue.touch(listed.id)

    def _reuse(self, listed: ListedCase) -> None:
        predictor, reading, stored = self.predictor, self[listed], self._stored(listed)
        if stored and (not predictor or predictor.would_give(stored)):
            self._publish(listed, stored, predictor)
        elif predictor and (found := _if_cached(lambda p: predictor.timeline(listed.case, p))):
            self._publish(listed, found, predictor)
        elif stored and not (reading.prediction and reading.prediction.predictor):
            self._publish(listed, stored, None)

    def _look_up_all(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._closed or self._to_look_up)
                if self._closed:
                    return
                listed = self._to_look_up.popleft()
            with self._noting_problems(listed):
                self._reuse(listed)
                if listed.seconds is None:
                    listed.measure()
                if self._screener and (found := self._screener.cached(listed.case, self._cache)):
                    self[listed].outside = found.outside

    def _predict(self, listed: ListedCase, checkpoint: Checkpoint, progress: Progress) -> None:
        predictor = self.predictor
        assert predictor

        def so_far(timeline: Timeline) -> None:
            checkpoint()
            self._publish(listed, timeline, predictor, partial=True)

        if predictor.screener:  # It is slow, so the phases are drawn without it first.
            unscreened = dataclasses.replace(predictor, screener=None)
            so_far(unscreened.timeline(listed.case, progress, so_far))
        timeline = predictor.timeline(listed.case, progress, so_far)
        self._publish(listed, timeline, predictor)

    def _read(self, case_id: str, checkpoint: Checkpoint) -> None:
        listed = self._catalogue[case_id]
        reading = self[listed]

        def progress(share: float) -> None:
            checkpoint()
            reading.progress = share
            self._catalogue.touch(case_id)

        reading.problem, reading.progress = "", 0.0
        with self._noting_problems(listed):
            listed.measure()
            if not self._is_predicted(reading):
                self._reuse(listed)
            while not self._is_predicted(reading):  # The settings may change meanwhile.
                checkpoint()
                self._predict(listed, checkpoint, progress)
            if self._search and reading.for_search:
                self._search.read(listed, progress)
            if self._screener and reading.outside is None:
                reading.outside = self._screener.outside(listed.case, self._cache, progress)

    def read(self, cases: Iterable[ListedCase], first: bool = False, search: bool = False) -> None:
        """With `search`, also by the embedder, which need not be what predicts the phases."""
        cases, search = list(cases), search and bool(self._search)
        for listed in cases:
            self[listed].for_search |= search
        self.queue.add((c.id for c in cases if search or self.state(c) != "read"), first)

    def open(self, listed: ListedCase) -> None:
        """Its timeline is kept from now on."""
        with self._lock:
            self._opened = [listed.id, *(other for other in self._opened if other != listed.id)]
            for reading in map(self._readings.__getitem__, self._opened[_KEPT_TIMELINES:]):
                if reading.prediction:
                    reading.prediction = dataclasses.replace(reading.prediction, timeline=None)
            del self._opened[_KEPT_TIMELINES:]

    def prediction(self, listed: ListedCase) -> Prediction | None:
        """With its timeline, which may have to come from the cache again."""
        self.open(listed)
        before = self[listed].prediction
        if before and not before.timeline and not before.partial:
            with self._noting_problems(listed):
                self._reuse(listed)
                if self[listed].prediction is before:  # The cache has been emptied.
                    self[listed].prediction = None
        found = self[listed].prediction
        return found if found and found.timeline else None

    def use(self, predictor: Predictor | None) -> None:
        """Earlier predictions stay in view, marked as stale, until they are replaced."""
        with self._lock:
            self.predictor, on_screen = predictor, [self._catalogue[i] for i in self._opened[:1]]
            self._to_look_up = collections.deque(self._catalogue)
            self._lock.notify()
        for listed in self._catalogue:
            self._catalogue.touch(listed.id)
        self.read(on_screen, first=True)
