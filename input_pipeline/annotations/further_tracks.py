"""The tracks beside the phases, such as steps, actions and events: their names, kinds and values.

The name "events: bleeding" is a lane. It labels that one event, and says nothing of the others.
"""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from input_pipeline.annotations.spans import Annotation
from input_pipeline.annotations.tracks import fault_as_phases, one_at_a_time
from input_pipeline.clips.manifest import read_span
from input_pipeline.phases.instruments import NONE, NOT_LABELLED, means_none, overlapping_track
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment, spans_where
from surgical_jax.tables.labels import FirstSpelling
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, REASONS, STEPS, TRIPLETS, Track

# The words by which a name, such as "Surgical steps", is known for one of the usual tracks.
_WORDS = {
    INSTRUMENTS: "instrument|tool",
    PHASES: "phase|fase",
    STEPS: "step",
    "stage": "stage",
    TRIPLETS: "triplet",
    "actions": "action",
    "events": "event",
}
EXCLUSIVE, OVERLAPPING = (STEPS, "stage"), (TRIPLETS, "actions", "events")
MOMENT_MS = 1000  # How long a single moment is taken to last.
MOST_LABELS, _LONGEST_NAME = 200, 40

TracksByVideo = dict[Path, dict[str, Track]]


def usual_track(name: str) -> str:
    """One of the usual tracks, or ""."""
    words = (k for k, x in _WORDS.items() if re.search(rf"(?i)(?<![a-z])({x})s?(?![a-z])", name))
    return next(words, "")


def split_lane(name: str) -> tuple[str, str]:
    """The track, by a name that can also be a file's, and the label if this is a lane."""
    track, _, label = name.partition(": ")
    track = unicodedata.normalize("NFKC", track)
    plain = re.sub(r"\W+", "_", track.removesuffix(".name").casefold())[:_LONGEST_NAME].strip("_")
    plain += "_track" * (plain in ("timeline", *REASONS))
    return usual_track(track) or plain or PHASES, label.strip()


def lane_name(track: str, label: str) -> str:
    return f"{track}: {label}" if label else track


def _is_exclusive(track: str, spans: Sequence[Annotation]) -> bool:
    if track in (INSTRUMENTS, *OVERLAPPING) or any(split_lane(x.track)[1] for x in spans):
        return False
    if track not in EXCLUSIVE:
        labels = {span.label for span in spans}
        is_plain = len(labels) > 1 and not any(means_none(x) or "|" in x for x in labels)
        return is_plain and not fault_as_phases(track, spans)
    try:
        return bool(one_at_a_time(spans))
    except UserError:
        return False


def settled(spans: Iterable[Annotation], notes: list[str]) -> tuple[list[Annotation], set[str]]:
    """The spans under their tracks' plain names, and which of those tracks are exclusive."""
    by_track, found, exclusive = collections.defaultdict(list), list[Annotation](), set[str]()
    for span in spans:
        by_track[split_lane(span.track)[0]].append(span)
    for track, its in by_track.items():
        if _is_exclusive(track, its):
            exclusive.add(track)
            its, remarks = one_at_a_time(its)
            notes += [f"In the track {track}: {remark}" for remark in remarks]
        else:
            its = [
                x._replace(end_ms=x.end_ms or x.start_ms + MOMENT_MS, label=label.strip())
                for x in its
                for label in filter(str.strip, x.label.split("|"))
            ]
        if len({span.label for span in its}) > MOST_LABELS:
            notes.append(f"Left out the track {track}, which has over {MOST_LABELS} labels.")
        else:
            found += [x._replace(track=lane_name(track, split_lane(x.track)[1])) for x in its]
    return found, exclusive


def as_tracks(rows: Iterable[Row], exclusive: set[str]) -> TracksByVideo:
    """From rows of `settled` spans. A track has the same labels in every video."""
    lanes: dict[tuple[Path, str], dict[str, list[Segment]]] = collections.defaultdict(dict)
    labels = collections.defaultdict[str, dict[str, None]](dict)
    spellings = collections.defaultdict[str, FirstSpelling](FirstSpelling)
    for row in rows:
        (track, lane), (start, end) = split_lane(row.text("track")), read_span(row)
        label, lane = spellings[track](row.text("label")), lane and spellings[track](lane)
        is_mark = label == NOT_LABELLED or (track not in exclusive and means_none(label))
        labels[track] |= dict.fromkeys(filter(None, (lane, label * (not is_mark))))
        segment = Segment(start / 1000, (end or math.inf) / 1000, label)
        lanes[row.path("video"), track].setdefault(lane, []).append(segment)
    found: TracksByVideo = collections.defaultdict(dict)
    for (video, track), its in lanes.items():
        if (names := list(labels[track])) and track in exclusive:
            found[video][track] = Track.of((x for x in its[""] if x.label in names), names)
        elif names:
            found[video][track] = overlapping_track(its, names)
    return dict(found)


def lanes_of(name: str, track: Track) -> dict[str, list[Segment]]:
    """A track as labels that follow each other. An overlapping one has a lane for each label."""
    if track.exclusive:
        return {name: [Segment(*each[:3]) for each in track.segments() if each.label]}
    return {
        lane_name(name, label): sorted(
            Segment(*span, its)
            for its, chosen in ((label, values >= 0.5), (NONE, values < 0.5))
            for span in spans_where(chosen, track.edges)
        )
        for label, values in track.columns().items()
    }
