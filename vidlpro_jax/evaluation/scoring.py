"""The one scorer of timelines: predicted tracks against true ones, at the labelled times."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.tables.labels import FirstSpelling, find_label
from surgical_jax.tables.quantities import counted
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, TRIPLETS, Track
from vidlpro_jax.evaluation.instrument_metrics import instrument_scores
from vidlpro_jax.evaluation.sequence_metrics import sequence_scores
from vidlpro_jax.evaluation.triplet_metrics import are_triplets, triplet_scores
from vidlpro_jax.prompts import MAX_CLASSES

NO_PHASE = "(no phase)"
_CONFIDENCE_BINS = 10


class Compared(NamedTuple):
    """One video's tracks by name, and the ascending `seconds` at which they are scored."""

    seconds: np.ndarray
    truth: Mapping[str, Track]
    predicted: Mapping[str, Track]


def calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The expected calibration error over ten equal ranges of confidence, and those ranges."""
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    rows = [
        {
            "count": int((bins == index).sum()),
            "confidence": float(confidence[bins == index].mean(dtype=float)),
            "accuracy": float(right[bins == index].mean()),
        }
        for index in np.unique(bins)
    ]
    error = sum(row["count"] * abs(row["confidence"] - row["accuracy"]) for row in rows)
    return {
        "error": error / len(right),
        "confidence": float(confidence.mean(dtype=float)),
        "bins": rows,
    }


def _spelt_alike(
    truth: list[str], predicted: list[str]
) -> tuple[list[str], list[str], list[str], list[str]]:
    """Both sides in the truth's spelling, all their labels, and notes on what does not fit."""
    if not truth:
        raise UserError("The truth and the predictions have no frame in common.")
    truth, notes = list(map(functools.cache(FirstSpelling()), truth)), []
    true_labels, guesses = list(dict.fromkeys(truth)), list(dict.fromkeys(predicted))
    spelling = {label: find_label(label, true_labels) or label for label in guesses}
    strange = [label for label in guesses if spelling[label] not in true_labels]
    if len(strange) == len(guesses) and truth[0].isdecimal() != predicted[0].isdecimal():
        raise UserError(
            f"The truth has labels such as {truth[0]!r} and the predictions such as "
            f"{predicted[0]!r}. Use names in both, or say whose ids these are with --dataset."
        )
    if blank := predicted.count(NO_PHASE):
        notes.append(f"Counted as wrong: {counted(blank, 'labelled second')} with no prediction.")
    if unexplained := [label for label in strange if label != NO_PHASE]:
        notes.append(
            f"Predicted and never true: {some_of(unexplained)}. Check that both sides number or "
            "name their classes alike."
        )
    labels = [*true_labels, *strange]
    if all(label.isdecimal() for label in labels):
        labels.sort(key=int)
    return truth, [spelling[label] for label in predicted], labels, notes


def phase_track(segments: Iterable[Segment]) -> Track:
    """From a user's file."""
    segments = list(segments)
    if len({each.label for each in segments}) > MAX_CLASSES:
        raise UserError(
            f"There are over {MAX_CLASSES} classes. The second column must be the phase."
        )
    return Track.of(segments)


def _overlapping_scores(videos: Mapping[str, Compared], name: str) -> dict[str, Any] | None:
    """A true label that is never predicted scores 0. None unless some true label holds."""
    both = {k: x for k, x in videos.items() if name in x.truth.keys() & x.predicted.keys()}
    labels: list[str] = []
    # A triplet that is never true still speaks for its instrument, verb and target.
    sides = [x.truth for x in both.values()] + [
        x.predicted for x in both.values() if name == TRIPLETS
    ]
    for own in dict.fromkeys(tuple(side[name].labels) for side in sides):
        labels += [label for label in own if not find_label(label, labels)]
    present = [x.truth[name].with_labels(labels, np.nan).at(x.seconds) for x in both.values()]
    if not any((rows == 1).any() for rows in present):
        return None
    chances = [x.predicted[name].with_labels(labels, 0).at(x.seconds) for x in both.values()]
    numbers = np.repeat(np.arange(len(both)), [len(rows) for rows in present])
    arrays = np.nan_to_num(np.vstack(present), nan=-1), np.nan_to_num(np.vstack(chances)), numbers
    scores, names = instrument_scores(*arrays, labels), list(both)
    scores["by_video"] = {names[int(number)]: row for number, row in scores["by_video"].items()}
    if name == TRIPLETS and are_triplets(labels):
        scores["components"] = triplet_scores(*arrays, labels)
    return scores


def _track_scores(videos: Mapping[str, Compared], name: str) -> dict[str, Any] | None:
    """An exclusive track is scored as phases are, where the truth has it."""
    if not all(x.truth[name].exclusive for x in videos.values() if name in x.truth):
        return _overlapping_scores(videos, name)
    own = {
        video: Compared(known, {PHASES: truth[name]}, {PHASES: predicted[name]})
        for video, (seconds, truth, predicted) in videos.items()
        if name in truth.keys() & predicted.keys()
        and len(known := seconds[truth[name].labels_at(seconds) != ""])
    }
    return score_tracks(own) if own else None


def score_tracks(
    videos: Mapping[str, Compared],
    labels: Sequence[str] = (),
    relaxed_seconds: float = 0,
    calibrated: bool = False,
) -> dict[str, Any]:
    """`sequence_scores`, with `instruments` and further `tracks` where both sides have them.

    Args:
        labels: The phases. Without them the two sides may spell them differently, and the result
            has `notes`.
        calibrated: Also scores the predictions' confidence, as `calibration`.
    """
    names, each = list(videos), list(videos.values())
    numbers = np.repeat(np.arange(len(each)), [len(video.seconds) for video in each])

    def named(scores: dict[str, Any]) -> dict[str, Any]:
        """Videos are scored by number, which is much quicker than by name."""
        by_video = {names[int(number)]: row for number, row in scores["by_video"].items()}
        relaxed = {"relaxed": named(scores["relaxed"])} if "relaxed" in scores else {}
        return scores | {"by_video": by_video} | relaxed

    truth = [x for video in each for x in video.truth[PHASES].labels_at(video.seconds)]
    guesses = [x or NO_PHASE for v in each for x in v.predicted[PHASES].labels_at(v.seconds)]
    scores: dict[str, Any] = {}
    if not labels:
        truth, guesses, labels, scores["notes"] = _spelt_alike(truth, guesses)
    times_ms = np.rint(1000 * np.concatenate([video.seconds for video in each]))
    scores |= named(sequence_scores(truth, guesses, numbers, labels, times_ms, relaxed_seconds))
    if calibrated:
        confidence = np.concatenate([v.predicted[PHASES].at(v.seconds).max(axis=1) for v in each])
        scores["calibration"] = calibration(confidence, np.array(truth, object) == guesses)
    if found := _overlapping_scores(videos, INSTRUMENTS):
        scores["instruments"] = found
    further = dict.fromkeys(name for video in each for name in video.truth)
    tracks = {x: _track_scores(videos, x) for x in further if x not in (PHASES, INSTRUMENTS)}
    return scores | ({"tracks": found} if (found := {k: x for k, x in tracks.items() if x}) else {})
