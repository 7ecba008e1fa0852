"""An operation's timeline in a size that does not grow with it, so that thousands fit in memory."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vidlpro_jax.inference.ribbons import NO_SIGNAL

RIBBON_COLUMNS = 600
# A shorter share of an operation is a flicker, and no step in its order, if its phase lasts longer
# elsewhere. So a phase that is simply brief still counts.
_LEAST_VISIT = 0.005


@dataclasses.dataclass(frozen=True)
class Summary:
    """Times are in seconds.

    Attributes:
        phases: The time in each phase, which may be 0.
        unphased: The time with no phase, by its cause. With `phases`, it adds up to `seconds`.
        order: The phases as they follow each other, without flickers, each with its start.
        changes: How often the phase changes, flickers included.
        confidence: The mean over the time that has a phase.
        lost: The time that damage or a cut has taken.
        doubtful_parts: The names of the files that may have lost an end of unknown length.
        ribbon: For equal stretches, the position in `phases` and then `unphased` of their label.
    """

    name: str
    seconds: float
    phases: dict[str, float]
    unphased: dict[str, float]
    order: list[tuple[str, float]]
    changes: int
    confidence: float | None
    lost: float
    doubtful_parts: list[str]
    ribbon: np.ndarray


def _without_repeats(segments: Sequence[Mapping[str, Any]]) -> list[tuple[str, float]]:
    return [
        (each["label"], each["start"])
        for index, each in enumerate(segments)
        if not index or each["label"] != segments[index - 1]["label"]
    ]


def _without_flickers(segments: Sequence[Any], seconds: float) -> list[Any]:
    lengths = [each["end"] - each["start"] for each in segments]
    longest = {segments[index]["label"]: index for index in np.argsort(lengths, kind="stable")}
    return [
        each
        for index, each in enumerate(segments)
        if lengths[index] >= _LEAST_VISIT * seconds or longest[each["label"]] == index
    ]


def summarise(name: str, timeline: Mapping[str, Any]) -> Summary:
    """From the content of timeline.json."""
    segments, seconds = timeline["segments"], timeline["segments"][-1]["end"]
    # Whole milliseconds add up exactly.
    phases, unphased = dict.fromkeys(timeline["prompts"], 0), collections.Counter[str]()
    columns, codes = {label: column for column, label in enumerate(phases)}, []
    for each in segments:
        length = round(1000 * each["end"]) - round(1000 * each["start"])
        if each["label"] is None:
            cause = each.get("note") or NO_SIGNAL
            unphased[cause] += length
            codes.append(len(phases) + list(unphased).index(cause))
        else:
            phases[each["label"]] += length
            codes.append(columns[each["label"]])
    labelled = [each for each in segments if each["label"] is not None]
    lengths = np.array([each["end"] - each["start"] for each in labelled])
    middles = (np.arange(RIBBON_COLUMNS) + 0.5) * seconds / RIBBON_COLUMNS
    shown = np.searchsorted([each["start"] for each in segments], middles, "right") - 1
    confidences = [each["confidence"] for each in labelled]
    return Summary(
        name,
        seconds,
        phases={label: length / 1000 for label, length in phases.items()},
        unphased={cause: length / 1000 for cause, length in unphased.items()},
        order=_without_repeats(_without_flickers(labelled, seconds)),
        changes=max(len(_without_repeats(labelled)) - 1, 0),
        confidence=float(np.average(confidences, weights=lengths)) if lengths.sum() else None,
        lost=sum(gap["end"] - gap["start"] for gap in timeline["gaps"]),
        doubtful_parts=[Path(x["file"]).name for x in timeline.get("parts", ()) if x["warning"]],
        ribbon=np.array(codes, np.uint8)[shown],
    )
