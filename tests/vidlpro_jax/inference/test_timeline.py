import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.clips.records import ClipRecords
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.encoders.frames import Windows, sliding_clips
from surgical_jax.errors import UserError
from surgical_jax.timeline.track import moving_average
from tests.support.colour_model import COLOURS, ColourModel, colour_frame, write_colour_video
from tests.support.numbered_videos import number_of, numbered_frame, write_video


def spans(video, model=None, **options):
    timeline = (model or ColourModel()).phases(video, COLOURS, **{"cache": False} | options)
    return [(each.start, each.end, each.label) for each in timeline.segments]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    stretches = ("red", 6), ("green", 1), ("red", 5), (None, 3), ("blue", 9), (None, 2)
    return write_colour_video(tmp_path_factory.mktemp("timeline") / "case.mp4", *stretches)


def test_phases_and_dead_stretches(video):
    rest = [(12, 15, None), (15, 24, "blue"), (24, 26, None)]
    assert spans(video) == [(0, 6, "red"), (6, 7, "green"), (7, 12, "red"), *rest]
    assert spans(video, smooth=3) == [(0, 12, "red"), *rest]
    assert spans(video, window=5, frames=5, step=4) == [(0, 12, "red"), *rest]


def test_a_video_without_any_signal(tmp_path):
    assert spans(write_colour_video(tmp_path / "black.mp4", (None, 4)), smooth=2) == [(0, 4, None)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("window", "step", "smooth"), [(1, 1, 5), (5, 3, 0), (4, 4, 4)])
def test_the_future_matters_no_further_than_stated(tmp_path, causal, window, step, smooth):
    options = {"window": window, "frames": window, "step": step, "smooth": smooth, "causal": causal}
    first, second = (
        ColourModel().phases(
            write_colour_video(tmp_path / f"{future}.mp4", ("red", 14), (future, 10)),
            COLOURS,
            cache=False,
            **options,
        )
        for future in ("green", "blue")
    )
    differs = np.flatnonzero(np.abs(first.probabilities - second.probabilities).max(axis=1) > 1e-3)
    assert (first.settings["look_ahead"] == 0) == causal
    assert differs[0] >= 14 - first.settings["look_ahead"]
    assert causal or differs[0] < 14


@given(
    st.lists(st.booleans(), min_size=1, max_size=25),
    st.integers(1, 6),
    st.integers(1, 6),
    st.booleans(),
)
def test_windows_hold_no_blank_frame_and_keep_to_their_reach(blanks, length, step, causal):
    windows, found = Windows(1000, length, step, 3, causal), np.zeros(len(blanks), bool)
    frames = (None if blank else numbered_frame(tick) for tick, blank in enumerate(blanks))
    clips = list(sliding_clips(frames, windows, found))
    assert found.tolist() == blanks
    rows = np.flatnonzero(~found) // step
    assert [row for row, clip in enumerate(clips) if clip] == sorted(set(rows))
    for tick, row in zip(np.flatnonzero(~found), rows, strict=True):
        for used in map(number_of, clips[row]):
            assert not blanks[used]
            assert tick - length - step < used <= tick + windows.look_ahead_ticks


def test_only_about_a_window_of_frames_is_alive():
    alive, most = weakref.WeakValueDictionary(), 0

    def frames():
        for tick in range(300):
            alive[tick] = frame = colour_frame("red")
            yield frame

    for _ in sliding_clips(frames(), Windows(1000, 9, 2, 4), np.zeros(300, bool)):
        most = max(most, len(alive))
    assert 9 <= most <= 13


@given(st.lists(st.floats(0, 1) | st.just(np.nan), min_size=1), st.integers(1, 9), st.booleans())
def test_the_moving_average_is_a_mean_of_known_neighbours(values, rows, causal):
    before, after = (rows - 1, 0) if causal else (rows // 2, rows // 2)
    expected = [
        value if np.isnan(value) else np.nanmean(values[max(i - before, 0) : i + after + 1])
        for i, value in enumerate(values)
    ]
    found = moving_average(np.array(values)[:, None], rows, causal)
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-9)


def test_the_cache_follows_the_video_the_model_and_the_windows(tmp_path):
    video, cache = write_colour_video(tmp_path / "a.mp4", ("red", 3)), tmp_path / "cache"

    def computes(video, model=None, prompts=COLOURS, **options):
        model = model or ColourModel()
        model.phases(video, prompts, cache=cache, **options)
        return bool(model.shapes_seen)

    assert computes(video)
    video = video.rename(tmp_path / "moved.mp4")
    assert not computes(video, prompts=["blue", "dark red"], smooth=9)
    assert computes(video, ColourModel("other weights"))
    assert computes(video, window=2)
    for path in cache.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:100])
    assert computes(video)
    assert computes(write_colour_video(video, ("blue", 3)))


def test_a_model_trained_on_crops_sees_crops(tmp_path):
    video = write_video(
        tmp_path / "a.mp4", [np.pad(colour_frame("red"), ((0, 0), (16, 16), (0, 0)))]
    )
    for crop, width in {False: 80, True: 48}.items():
        model = ColourModel(crop=crop)
        spans(video, model)
        assert model.shapes_seen == [(1, 32, width, 3)]


def test_the_files_keep_labels_as_text_and_the_table_can_be_prepared(video, tmp_path):
    label = "=<b>red --> $&"
    timeline = ColourModel().phases(video, [label, "blue"], smooth=5, cache=False)
    timeline.write(tmp_path / "out")
    assert (tmp_path / "out/timeline.vtt").read_text().split("\n\n")[:3] == [
        "WEBVTT",
        "1\n00:00:00.000 --> 00:00:12.000\n=&lt;b&gt;red --&gt; $&amp;",
        "2\n00:00:12.000 --> 00:00:15.000\nno signal",
    ]
    table = (tmp_path / "out/timeline.csv").read_text()
    assert f",'{label}," in table
    assert ",12.0,15.0,,,no signal" in table
    prepare_clips(tmp_path / "out/timeline.csv", tmp_path / "records")
    assert ClipRecords(tmp_path / "records", "test").labels() == [label, "blue"]


@pytest.mark.parametrize("options", [{"window": 0}, {"step": float("nan")}, {"smooth": -1}])
def test_impossible_options(video, options):
    with pytest.raises(UserError, match="seconds"):
        spans(video, **options)
