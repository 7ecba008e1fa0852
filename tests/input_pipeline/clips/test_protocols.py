import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.clips.protocols import Examples, Protocol, cut_clips
from input_pipeline.clips.records import ClipRecords
from input_pipeline.datasets import autolaparo, cholec80
from input_pipeline.prepare.clips import prepare_clips
from tests.support.numbered_videos import number_of, write_video


@given(st.lists(st.sampled_from("aaab"), min_size=1, max_size=60), st.integers(1, 6))
def test_clips_are_cut_from_the_start_of_each_stretch(labels, length):
    expected, start = [], 7
    for label, run in itertools.groupby(labels):
        size = len(list(run))
        expected += [(start + n * length, label) for n in range(size // length)]
        start += size
    assert list(cut_clips(7 + np.arange(len(labels)), labels, length)) == expected


def test_a_skipped_frame_does_not_end_a_stretch_and_a_long_gap_does():
    frames = np.array([0, 1, 3, 4, 5, 6, 20, 21, 22, 23])
    assert [first for first, _ in cut_clips(frames, ["a"] * 10, 3)] == [0, 3, 20]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Twenty seconds in records of at most three frames. Each frame shows its second."""
    folder = tmp_path_factory.mktemp("protocols")
    write_video(folder / "op.mp4", 20, fps=1)
    (folder / "labels.csv").write_text("video,start,end,label\nop.mp4,0,12,a\nop.mp4,12,20,b")
    prepare_clips(folder / "labels.csv", folder / "out", max_frames=3)
    return ClipRecords(folder / "out", "test")


def seen(records, protocol, count):
    examples = Examples([records], protocol)
    return [
        (item.label, [number_of(frame) for frame in examples.frames(item, count)])
        for item in examples.items
    ]


def test_clips_cross_record_boundaries(records):
    assert seen(records, Protocol("clips", 5), 5) == [
        ("a", [0, 1, 2, 3, 4]),
        ("a", [5, 6, 7, 8, 9]),
        ("b", [12, 13, 14, 15, 16]),
    ]
    assert seen(records, Protocol("clips", 8), 4) == [("a", [1, 3, 5, 7]), ("b", [13, 15, 17, 19])]


@pytest.mark.parametrize("seconds", [4, 45])
def test_one_frame_of_a_window_is_the_labelled_second_itself(records, seconds):
    expected = [("ab"[second >= 12], [second]) for second in range(20)]
    assert seen(records, Protocol("frames", seconds), 1) == expected


def test_windows_ignore_labels_and_repeat_the_ends(records):
    assert seen(records, Protocol("frames", 5, stride=6), 5) == [
        ("a", [0, 0, 0, 1, 2]),
        ("a", [4, 5, 6, 7, 8]),
        ("b", [10, 11, 12, 13, 14]),
        ("b", [16, 17, 18, 19, 19]),
    ]


@pytest.mark.parametrize(("module", "count"), [(cholec80, 1603), (autolaparo, 598)])
def test_the_real_test_splits_give_the_known_number_of_clips(real_data, module, count):
    dataset, phases = module.PHASE_DATASET, collections.Counter()
    for path in (real_data / "phase-labels" / dataset.name).glob("*.csv"):
        if dataset.split_of(int(path.stem[-2:])) == "test":
            times, labels = zip(*sorted(dataset.read_labels(path).items()), strict=True)
            phases.update(label for _, label in cut_clips(np.array(times) // 1000, labels, 45))
    assert phases.total() == count
    assert phases.keys() <= set(dataset.phases)
    if module is cholec80:
        assert max(phases.values()) / count == pytest.approx(0.410, abs=5e-4)
