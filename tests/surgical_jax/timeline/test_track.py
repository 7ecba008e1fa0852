import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.media.cases import Case
from surgical_jax.media.spans import Segment, clipped, joined, merged, widened
from surgical_jax.timeline.timeline import Timeline, read_timeline
from surgical_jax.timeline.track import Track

SPANS = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9)).map(lambda x: (x[0], sum(x))))
LABELS = st.lists(st.sampled_from(["a", "b", None]), min_size=1)
TIMES = np.arange(-1, 35, 0.5) + 0.25


def covered(spans):
    return [any(span[0] <= time < span[1] for span in spans) for time in TIMES]


@given(SPANS, st.integers(0, 3))
def test_spans_cover_the_moments_that_they_should(spans, margin):
    found = merged(spans)
    assert covered(found) == covered(spans) and (np.diff(np.ravel(found)) > 0).all()
    wider = [(max(start - margin, 0), min(end + margin, 29)) for start, end in spans]
    assert covered(widened(spans, margin, 29)) == covered(wider)
    segments = [Segment(*span, "a") for span in spans]
    assert covered(clipped(segments, 10)) == (covered(spans) & (TIMES < 10)).tolist()
    assert Track.of(segments, ["a"], exclusive=False).spans("a") == found


@given(LABELS, SPANS)
def test_a_track_gives_back_its_segments_less_what_is_taken_out(labels, spans):
    segments = [Segment(second, second + 1, label) for second, label in enumerate(labels)]
    track = Track.of(segments)
    assert [each[:3] for each in track.segments()] == [each[:3] for each in joined(segments)]
    expected = [
        labels[int(time)] or "" if 0 <= time < len(labels) and not is_out else ""
        for time, is_out in zip(TIMES, covered(spans), strict=True)
    ]
    assert track.without(merged(spans)).labels_at(TIMES).tolist() == expected


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_new_kind_of_track_is_written_and_read_back(tmp_path, exclusive):
    edges, values = np.arange(3.0), np.array([[0.9, 0.1], [0.2, 0.8]])
    tracks = {
        "phase": Track(["a", "b"], edges, values, True),
        "steps": Track(["x", "y"], edges, 1 - values, exclusive),
    }
    Timeline(Case("op", ("op.mp4",)), tracks, {}, notices=["Mind this."]).write(tmp_path / "out")
    found = read_timeline(tmp_path / "out")
    steps = found.tracks["steps"]
    assert (steps.labels, steps.exclusive, found.notices) == (["x", "y"], exclusive, ["Mind this."])
    assert (tmp_path / "out/steps.csv").read_text().split() == [
        "time,x,y",
        "0.0,0.1,0.9",
        "1.0,0.8,0.2",
    ]
    np.testing.assert_array_equal(steps.values, 1 - values)
