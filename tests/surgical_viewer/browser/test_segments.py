"""The page's editing functions, against the same edits on a list with a label for each second."""

import random

import pytest

pytestmark = pytest.mark.integration
SECONDS, LABELS = 30, ("a", "b", "c", None)
APPLY = """async edits => {
    const module = await import(`${location.pathname}static/editing/segments.js`);
    let segments = module.covering([], SECONDS);
    return edits.map(([name, ...rest]) => {
        Object.freeze(segments).forEach(Object.freeze);
        if (name === "moveBoundary") rest[0] = module.nearestBoundary(segments, rest[0]);
        return (segments = module[name](segments, ...rest));
    });
}""".replace("SECONDS", str(SECONDS))


def random_edit(rng):
    time, label = rng.randrange(SECONDS), rng.choice(LABELS)
    return rng.choice(
        [
            ("split", time),
            ("merge", time, rng.choice((-1, 1))),
            ("relabel", time, label),
            ("moveBoundary", time + 0.25, time + rng.randint(-6, 6)),
            *[("startPhase", time, label)] * 2,
        ]
    )


def edited(labels, cuts, name, time, argument=None):
    """`cuts` are the boundaries before the edit."""
    start = max(cut for cut in (0, *cuts) if cut <= time)
    end = min(cut for cut in (*cuts, SECONDS) if cut > time)
    if name == "relabel":
        seconds, label = range(start, end), argument
    elif name == "startPhase":
        seconds, label = range(time, end), argument
    elif name == "merge" and (start > 0 if argument < 0 else end < SECONDS):
        seconds, label = range(start, end), labels[start - 1 if argument < 0 else end]
    elif name == "moveBoundary" and cuts:
        cut = min(cuts, key=lambda each: abs(each - time))
        seconds = range(min(cut, argument), max(cut, argument))
        label = labels[cut - 1 if argument > cut else cut]
    else:
        return labels
    return [label if second in seconds else old for second, old in enumerate(labels)]


def test_random_edits(serve, visit):
    rng = random.Random(0)
    edits = [random_edit(rng) for _ in range(1500)]
    with serve([]) as viewer, visit(viewer) as tab:
        results = tab.page.evaluate(APPLY, edits)
    labels, cuts = [None] * SECONDS, []
    for edit, segments in zip(edits, results, strict=True):
        labels = edited(labels, cuts, *edit)
        cuts = [each["start"] for each in segments[1:]]
        assert [each["end"] for each in segments] == [*cuts, SECONDS]
        assert all(each["start"] < each["end"] for each in segments)
        assert [x["label"] for x in segments for _ in range(x["start"], x["end"])] == labels, edit
        if edit[0] == "split":
            assert edit[1] in (0, *cuts)
    assert max(map(len, results)) > 6
