"""What the models have found in each case, and the background work that finds it."""

import collections
import contextlib
import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import Encoded, encode
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.encoders.predictor import Predictor, Screen
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, if_cached
from surgical_jax.media.spans import Segment, Span, joined, total_seconds
from surgical_jax.storage.cache import open_cache
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import UNFAMILIAR
from surgical_viewer.catalogue import Catalogue, ListedCase
from surgical_viewer.reading.queue import Checkpoint, ReadingQueue
from surgical_viewer.session import Session
from vidlpro_jax.inference.prompted import plan_windows

MAX_PIECES = 200


def would_give(predictor: Predictor, screener: Screen | None, timeline: Timeline) -> bool:
    """Another step or window serves too, and so does a screening that was not asked for."""
    wanted = predictor.settings | ({"screen": screener.settings} if screener else {})
    names = wanted.keys() & {"weights", "prompts", "smooth", "causal", "screen"}
    return all(timeline.settings.get(name) == wanted[name] for name in names)


def _looks_alike(first: Predictor, second: Predictor, source: VideoFrames) -> bool:
    """Whether the vectors that one has computed serve the other."""
    ours, theirs = ((x.encoder.fingerprint, x.encoder.preprocessing) for x in (first, second))
    moments: list[Any] = [x.moments(source) for x in (first, second)]
    return ours == theirs and np.array_equal(*moments)


def coarse(segments: Sequence[Segment]) -> list[tuple[float, float, str | None]]:
    """Starts, ends and labels. Of too many, each of 200 equal steps takes that at its middle."""
    if len(segments) > MAX_PIECES:
        edges = np.linspace(0, segments[-1].end, MAX_PIECES + 1)
        starts, middles = [each.start for each in segments], (edges[:-1] + edges[1:]) / 2
        found = [segments[index] for index in np.searchsorted(starts, middles, "right") - 1]
        steps = zip(itertools.pairwise(edges.round(3).tolist()), middles, found, strict=True)
        segments = joined(Segment(*step, x.label) for step, t, x in steps if x.start <= t < x.end)
    return [each[:3] for each in segments]


def _doubt(segments: Sequence[Segment]) -> float:
    """The share that is expected to be wrong. All of an unfamiliar stretch counts."""
    judged = [each for each in segments if each.label or each.note == UNFAMILIAR]
    wrong = sum((x.end - x.start) * (1 - (x.confidence or 0)) for x in judged)
    return round(wrong / (total_seconds(judged) or 1), 4)


logger = logging.getLogger(__name__)

# A timeline has a row for each second, so only those of the cases last opened stay in memory.
_KEPT_TIMELINES = 16


@dataclasses.dataclass(frozen=True)
class Shown:
    """`predictor` is None for another's, from --timelines. `timeline` is dropped to save memory."""

    predictor: Predictor | None
    labels: Sequence[str]
    ribbon: list[tuple[float, float, str | None]]
    partial: bool
    timeline: Timeline | None
    weights: str
    doubt: float

    def renamed(self, names: Mapping[str, str]) -> "Shown":
        if all(old == new for old, new in names.items()):
            return self
        labels = list(dict.fromkeys(names.values()))
        timeline = self.timeline and self.timeline.renamed(names)
        pieces = joined(Segment(start, end, x and names[x]) for start, end, x in self.ribbon)
        return dataclasses.replace(self, labels=labels, ribbon=coarse(pieces), timeline=timeline)


@dataclasses.dataclass
class Reading:
    """While a model reads, `redraw` shows its work so far under the present settings, if it can."""

    prediction: Shown | None = None
    outside: Sequence[Span] | None = None
    progress: float = 0.0
    problem: str = ""
    for_search: bool = False
    for_review: bool = False
    redraw: Callable[[], bool] | None = None


