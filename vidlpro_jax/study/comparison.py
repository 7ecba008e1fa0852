"""Compares the timelines of groups of cases, or follows them along a number or a date."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.spans import spans_where, total_seconds
from surgical_jax.tables.labels import FirstSpelling, find_label, label_key
from surgical_jax.tables.quantities import counted
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.timeline import MODEL, REVIEWED, Timeline
from surgical_jax.timeline.track import INSTRUMENTS
from vidlpro_jax.study import case_table, statistics
from vidlpro_jax.study.case_table import cell
from vidlpro_jax.study.reading import LABELS
from vidlpro_jax.study.statistics import Point

ALL_PHASES = "all phases"
SECONDS, SHARE, COUNT, IN_VIEW = MEASURES = "seconds", "share", "count", "instrument_seconds"
CONSTANT = "none, as all cases are alike"
_MOST_GROUPS = 8
_MUCH_UNKNOWN = 0.05
Measured = tuple[str, str]
"""A measure and a label."""


@dataclasses.dataclass
class StudyCase:
    """`x` is its group, or its number. `unphased` is the share of its time that has no phase."""

    name: str
    source: str
    cell: str
    unit: str
    x: Any
    unphased: float
    values: dict[Measured, float]

    @property
    def is_incomplete(self) -> bool:
        return self.unphased > _MUCH_UNKNOWN


@dataclasses.dataclass
class Study:
    """With no `groups`, it follows a number, which is years since 1970 if `is_dated`."""

    by: str
    unit: str | None
    groups: list[str]
    is_dated: bool
    cases: list[StudyCase]
    measured: list[Measured]
    comparisons: list[dict[str, Any]]
    notices: list[str]
    unmatched: list[str]

    @property
    def tested(self) -> list[dict[str, Any]]:
        """The comparisons that could have found something, and so need correcting for."""
        return [x for x in self.comparisons if x["p"] is not None and x["test"] != CONSTANT]

    def points(self, measured: Measured, group: str | None = None) -> list[Point]:
        chosen = (x for x in self.cases if measured in x.values and group in (None, x.x))
        return [Point(each.unit, each.x, each.values[measured]) for each in chosen]

    def to_dict(self) -> dict[str, Any]:
        sources = collections.Counter(each.source for each in self.cases)
        names = ("by", "unit", "comparisons", "notices", "unmatched")
        found = {"count": len(self.cases), "reviewed": sources[REVIEWED] + sources[LABELS]}
        return found | {"sources": dict(sources)} | {name: getattr(self, name) for name in names}


def _measures(timeline: Timeline, spelling: dict[str, str]) -> dict[Measured, float]:
    """`spelling` has every phase of the study by its key. One that is absent lasts 0 s."""
    segments = timeline.segments
    phased = [x for x in segments if x.label]
    # A phase goes on through a model's lack of signal. What a person leaves unlabelled ends it.
    runs = phased if timeline.source == MODEL else segments
    counts = collections.Counter(
        k for k, _ in itertools.groupby(label_key(x.label or "") for x in runs)
    )
    seconds = collections.defaultdict[str, float](float)
    for each in phased:
        seconds[label_key(str(each.label))] += each.end - each.start
    total = total_seconds(phased)
    values = {(SECONDS, ALL_PHASES): round(total, 3)}
    for key, label in spelling.items():
        values[SECONDS, label], values[COUNT, label] = round(seconds[key], 3), counts[key]
        values[SHARE, label] = round(seconds[key] / total, 6)
    if tools := timeline.tracks.get(INSTRUMENTS):
        edges = np.minimum(tools.edges, phased[-1].end)
        if total_seconds(spans_where(tools.known, edges)) >= (1 - _MUCH_UNKNOWN) * total:
            for name in tools.labels:
                in_view = spans_where(tools.columns()[name] >= 0.5, edges)
                values[IN_VIEW, name] = round(total_seconds(in_view), 3)
    return values


def _why_unusable(timeline: Timeline, row: Row) -> str:
    if empty := [column for column in row.required if not cell(row, column)]:
        return f"no {empty[0]} in the table"
    if math.isinf(seconds := total_seconds(x for x in timeline.segments if x.label)):
        return "a last label with no end (add one, or name the videos with --videos)"
    return "" if seconds else "no phase at all"


def _axis(rows: Sequence[Row], by: str, groups: Sequence[str]) -> tuple[list[Any], list[str], bool]:
    """Each row's group or number, the groups if there are any, and whether it is dated."""
    spelling = FirstSpelling()
    cells = [spelling(cell(row, by)) for row in rows]
    names = list(dict.fromkeys(cells))
    if groups:
        for name in groups:
            if spelling(name) not in names:
                raise unknown(by, name, names)
        names = list(dict.fromkeys(map(spelling, groups)))
    elif len(names) > 2:
        years = case_table.as_years(rows, by)
        if numbers := years or case_table.as_numbers(rows, by):
            return numbers, [], bool(years)
    if not 2 <= len(names) <= _MOST_GROUPS:
        raise UserError(
            f"The cases have {counted(len(names), 'value')} of {by}: {some_of(names)}. Compare 2 "
            f"to {_MOST_GROUPS} groups, which --groups can choose, or a column of numbers or dates."
        )
    return cells, names, False


