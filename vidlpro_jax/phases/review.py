"""Guided review: a few answers to "which phase is this?" put a whole timeline right.

The pictures may mislead the model for a whole operation. So it is run with several degrees of trust
in them, and each counts by how well it foresaw the answers.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.special import softmax

from surgical_jax.encoders.frames import VideoFrames, step_times_ms
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Segment
from surgical_jax.tables.labels import find_label
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import PHASES, Track
from vidlpro_jax.phases import hmm

TRUST = np.array([1, 0.3, 0.1, 0.03, 0])
TRUST_PRIOR = np.array([0.4, 0.3, 0.15, 0.1, 0.05])
# The chance that an answer is wrong, and that one is which was given twice.
_SLIP, _SLIP_TWICE = 0.02, 1e-12
_MISSED = 0.01  # The least chance that any degree of trust is held to have given an answer.
# An answer that all else gives less than this chance is asked again, at this accuracy.
_SURPRISING, _NEARLY_DONE = 0.03, 0.95
PARTIAL_SHARE = 0.1
_NEAR_SHARE = 0.003  # Of the recording: what is passed over on either side of "cannot tell".
_MOST_TICKS = 2000  # More are pooled, so that an answer takes effect at once.


class Guide:
    """The arithmetic, in ticks and in the phases' numbers. An answer of None is "cannot tell"."""

    def __init__(
        self, workflow: hmm.PhaseHmm, step: float, evidence: np.ndarray, askable: np.ndarray
    ) -> None:
        self._model = hmm.from_anywhere(workflow, PARTIAL_SHARE), step
        self._evidence, self._askable = evidence[:, None] * TRUST[:, None], askable
        self._unanswered = hmm.forward_backward(*self._model, self._evidence)[1]
        self.start_again(np.arange(evidence.shape[-1]))

    def start_again(self, numbers: np.ndarray) -> None:
        """`numbers` has the number that each of the model's phases goes by. Some may share one."""
        self._numbers = numbers
        self.answers: dict[int, int | None] = {}
        self.confirmed, self._placed = set[int](), set[int]()
        self._found: tuple[np.ndarray, list[int]] | None = None

    def answer(self, tick: int, phase: int | None, confirmed: bool = False) -> None:
        is_asked_again = self._found is not None and tick in self._found[1]
        if confirmed or is_asked_again or self.answers.get(tick, -1) == phase:
            self.confirmed.add(tick)
        self.answers[tick], self._found = phase, None

    def boundary(self, tick: int, before: int, after: int) -> None:
        for side, phase in ((max(tick - 1, 0), before), (tick, after)):
            self.answer(side, phase, confirmed=True)
            self._placed.add(side)

    def take_back(self, tick: int) -> None:
        self.answers.pop(tick, None)
        self.confirmed.discard(tick)
        self._placed.discard(tick)
        self._found = None

    def _update(self) -> tuple[np.ndarray, list[int]]:
        count = self._numbers.max() + 1
        given = {tick: phase for tick, phase in self.answers.items() if phase is not None}
        likelihoods = np.ones((len(self._evidence), count))
        for tick, phase in given.items():
            slip = _SLIP_TWICE if tick in self.confirmed else _SLIP
            likelihoods[tick] = np.where(np.arange(count) == phase, 1, slip / count)
        # One phase that the pictures missed must not discredit them everywhere. A placed boundary
        # may, or they would leave it as an island.
        lenient, placed = np.maximum(likelihoods, _MISSED), list(self._placed)
        lenient[placed] = likelihoods[placed]
        both = np.log(np.stack([likelihoods, lenient], 1))[:, :, None, self._numbers]
        members, foreseen = hmm.forward_backward(*self._model, self._evidence[:, None] + both)
        mixed = softmax(np.log(TRUST_PRIOR) + foreseen[1] - self._unanswered) @ members[:, 0]
        mixed = mixed @ np.eye(count)[self._numbers]
        without = mixed / likelihoods
        doubted = [
            tick
            for tick, phase in given.items()
            if tick not in self.confirmed
            and without[tick, phase] < _SURPRISING * without[tick].sum()
        ]
        for tick, phase in given.items():  # Even an answer that is disbelieved holds at its moment.
            mixed[tick] = np.arange(count) == phase
        return mixed, doubted

    @property
    def found(self) -> tuple[np.ndarray, list[int]]:
        """Each tick's probabilities, and the answers that are to be asked again."""
        self._found = self._found or self._update()
        return self._found

    @property
    def expected_accuracy(self) -> float:
        probabilities, doubted = self.found
        mean = probabilities[self._askable].max(axis=1).sum() / max(self._askable.sum(), 1)
        return float(min(mean, _NEARLY_DONE) if doubted else mean)

    def next_question(self) -> int | None:
        """In the stretch between answers with the most expected error, the tick that halves it."""
        probabilities, doubted = self.found
        errors, is_open = (1 - probabilities.max(axis=1)) * self._askable, self._askable.copy()
        reach = math.ceil(_NEAR_SHARE * len(errors))
        for tick, phase in self.answers.items():
            near = reach * (phase is None)
            is_open[max(tick - near, 0) : tick + near + 1] = False
        if not is_open.any() or (doubted and self.expected_accuracy >= _NEARLY_DONE):
            return next(iter(doubted), None)
        given = sorted(tick for tick, phase in self.answers.items() if phase is not None)
        stretches = [x for x in np.split(np.arange(len(errors)), given) if is_open[x].any()]
        ticks = max(stretches, key=lambda its: errors[its] @ is_open[its])
        middle = ticks[np.searchsorted(sums := errors[ticks].cumsum(), sums[-1] / 2)]
        ticks = ticks[is_open[ticks]]
        return int(ticks[np.abs(ticks - middle).argmin()])