class Readings:
    """Only `read` makes a model look at a video. All else comes from caches and --timelines."""

    def __init__(
        self,
        catalogue: Catalogue,
        predictor: Predictor | None,
        session: Session,
    ) -> None:
        self.predictor, self._catalogue, self._embedder = predictor, catalogue, session.vidlpro
        self._cache, self._screener = open_cache(session.cache), session.screener
        self._archive = session.timelines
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

    def is_stale(self, prediction: Shown) -> bool:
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
        ribbon, doubt = coarse(segments := timeline.segments), _doubt(segments)
        if listed.seconds is None and not partial:
            listed.seconds = float(timeline.edges[-1])
        with self._lock:
            reading = self[listed]
            outdated = partial or by is not self.predictor
            if outdated and reading.prediction and self._is_predicted(reading):
                return
            kept = timeline if listed.id in self._opened else None
            weights = timeline.settings.get("weights", "")
            labels = timeline.main.labels
            reading.prediction = Shown(by, labels, ribbon, partial, kept, weights, doubt)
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

    def _stored(self, listed: ListedCase) -> Timeline | None:
        """From --timelines, also if its videos have moved, and never if they have changed."""
        if not (self._archive and (name := self._archive.find(listed.case))):
            return None
        try:
            return self._archive.predicted(name)
        except UserError as error:  # A model can still read the case.
            logger.warning("%s", error)
            return None

    def _timeline(self, predictor: Predictor, listed: ListedCase, progress: Progress) -> Timeline:
        return predictor.predict(
            listed.case, cache=self._cache, progress=progress, screen=self._screener
        )

    def _reuse(self, listed: ListedCase) -> None:
        predictor, reading, stored = self.predictor, self[listed], self._stored(listed)
        if stored and (not predictor or would_give(predictor, self._screener, stored)):
            self._publish(listed, stored, predictor)
        elif predictor and (found := if_cached(lambda p: self._timeline(predictor, listed, p))):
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
                listed.usable()
                self._reuse(listed)
                if listed.seconds is None:
                    listed.measure()
                if self._screener and (found := self._screener.cached(listed.case, self._cache)):
                    self[listed].outside = found.outside

    def _predict(self, listed: ListedCase, checkpoint: Checkpoint, progress: Progress) -> None:
        """It keeps the vectors so far, so that new settings show at once and lose no work."""
        predictor, reading, latest = self.predictor, self[listed], list[Encoded]()
        assert predictor
        source = VideoFrames(listed.case, predictor.encoder.preprocessing.folder_fps)

        def redraw() -> bool:
            now = self.predictor
            if not (now and (now is predictor or _looks_alike(now, predictor, source))):
                return False
            for encoded in latest:
                tracks, own = now.tracks(encoded, source.duration_ms / 1000, ())
                timeline = Timeline(listed.case, tracks, now.settings | own)
                self._publish(listed, timeline, now, partial=True)
            return True

        def so_far(encoded: Encoded) -> None:
            checkpoint()
            latest[:] = [encoded]
            redraw()

        reading.redraw = redraw
        try:
            at = predictor.moments(source)
            whole = encode(predictor.encoder, source, at, self._cache, progress, so_far)
            if self._screener:  # It is slow, so the phases are drawn without it first.
                so_far(whole)
            timeline = self._timeline(predictor, listed, progress)
            checkpoint()
            if predictor is self.predictor:
                self._publish(listed, timeline, predictor)
        finally:
            if reading.redraw is redraw:
                reading.redraw = None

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
            if reading.for_review and self.predictor:
                reading.for_review = False
                self._timeline(self.predictor, listed, progress)
            if (model := self._embedder) and reading.for_search:
                frames = VideoFrames(listed.case, model.preprocessing.folder_fps)
                encode(model, frames, plan_windows(model), self._cache, progress)
            if self._screener and reading.outside is None:
                reading.outside = self._screener.outside(listed.case, self._cache, progress)

    def read(self, cases: Iterable[ListedCase], first: bool = False, search: bool = False) -> None:
        """With `search`, also by the embedder, which need not be what predicts the phases."""
        cases, search = list(cases), search and bool(self._embedder)
        for listed in cases:
            self[listed].for_search |= search
        self.queue.add((c.id for c in cases if search or self.state(c) != "read"), first)

    def read_for_review(self, listed: ListedCase) -> None:
        """A review needs the vectors, which a timeline from --timelines has come without."""
        self[listed].for_review = True
        self.queue.add([listed.id], first=True)

    def open(self, listed: ListedCase) -> None:
        """Its timeline is kept from now on."""
        with self._lock:
            self._opened = [listed.id, *(other for other in self._opened if other != listed.id)]
            for reading in map(self._readings.__getitem__, self._opened[_KEPT_TIMELINES:]):
                if reading.prediction:
                    reading.prediction = dataclasses.replace(reading.prediction, timeline=None)
            del self._opened[_KEPT_TIMELINES:]

    def prediction(self, listed: ListedCase) -> Shown | None:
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

    def forget(self, cases: Sequence[ListedCase]) -> None:
        """For videos that have been written to. What still holds comes back from the cache."""
        self.queue.cancel(listed.id for listed in cases)
        with self._lock:
            for listed in cases:
                self._readings[listed.id], listed.seconds = Reading(), None
                self._catalogue.touch(listed.id)
            self._to_look_up.extendleft(cases)
            self._lock.notify()

    def use(self, predictor: Predictor | None) -> None:
        """Earlier predictions stay in view, marked as stale, until they are replaced."""
        with self._lock:
            self.predictor, on_screen = predictor, [self._catalogue[i] for i in self._opened[:1]]
            self._to_look_up = collections.deque(self._catalogue)
            self._lock.notify()
        for listed in self._catalogue:
            if (redraw := self[listed].redraw) and not redraw():  # Another model starts again.
                self.queue.cancel([listed.id])
                self.read([listed])
            self._catalogue.touch(listed.id)
        self.read(on_screen, first=True)
