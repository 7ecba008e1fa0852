import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.media.cases.case import Case
from surgical_jax.media.gaps import gap_of
from surgical_jax.media.parts import PlacedFile
from surgical_jax.timeline.timeline import Timeline, source_notices
from surgical_jax.timeline.track import Track
from vidlpro_jax.archive.checks import worth_checking
from vidlpro_jax.archive.summaries import RIBBON_COLUMNS, summarise

CASE, CUT = (
    Case("op", ("/a/1.ts",)),
    PlacedFile(Path("/a/1.ts"), 0, 9, "/a/1.ts may have been cut off."),
)
USUAL = [("A", 100), ("B", 600), ("C", 200)]


def summary(name, stretches, confidence=0.9, notices=(), labels="ABC"):
    edges = np.round([0, *itertools.accumulate(seconds for _, seconds in stretches)], 3)
    values = [
        [confidence * (x == label) if x else np.nan for label in labels] for x, _ in stretches
    ]
    phases = Track(labels, edges, np.array(values), exclusive=True)
    return summarise(name, Timeline(Case(name, (name,)), {"phase": phases}, {}, notices=notices))


def usual(count):
    factors = np.exp(np.random.default_rng(0).uniform(-0.3, 0.3, (count, 3)))
    return [
        summary(f"op{n}", [(x, round(s * f)) for (x, s), f in zip(USUAL, row, strict=True)])
        for n, row in enumerate(factors)
    ]


@given(st.lists(st.tuples(st.sampled_from([*"ABC", None]), st.integers(1, 10**7)), min_size=1))
def test_every_millisecond_is_counted_once(stretches):
    found = summary("op", [(label, ms / 1000) for label, ms in stretches])
    totals = found.phases | {None: found.unphased.get("no signal", 0)}
    for column, (label, seconds) in enumerate(totals.items()):
        assert seconds == sum(ms for x, ms in stretches if x == label) / 1000
        drawn = np.mean(found.ribbon == column)
        assert abs(drawn - seconds / found.seconds) <= len(stretches) / RIBBON_COLUMNS


@pytest.mark.parametrize("count", [4, 200])
@pytest.mark.parametrize(
    ("odd", "kind", "reason"),
    [
        ({"stretches": [("A", 100), ("C", 200), ("B", 600)]}, "order", "from C to B at 05:00, unl"),
        ({"stretches": [("B", 600), ("C", 200)]}, "order", "It has no A, unlike any other."),
        ({"stretches": USUAL[:1] + [("B", 30), ("C", 1)] * 20 + USUAL[2:]}, "order", "40 times"),
        ({"stretches": [("A", 500), *USUAL[1:]]}, "length", "A lasts 08:20, and the median is 01:"),
        ({"stretches": [(x, s / 5) for x, s in USUAL]}, "length", "The recording lasts 03:00"),
        ({"confidence": 0.7}, "confidence", "is 70%, and the median is 90%"),
        ({"stretches": [*USUAL, (None, 300)]}, "recording", "25% of it has no phase"),
        (
            {"notices": source_notices(CASE, [gap_of(3000, 10_000)], [])},
            "recording",
            "00:03 to 00:10",
        ),
        ({"notices": source_notices(CASE, [], [CUT])}, "recording", "1.ts may have been cut"),
    ],
)
def test_the_odd_one_is_found_with_its_reason(count, odd, kind, reason):
    found = worth_checking([*usual(count), summary("odd", **{"stretches": USUAL} | odd)], True)
    assert list(found) == ["odd"]
    assert any(each.kind == kind and reason in each.reason for each in found["odd"]), found


def test_a_common_variant_a_flicker_and_a_short_blackout_are_not_unusual():
    variants = [summary(f"v{n}", [USUAL[1], USUAL[0], USUAL[2]]) for n in range(10)]
    flicker = summary("flicker", [("A", 100), ("B", 300), ("A", 2), ("B", 300), ("C", 200)])
    blackout = summary("blackout", [("A", 100), ("B", 300), (None, 20), ("B", 300), ("C", 200)])
    assert worth_checking([*usual(50), *variants, flicker, blackout], True) == {}


def test_a_brief_phase_keeps_its_place_in_the_order():
    assert summary("op", [("A", 900), ("B", 1), ("C", 2)]).order == [
        ("A", 0),
        ("B", 900),
        ("C", 901),
    ]


def test_real_predictions_that_stand_out_are_less_accurate(real_data):
    summaries, accuracy = [], {}
    for path in sorted((real_data / "phase-predictions" / "predicted").iterdir()):
        predicted = np.loadtxt(path, str)[:, 1]
        truth = np.loadtxt(path.parents[1] / "truth" / path.name, str)[:, 1]
        accuracy[path.name] = np.mean(predicted == truth)
        stretches = [(str(label), len(list(run))) for label, run in itertools.groupby(predicted)]
        summaries.append(summary(path.name, stretches, labels="0123456"))
    found = worth_checking(summaries, calibrated=False)
    flagged = np.mean([accuracy[name] for name in found])
    others = np.mean([accuracy[name] for name in accuracy.keys() - found.keys()])
    print(len(found), len(accuracy), flagged, others)
    assert len(found) < len(accuracy) / 2 and flagged < others - 0.05


def test_only_a_calibrated_confidence_is_low_by_itself():
    unsure = [summary("a", USUAL, 0.4), summary("b", USUAL[::-1], 0.3)]
    assert worth_checking(unsure, calibrated=False) == {}
    found = worth_checking(unsure, calibrated=True)
    assert [(x.operation, x.kind) for own in found.values() for x in own] == [
        ("b", "confidence"),
        ("a", "confidence"),
    ]


def test_a_reviewed_operation_is_the_last_to_check():
    odd = [summary("far", [("A", 5000), *USUAL[1:]]), summary("near", [("A", 500), *USUAL[1:]])]
    assert list(worth_checking([*usual(20), *odd], True)) == ["far", "near"]
    odd[0] = dataclasses.replace(odd[0], source="reviewed")
    assert list(worth_checking([*usual(20), *odd], True)) == ["near", "far"]


def test_a_low_confidence_is_set_against_what_it_falls_short_of():
    found = worth_checking([summary(name, USUAL, 0.597) for name in "abcd"], calibrated=True)
    assert [x.reason for x in found["a"]] == ["Its mean confidence is 59%, under 60%."]