class Review:
    """Made by a phase model's `review`, or by `review_by_order`. Times are in seconds.

    Attributes:
        labels: The phases that an answer may name.
        seconds, step: How long the recording lasts, and an answer's moment.
    """

    def __init__(
        self, start: Timeline, workflow: hmm.PhaseHmm, step: float, evidence: np.ndarray
    ) -> None:
        pooled, stride = hmm.pool_ticks(evidence, _MOST_TICKS)
        self.seconds = float(start.edges[-1])
        self._start, self.labels, self.step = start, list(start.main.labels), stride * step
        self._times = step_times_ms(round(1000 * self.seconds), step)[::stride] / 1000
        askable = ~np.isnan(start.main.at(self._times)[:, 0])
        self._guide = Guide(workflow, self.step, pooled, askable)

    def _tick(self, time: float) -> int:
        if not 0 <= time <= self.seconds:
            raise UserError(f"The time is {time:g} s. Give one from 0 to {self.seconds:g}.")
        return int(np.searchsorted(self._times, time, "right")) - 1

    def _phase(self, label: str) -> int:
        if (found := find_label(label, self.labels)) is None:
            raise unknown("phase", label, self.labels)
        return self.labels.index(found)

    def next_question(self) -> float | None:
        """The moment to ask about, or None if nothing is left to ask."""
        tick = self._guide.next_question()
        return None if tick is None else float(self._times[tick])

    def answer(self, time: float, label: str | None, confirmed: bool = False) -> None:
        """The phase at any moment, or None for "cannot tell". It replaces an earlier one there.

        One that is `confirmed` is never doubted.
        """
        phase = None if label is None else self._phase(label)
        self._guide.answer(self._tick(time), phase, confirmed)

    def boundary(self, time: float, before: str, after: str) -> None:
        """A change of phase that a person has placed. It counts as an answer on both sides."""
        self._guide.boundary(self._tick(time), self._phase(before), self._phase(after))

    def take_back(self, time: float) -> None:
        """Forgets the answer at that moment."""
        self._guide.take_back(self._tick(time))

    def start_again(self, names: Mapping[str, str] | None = None) -> None:
        """Forgets every answer. `names` renames the model's phases, and may merge some."""
        called = [(names or {}).get(label, label) for label in self._start.main.labels]
        self.labels = list(dict.fromkeys(called))
        self._guide.start_again(np.array([self.labels.index(name) for name in called]))

    @property
    def answers(self) -> dict[float, str | None]:
        """By the start of their steps."""
        return {
            float(self._times[tick]): None if phase is None else self.labels[phase]
            for tick, phase in self._guide.answers.items()
        }

    @property
    def expected_accuracy(self) -> float:
        """The share of the time with a phase that is expected to be right."""
        return self._guide.expected_accuracy

    @property
    def timeline(self) -> Timeline:
        """Given the answers so far. Its settings say how many there were."""
        start, rows = self._start, np.searchsorted(self._times, self._start.edges[:-1], "right") - 1
        values = np.where(start.main.known[:, None], self._guide.found[0][rows], np.nan)
        main = dataclasses.replace(start.main, labels=self.labels, values=values)
        return start.with_phases(main, answers=len(self._guide.answers)).following(start)


def review_by_order(
    video: VideoSource, labels: Sequence[str], labelled: Iterable[Sequence[Segment]] = ()
) -> Review:
    """A review with no model, which reads no frame.

    Args:
        video: A video, a folder of frames, a `Case`, or a list of consecutive files.
        labels: The phases, in their usual order.
        labelled: The segments of other operations, which show the order and the durations.
    """
    if len(labels) < 2:
        raise UserError("A guided review needs two or more phases, in their usual order.")
    source, count = VideoFrames(video), len(labels)
    seconds = source.duration_ms / 1000
    operations = [hmm.Visits(np.arange(count), np.full(count, seconds / count))]
    for segments in labelled:
        known = [each for each in segments if each.label in labels]
        runs = [list(run) for _, run in itertools.groupby(known, lambda each: each.label)]
        visits = [(labels.index(str(x[0].label)), x[-1].end - x[0].start) for x in runs]
        operations += [hmm.Visits(*map(np.array, zip(*visits, strict=True)))] if visits else []
    step = 1.0 if seconds > 600 else 0.2
    edges = np.append(step_times_ms(source.duration_ms, step) / 1000, seconds)
    nothing = np.zeros((len(edges) - 1, count))
    start = Timeline(source.case, {PHASES: Track(labels, edges, nothing, True)}, {"step": step})
    return Review(start, hmm.fit_hmm(operations, count), step, nothing)


def simulated_review(
    guide: Guide, truth: np.ndarray, counts: Sequence[int], given: np.ndarray | None = None
) -> list[tuple[float, float]]:
    """The accuracy and the expected accuracy after each of `counts` answers, which are the truth.

    `truth` has each tick's phase. The first answer at a tick is from `given`, if that differs.
    """
    found, known = [], truth >= 0
    for count in range(max(counts) + 1):
        if count in counts:
            right = guide.found[0].argmax(axis=1)[known] == truth[known]
            found.append((float(right.mean()), guide.expected_accuracy))
        if count < max(counts) and (tick := guide.next_question()) is not None:
            guide.answer(
                tick, int((truth if given is None or tick in guide.answers else given)[tick])
            )
    return found
