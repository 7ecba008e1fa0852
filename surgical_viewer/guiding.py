"""Guided review: the timeline and the next question that follow from a case's stored answers."""

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import if_cached
from surgical_jax.media.spans import Segment, total_seconds
from surgical_jax.timeline.track import UNFAMILIAR
from surgical_viewer.answers import Answer
from surgical_viewer.catalogue import ListedCase
from surgical_viewer.viewer import Viewer
from vidlpro_jax.labels.naming import distinct
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.phases.review import Review, review_by_order

_KEPT = 8  # Reviews and outcomes in memory.
Made = TypeVar("Made")


class Outcome(NamedTuple):
    """`without_pictures` says why it goes by the order of the phases alone, if it does."""

    segments: list[Segment]
    question: float | None
    expected_accuracy: float
    step: float
    without_pictures: str


def _as_placed(segments: list[Segment], answers: Sequence[Answer], step: float) -> list[Segment]:
    """A review counts in steps, but a boundary must stay exactly where the user put it."""
    for time, label, before, _ in (each for each in answers if each.before):
        for index in range(1, len(segments)):
            left, right = segments[index - 1 : index + 1]
            is_near = right.start <= time < min(right.start + step, right.end)
            if is_near and (left.label, right.label) == (before, label):
                segments[index - 1 : index + 1] = (
                    left._replace(end=time),
                    right._replace(start=time),
                )
    return segments


def _replay(review: Review, names: Mapping[str, str], answers: Sequence[Answer]) -> None:
    review.start_again(names)
    for given, label, before, confirmed in answers:
        time = min(given, review.seconds)  # A model's timeline may end a step early.
        if before and label:
            review.boundary(time, before, label)
        else:
            review.answer(time, label, confirmed)


class GuidedReviews:
    """All that it holds can be made again from the answers, so a restart loses nothing."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self._lock = viewer, threading.Lock()
        self._made: dict[Hashable, Any] = {}  # The latest used is last.

    def _kept(self, key: Hashable, make: Callable[[], Made]) -> Made:
        self._made[key] = self._made.pop(key) if key in self._made else make()
        self._made = dict(list(self._made.items())[-_KEPT:])
        return self._made[key]

    def _by_model(self, listed: ListedCase, model: PhaseModel) -> tuple[Review, list[Segment]]:
        """And its segments before any answer. Reading is slow, and left to the background."""
        session, readings = self._viewer.session, self._viewer.readings
        if readings.state(listed) == "read":
            options: dict[str, Any] = {"cache": session.cache, "screen": session.screener}
            if review := if_cached(lambda p: model.review(listed.case, progress=p, **options)):
                return review, review.timeline.segments
            readings.read_for_review(listed)
        raise UserError("The review starts once the model has read this case.")

    def _by_order(
        self, listed: ListedCase, named: Sequence[str], predicted: Sequence[Segment] = ()
    ) -> Review:
        """The reviewed cases show the usual order and lengths, and so does what was `predicted`."""
        viewer = self._viewer
        corrections, phases = viewer.corrections(), distinct([*viewer.phases(), *named])
        others = (x for x in viewer.catalogue if x is not listed and x.id in corrections)
        labelled = (
            corrections[x.id].within(x.seconds) for x in others if corrections[x.id].reviewed
        )
        return self._kept(
            (listed.id, listed.footage, viewer.labels.generation, tuple(phases), tuple(predicted)),
            lambda: review_by_order(listed.case, phases, [predicted, *labelled]),
        )

    def _choose(self, listed: ListedCase, named: list[str]) -> tuple[Review, dict[str, str], str]:
        """The review, what the user calls its phases, and why it sees no pictures."""
        model = self._viewer.models.get(self._viewer.settings.source or "")
        if not isinstance(model, PhaseModel):
            return self._by_order(listed, named), {}, "No phase model is in use."
        review, segments = self._kept(
            (listed.id, listed.footage, model.fingerprint),
            functools.partial(self._by_model, listed, model),
        )
        names = self._viewer.labels.model_names(model.labels, model.fingerprint)
        predicted = [x._replace(label=names[x.label]) for x in segments if x.label]
        if total_seconds([x for x in segments if x.note == UNFAMILIAR]) >= total_seconds(predicted):
            return self._by_order(listed, named), {}, "The model does not know this footage."
        known = distinct(names.values())
        if lacking := distinct([*known, *named])[len(known) :]:
            why = f"The model does not know “{lacking[0]}”."
            return self._by_order(listed, named, predicted), {}, why
        return review, names, ""

    def outcome(self, listed: ListedCase, answers: tuple[Answer, ...]) -> Outcome:
        """Raises a UserError that says what is missing, while the review cannot start."""
        named = [name for each in answers for name in (each.label, each.before) if name]
        outside = tuple(self._viewer.readings[listed].outside or ())

        def work_out() -> Outcome:
            _replay(review, names, answers)
            segments = _as_placed(
                review.timeline.main.without(outside).segments(), answers, review.step
            )
            question, accuracy = review.next_question(), review.expected_accuracy
            return Outcome(segments, question, accuracy, review.step, why)

        with self._lock:
            review, names, why = self._choose(listed, named)
            return self._kept((review, tuple(names.items()), answers, outside, why), work_out)
