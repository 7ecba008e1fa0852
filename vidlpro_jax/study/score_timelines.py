"""Scores one set of timelines against another, at every labelled second."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_instruments
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.quantities import clock_time
from surgical_jax.timeline.timeline import CORRECTED, MODEL, REVIEWED, Timeline
from surgical_jax.timeline.track import INSTRUMENTS, PHASES
from vidlpro_jax.evaluation.scoring import Compared, score_tracks
from vidlpro_jax.study.agreement import differences
from vidlpro_jax.study.reading import instrument_tracks, read_timelines

# Labels often run to the next whole second, and a header's duration is a few frames out.
_END_TOLERANCE_SECONDS = 2


def _partner(video: Path, others: Iterable[Path]) -> Path | None:
    """The same file, or else the one of that name: a timeline may come from another machine."""
    alike = [other for other in others if operation_key(other.stem) == operation_key(video.stem)]
    same = [other for other in alike if other.resolve() == video.resolve()]
    if len(alike) > 1 and not same:
        alike = [other for other in alike if other.parent.name == video.parent.name]
        if len(alike) != 1:
            raise UserError(f"Several videos are named {video.stem}. Give them distinct names.")
    return next(iter(same or alike), None)


def _seconds(truth: Timeline, predicted: Timeline, partial: bool) -> np.ndarray:
    """The labelled seconds to score. A rater, unlike a model, may start late or stop early."""
    name, true_end, (first, stop) = truth.case.name, truth.edges[-1], predicted.edges[[0, -1]]
    if math.isinf(min(true_end, stop)):
        raise UserError(f"The last row of {name} has no end in the labels or the timeline. Add it.")
    times = np.arange(stop if math.isinf(true_end) else true_end)
    times = times[truth.main.labels_at(times) != ""]
    missed = (times < first - _END_TOLERANCE_SECONDS) | (times >= stop + _END_TOLERANCE_SECONDS)
    if missed.any() and not partial and predicted.source == MODEL:
        raise UserError(
            f"The timeline leaves out {missed.sum():,} labelled seconds of {name}, from "
            f"{clock_time(1000 * times[missed][0])}. Check that both are of the same video, or "
            "pass --partial to score the seconds that they share."
        )
    return times[((times >= first) & (times < stop)) | (missed & (not partial))]


def score_timelines(
    truth: Path,
    timelines: Sequence[Timeline],
    *,
    footage: Footage | None = None,
    instruments: Path | None = None,
    dataset: str | None = None,
    partial: bool = False,
    relaxed_seconds: float = 0,
) -> dict[str, Any]:
    """`sequence_scores` and `differences`, with `notes`, and the tracks that both sides have."""
    footage = footage or Footage()
    actual = {each.case.path: each for each in read_timelines(truth, footage, dataset)}
    guessed = {each.case.path: each for each in timelines}
    pairs = {path: found for path in guessed if (found := _partner(path, actual))}
    if not pairs:
        raise UserError(
            f"The timelines are of {some_of(p.name for p in guessed)}, and {truth} labels "
            f"{some_of(p.name for p in actual)}. Give each video the same name in both."
        )
    if len(set(pairs.values())) < len(pairs):
        raise UserError("Several timelines are of videos with one name. Give them distinct names.")
    in_view = {k: x.tracks[INSTRUMENTS] for k, x in actual.items() if INSTRUMENTS in x.tracks}
    if instruments:
        phases = [label for each in actual.values() for label in each.main.labels]
        in_view = instrument_tracks(read_instruments(instruments.absolute(), footage, phases))
    videos, notices = {}, list[str]()
    # A viewer's correction is a person's work, so scoring it would flatter the model.
    if corrected := sum(guessed[path].source in (CORRECTED, REVIEWED) for path in pairs):
        notices.append(f"Corrected by a person: {corrected} of {len(pairs)} predicted timelines.")
    for path, labelled in pairs.items():
        one, other = actual[labelled], guessed[path]
        true, predicted = {PHASES: one.main, **one.others}, {PHASES: other.main, **other.others}
        true.pop(INSTRUMENTS, None)
        if its := _partner(labelled, in_view):
            true[INSTRUMENTS] = in_view[its]
        notices += [
            f"Not scored, as only the truth has it: the track {x}."
            for x in true.keys() - predicted.keys() - {INSTRUMENTS}
        ]
        if len(seconds := _seconds(one, other, partial)):
            videos[one.case.name] = Compared(seconds, true, predicted)
        else:
            notices.append(f"Not scored, for lack of a second on both sides: {labelled.name}.")
        notices += [*one.notices, *other.notices]
    if not videos:
        raise UserError("The truth and the predictions have no second in common.")
    lacking = {
        "predictions": actual.keys() - pairs.values(),
        "truth": guessed.keys() - pairs.keys(),
    }
    notes = [*footage.notes, *(each.reason for each in footage.skipped), *notices]
    notes += [
        f"Not scored, for lack of {what}: {some_of(sorted(path.name for path in paths))}."
        for what, paths in lacking.items()
        if paths
    ]
    videos = dict(sorted(videos.items()))
    results = score_tracks(videos, relaxed_seconds=relaxed_seconds)
    if instruments and "instruments" not in results:
        raise UserError(f"No timeline of a video in {instruments} has instruments.")
    results |= differences({k: (x.truth[PHASES], x.predicted[PHASES]) for k, x in videos.items()})
    return results | {"notes": list(dict.fromkeys(notes + results["notes"]))}