def _chosen(
    found: list[Measured], measures: Sequence[str], labels: Sequence[str]
) -> list[Measured]:
    known = dict.fromkeys(label for _, label in found)
    for label in labels:
        if not find_label(label, known):
            raise unknown("label", label, known)
    wanted = {find_label(label, known) for label in labels} or known
    order = dict.fromkeys(measures or MEASURES)
    if not (
        chosen := [x for measure in order for x in found if x[0] == measure and x[1] in wanted]
    ):
        raise UserError(f"No case has {' or '.join(order)} of {some_of(labels) or 'any label'}.")
    return chosen


def _describe(points: Sequence[Point], used: Sequence[object]) -> dict[str, Any]:
    points = [each for each in points if each.unit in used]
    values = list(statistics.unit_medians(points).values())
    low, median, high = np.percentile(values, [25, 50, 75]).tolist() if values else [None] * 3
    return {"count": len(points), "units": len(values), "median": median, "quartiles": [low, high]}


def _comparisons(study: Study) -> Iterator[tuple[dict[str, Any], set[object]]]:
    """Each with the units that could not take part."""
    pairs: list[Sequence[Any]] = [*itertools.combinations(study.groups, 2)] or [[None]]
    for (measure, label), pair in itertools.product(study.measured, pairs):
        sides = [study.points((measure, label), group) for group in pair]
        effect = (statistics.group_difference if study.groups else statistics.trend)(*sides)
        if len({point.value for side in sides for point in side}) < 2 and effect.p is not None:
            effect = effect._replace(test=CONSTANT)
        groups = {k or "all": _describe(x, effect.used) for k, x in zip(pair, sides, strict=True)}
        row = {"label": label, "measure": measure, "groups": groups} | effect._asdict()
        yield row, {point.unit for side in sides for point in side} - set(row.pop("used"))


def _by_group(study: Study, cases: Sequence[StudyCase]) -> str:
    shares = (
        f"{sum(x.x == name for x in cases)} of {sum(x.x == name for x in study.cases)} {name}"
        for name in study.groups
    )
    return ", ".join(shares) or f"{len(cases)} of {len(study.cases)}"


def _doubts(study: Study) -> Iterator[str]:
    if predicted := [each for each in study.cases if each.source == MODEL]:
        yield (
            f"Nobody has checked the model's timelines ({_by_group(study, predicted)}). The "
            "intervals do not allow for its errors, which may differ from case to case."
        )
    if partial := [each for each in study.cases if each.is_incomplete]:
        worst = (f"{x.name} ({x.unphased:.0%})" for x in sorted(partial, key=lambda x: -x.unphased))
        yield (
            f"Over {_MUCH_UNKNOWN:.0%} of the time has no phase in some cases "
            f"({_by_group(study, partial)}), so their phases may seem too short: {some_of(worst)}."
        )
    in_view = [key for key in study.measured if key[0] == IN_VIEW]
    if lacking := [x.name for x in study.cases if in_view and not x.values.keys() & in_view]:
        yield f"Instruments are compared without {some_of(lacking)}, where they are not known."
    if any(each["low"] is None and each["difference"] != 0 for each in study.comparisons):
        yield (
            f"Some comparisons have too few independent {'units' if study.unit else 'cases'} for "
            "a 95% interval. Their large p does not show that there is no difference."
        )


