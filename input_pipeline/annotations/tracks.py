"""Chooses which of an export's tracks hold the phases and which the instruments."""

import collections
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from input_pipeline.annotations.spans import Annotation, Declared, Found
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError, unknown
from surgical_jax.tables.labels import FirstSpelling, label_key
from surgical_jax.tables.quantities import MAX_SECONDS, clock_time, counted

INSTRUMENT_NAME = re.compile(r"instrument|tool", re.IGNORECASE)
# Best first: where a study labels both, steps are the parts of phases. CVAT's tags label frames.
PHASE_NAMES = (r"phase|fase", r"step|stage|workflow", r"^tags$")
NAMES_PHASES = re.compile("|".join(PHASE_NAMES[:2]), re.IGNORECASE)
# Such a label says nothing by itself: an attribute or a modifier names the phase or the instrument.
GENERIC_LABEL = re.compile(r"(surgical.?)?(phase|step|stage|instrument|tool)s?", re.IGNORECASE)
# Other raters' tracks, free text, and CVAT's shapes with their attributes.
_NO_FURTHER_TRACK = re.compile(
    r"phase|fase|note|comment|remark|transcri|speech|^shapes$|\.(?!name$)", re.IGNORECASE
)
# Spans that are drawn with a mouse, or ended by a key, miss each other by this much.
LONGEST_OVERLAP_MS, _LONGEST_GAP_MS = 2000, 100


def usable(spans: Iterable[Annotation]) -> Iterator[Annotation]:
    """Those with a label and some time in their video."""
    for span in spans:
        if max(span.start_ms, span.end_ms or 0) > 1000 * MAX_SECONDS:
            raise UserError(f"{span.where} is not within {MAX_SECONDS // 3600} hours.")
        start, label = max(span.start_ms, 0), " ".join(span.label.split())
        if label and (span.end_ms is None or span.end_ms > start):
            yield span._replace(start_ms=start, label=label)


def _by_video(spans: Iterable[Annotation]) -> Iterable[list[Annotation]]:
    videos = collections.defaultdict(list)
    for span in spans:
        videos[span.video].append(span)
    return (sorted(its, key=lambda s: (s.start_ms, s.end_ms or 0)) for its in videos.values())


def _overlap(earlier: Annotation, later: Annotation) -> UserError:
    return UserError(
        f"{later.where}: {later.label!r} starts at {clock_time(later.start_ms)}, during "
        f"{earlier.label!r} ({earlier.source.name}, {earlier.place}). Each moment can have one "
        "phase only."
    )


def _mark_end(mark: Annotation, following: Annotation | None) -> int | None:
    """A mark lasts until the next, unless nobody watched what lies between."""
    stop = mark.watched[1]
    if following and (stop is None or following.watched[0] <= stop):
        return following.start_ms
    return stop


def one_at_a_time(
    spans: Sequence[Annotation], by_hand: bool = True
) -> tuple[list[Annotation], list[str]]:
    """The spans as each video's phases, end to end where they nearly meet, and what was changed."""
    lasting = [span for span in spans if span.end_ms is not None]
    phases: list[Annotation] = []
    trimmed, longest_gap = 0, _LONGEST_GAP_MS * by_hand
    for its in _by_video(lasting or spans):
        if not lasting:
            pairs = itertools.zip_longest(its, its[1:])
            its = [mark._replace(end_ms=_mark_end(mark, following)) for mark, following in pairs]
        first, *rest = its
        phases.append(first)
        for span in rest:
            before = phases[-1]
            end = span.start_ms if before.end_ms is None else before.end_ms
            if span.label == before.label and span.start_ms <= end + longest_gap:
                phases[-1] = before._replace(end_ms=span.end_ms and max(end, span.end_ms))
                continue
            within = span.start_ms == before.start_ms or end >= (span.end_ms or end + 1)
            if within or end - span.start_ms > LONGEST_OVERLAP_MS:
                raise _overlap(before, span)
            if span.start_ms <= end + longest_gap:
                phases[-1] = before._replace(end_ms=span.start_ms)
            trimmed += end - span.start_ms > _LONGEST_GAP_MS
            phases.append(span)
    notes = []
    if not lasting:
        notes.append("The labels mark single moments, so each is taken to last until the next.")
    elif len(lasting) < len(spans):
        notes.append(f"Left out: {counted(len(spans) - len(lasting), 'label')} of one moment.")
    if trimmed:
        notes.append(f"{counted(trimmed, 'phase')} ran briefly into the next, and now end there.")
    return phases, notes


def fault_as_phases(name: str, spans: Sequence[Annotation]) -> str:
    """Why a track whose name does not tell is not taken for the phases, or ""."""
    if INSTRUMENT_NAME.search(name):
        return "instruments"
    if all(span.end_ms is None for span in spans):
        return "single moments"
    try:
        phases = one_at_a_time(spans)[0]
    except UserError:
        return "labels that overlap"
    covered = sum((span.end_ms or 0) - span.start_ms for span in phases)
    extent = sum((its[-1].end_ms or 0) - its[0].start_ms for its in _by_video(phases))
    return "scattered labels" if 2 * covered < extent else ""