def compare(
    timelines: Sequence[Timeline],
    table: Path,
    by: str,
    unit: str | None = None,
    groups: Sequence[str] = (),
    measures: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> Study:
    """`by` and `unit` are columns of `table`. `groups`, `measures` and `labels` choose some."""
    all_rows = case_table.read_rows(table, list(dict.fromkeys(filter(None, (by, unit)))))
    matched, notices = case_table.match_rows(timelines, all_rows), []
    if unmatched := [each.case.name for each in timelines if each not in matched]:
        notices.append(f"Left out for having no row in {table.name}: {some_of(unmatched, 20)}.")
    lines = {row.line for row in matched.values()}
    if spare := [row.position for row in all_rows if row.line not in lines]:
        notices.append(f"Rows of {table.name} that no timeline uses: {some_of(spare, 20)}.")
    unusable = collections.defaultdict(list)
    for each, row in list(matched.items()):
        if reason := _why_unusable(each, row):
            unusable[reason].append(each.case.name)
            del matched[each]
    left_out = [f"Left out for having {why}: {some_of(x, 20)}." for why, x in unusable.items()]
    if not matched:
        raise UserError(" ".join(["No case can be compared.", *left_out]))
    matched = dict(sorted(matched.items(), key=lambda item: item[1].line))
    xs, names, is_dated = _axis(list(matched.values()), by, groups)
    kept = {each: x for each, x in zip(matched, xs, strict=True) if x in names or not names}
    spelling, unit_spelling, cases = dict[str, str](), FirstSpelling(), []
    for label in (label for each in kept for label in each.main.labels):
        spelling.setdefault(label_key(label), label)
    for each, x in kept.items():
        row, name, values = matched[each], each.case.name, _measures(each, spelling)
        length = max(float(each.edges[-1]), each.settings.get("video_seconds", 0))
        unphased = 1 - values[SECONDS, ALL_PHASES] / length
        its_unit = unit_spelling(cell(row, unit)) if unit else name
        cases.append(StudyCase(name, each.source, cell(row, by), its_unit, x, unphased, values))
    found = list(dict.fromkeys(key for each in cases for key in each.values))
    chosen = _chosen(found, measures, labels)
    study = Study(by, unit, names, is_dated, cases, chosen, [], notices + left_out, unmatched)

    results = list(_comparisons(study))
    study.comparisons = [row | {"p_adjusted": row["p"]} for row, _ in results]
    adjusted = statistics.holm([each["p"] for each in study.tested])
    for comparison, p in zip(study.tested, adjusted, strict=True):
        comparison["p_adjusted"] = p
    if idle := sorted({str(name) for _, names in results for name in names}):
        study.notices.append(
            f"Each {unit} is compared either with itself or with the others, whichever lets more "
            f"take part. That leaves {some_of(idle)} out of some tests."
        )
    if not unit:
        shared = case_table.shared_columns(table, [matched[each] for each in kept], by)
        operations = list(filter(None, (each.settings.get("operation") for each in kept)))
        if shared or len(set(operations)) < len(operations):
            study.notices.insert(
                0,
                f"Several cases share their {(shared or ['operation'])[0]}, so they may not be "
                "independent, and chance may pass for a difference. "
                + (f"Pass --unit {shared[0]!r}." if shared else "Name such a column with --unit."),
            )
    study.notices += _doubts(study)
    study.notices += dict.fromkeys(notice for each in kept for notice in each.notices)
    return study