class Tracks:
    """`names`, where the user gave some, are of tracks or of labels."""

    def __init__(self, found: Sequence[Found], source: Path) -> None:
        self._source = source
        spans = [each for each in found if isinstance(each, Annotation)]
        self.spans: dict[str, list[Annotation]] = collections.defaultdict(list)
        spelling: dict[str, str] = {}
        label = functools.cache(FirstSpelling())
        # A tier for each phase or instrument may have annotations without any text.
        self._unlabelled = collections.defaultdict(list)
        for span in usable(span._replace(label=span.track) for span in spans if not span.label):
            self._unlabelled[label_key(span.track)].append(span)
        for span in usable(spans):
            track = spelling.setdefault(label_key(span.track), span.track)
            self.spans[track].append(span._replace(track=track, label=label(span.label)))
        declared = [each for each in found if isinstance(each, Declared)]
        declared += [Declared(track) for track in dict.fromkeys(span.track for span in spans)]
        declared.sort(key=lambda each: bool(each.remedy))
        self.empty = {x.track: x.remedy for x in declared if label_key(x.track) not in spelling}

    def _describe(self) -> str:
        def line(name: str, spans: Sequence[Annotation]) -> str:
            labels = dict.fromkeys(span.label[:40] for span in spans)
            fault = fault_as_phases(name, spans)
            return f"\n  {name}{f' ({fault})' if fault else ''}: {some_of(labels, 8)}"

        return "".join(itertools.starmap(line, list(self.spans.items())[:12]))

    def _named(self, names: str) -> list[Annotation]:
        every = [span for spans in self.spans.values() for span in spans]
        keys = {label: label_key(label) for label in {span.label for span in every}}
        tracks = self._unlabelled | {label_key(track): spans for track, spans in self.spans.items()}
        chosen = []
        for name in [names] if label_key(names) in tracks else names.split(","):
            key = label_key(name)
            found = tracks.get(key) or [span for span in every if keys[span.label] == key]
            if not found:
                self._refuse_empty(track for track in self.empty if label_key(track) == key)
                choices = [*self.spans, *sorted(keys)[:30]]
                raise UserError(f"{self._source}: {unknown('track or label', name, choices)}")
            chosen += found
        return chosen

    def _ask(self, problem: str, kind: str) -> UserError:
        if not self.spans:
            return UserError(
                f"{self._source} has no usable track: nothing in it gives a label to a time. Save "
                "or submit the annotations and export them again, or if each track is one label, "
                "name those after a #, with commas."
            )
        return UserError(
            f"{self._source} {problem}. Its tracks and their labels are:{self._describe()}\n"
            f"Name the track of the {kind}, or their labels with commas, after a #, as in "
            f"'{self._source.name}#{next(iter(self.spans))}'."
        )

    def _refuse_empty(self, tracks: Iterable[str], kind: str = "phases") -> None:
        for track in tracks:
            remedy = self.empty[track] or "Label it in the tool, and export it again"
            problem = f"has the track {track!r}, which gives no label to a time. {remedy}"
            if self.spans:
                raise self._ask(problem, kind)
            if self.empty[track]:
                raise UserError(f"{self._source} {problem}.")

    def _refined(self, track: str) -> list[str]:
        """Where all has one label, an attribute of that label tells the phases apart."""
        label, *others = {span.label for span in self.spans[track]}
        attributes = [
            name
            for name, spans in self.spans.items()
            if name.startswith(f"{label}.") and len({span.label for span in spans}) > 1
        ]
        if others:
            return [track]
        if track == "shapes":  # As likely an instrument and its states, so the user must say.
            return attributes and [track, *attributes]
        return attributes or [track] * (not GENERIC_LABEL.fullmatch(label))

    def _candidates(self) -> list[str]:
        tracks = [name for name in (*self.spans, *self.empty) if not INSTRUMENT_NAME.search(name)]
        for pattern in PHASE_NAMES:
            named = [name for name in tracks if re.search(pattern, name, re.IGNORECASE)]
            if filled := [name for name in named if name in self.spans]:
                return filled
            self._refuse_empty(named)
        self._refuse_empty(name for name in tracks if self.empty.get(name))
        return [
            name
            for name in tracks
            if name in self.spans and not fault_as_phases(name, self.spans[name])
        ]

    def phases(self, names: str = "") -> list[Annotation]:
        if names and (self.spans or self._unlabelled):
            return self._named(names)
        found = list(dict.fromkeys(each for x in self._candidates() for each in self._refined(x)))
        if len(found) != 1:
            problem = "several tracks that can be" if found else "no usable track of"
            raise self._ask(f"has {problem} phases", "phases")
        return self.spans[found[0]]

    def further(self, taken: Collection[Annotation]) -> list[Annotation]:
        """The spans of the tracks that are left, if those can be learnt."""
        used = {span.track for span in taken}
        return [
            span
            for track, spans in self.spans.items()
            if not (track in used or INSTRUMENT_NAME.search(track))
            and not _NO_FURTHER_TRACK.search(track.partition(": ")[0])
            for span in spans
        ]

    def instruments(
        self, names: str = "", phases: Collection[str] = (), required: bool = False
    ) -> list[Annotation]:
        """Tracks named for instruments. If `required`, else the one track that is not `phases`."""
        spans = [
            s for track, its in self.spans.items() if INSTRUMENT_NAME.search(track) for s in its
        ]
        if names and (self.spans or self._unlabelled):
            spans = self._named(names)
        elif required and not spans:
            self._refuse_empty(filter(INSTRUMENT_NAME.search, self.empty), "instruments")
            rest = [[s for s in its if s.label not in phases] for its in self.spans.values()]
            if sum(map(bool, rest)) != 1:
                raise self._ask("does not say which labels are instruments", "instruments")
            spans = max(rest, key=len)
        # A tier for each instrument, or for each hand, is as common as one for all.
        lasting = [span for span in spans if span.end_ms is not None]
        if required and not lasting:
            raise self._ask("marks instruments at single moments only", "instruments")
        return lasting
