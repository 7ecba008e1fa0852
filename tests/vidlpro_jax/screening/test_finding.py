import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.encoders import encoding
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.timeline.track import Track
from tests.support.colour_model import ColourModel
from tests.support.numbered_videos import numbered_frame, write_truncated_video, write_video
from tests.support.screening import PROMPTS, colour_screener, outside_frame, write_spliced
from vidlpro_jax.screening import scoring
from vidlpro_jax.screening.finding import Screener
from vidlpro_jax.screening.scoring import as_judged, shows_nothing
from vidlpro_jax.screening.stretches import Screening, outside_frames


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("first", [0, 1, 13, 24, 25, 49, 51, 150])
def test_any_two_seconds_are_found_with_their_edges(tmp_path, first, step):
    video = write_spliced(tmp_path / "a.mp4", 200, range(first, first + 50), fps=25)
    [(start, end)] = colour_screener(step=step).outside(video, cache=False)
    assert 0 <= start - first / 25 <= step / 4
    assert 0 <= end - (first + 50) / 25 <= step / 4


def test_a_moving_view_is_judged_every_five_steps_and_a_flash_at_once(tmp_path):
    frames = [np.roll(numbered_frame(5), n // 4, axis=1) for n in range(500)]
    model, video = ColourModel(), write_video(tmp_path / "a.mp4", frames, 25)
    assert colour_screener(model).screen(video, cache=False).times.tolist() == [
        0,
        5,
        10,
        15,
        19.999,
    ]
    assert len(model.shapes_seen) == 5
    frames[312] = outside_frame(5)
    flash = write_video(tmp_path / "b.mp4", frames, 25)
    assert colour_screener().outside(flash, cache=False) == [(12.48, 12.52)]


def test_a_view_that_fades_in_and_out_between_two_looks_is_found(tmp_path):
    shares = np.interp(np.arange(125) / 25, [1, 2, 2.5, 3.5], [0, 1, 1, 0])
    frames = [(x * outside_frame(5) + (1 - x) * numbered_frame(5)).astype(np.uint8) for x in shares]
    [(start, end)] = colour_screener().outside(write_video(tmp_path / "a.mp4", frames, 25), False)
    assert 1 < start < 1.8 and 2.9 < end < 3.5


def test_the_last_frame_is_judged(tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 49, [48], fps=25)
    [(start, end)] = colour_screener().outside(video, cache=False)
    assert 1.92 <= start < end == 1.96


def test_a_held_frame_meets_the_model_once(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_STEPS_AT_ONCE", 3)
    video = write_spliced(tmp_path / "a.mp4", 7, [2, 3], times_ms=range(0, 28_000, 4000))
    model = ColourModel()
    assert colour_screener(model).outside(video, cache=False) == [(8, 16)]
    assert len(model.shapes_seen) == 7


def test_scores_are_kept_until_the_video_prompts_or_model_change(tmp_path):
    video, cache = write_spliced(tmp_path / "a.mp4", 40, range(10, 20)), tmp_path / "cache"
    model = ColourModel()
    screener = colour_screener(model)
    assert screener.cached(video, cache) is None
    first = screener.screen(video, cache).to_dict()
    model.shapes_seen.clear()
    assert (
        screener.cached(video, cache).to_dict() == screener.screen(video, cache).to_dict() == first
    )
    assert colour_screener(model, threshold=0.6).outside(video, cache) == [(2, 4)]
    assert not model.shapes_seen
    assert colour_screener(ColourModel("other")).cached(video, cache) is None
    assert Screener(model, prompts=PROMPTS | {"outside": "green"}).cached(video, cache) is None
    for kept in cache.rglob("*.npy"):
        kept.write_bytes(kept.read_bytes()[:100])
    assert screener.cached(video, cache) is None
    assert screener.screen(video, cache).to_dict() == first
    os.utime(video, (0, 0))
    assert screener.cached(video, cache).to_dict() == first
    write_spliced(video, 40, range(10, 21))
    assert screener.cached(video, cache) is None


def test_a_stretch_over_a_join_names_both_files(tmp_path):
    parts = [
        write_spliced(tmp_path / f"op_{n}.mp4", 20, range(15, 30), first=20 * n) for n in range(2)
    ]
    [found] = colour_screener().screen(parts, cache=False).to_dict()["outside"]
    assert found.pop("score") > 0.9
    files = {"file": str(parts[0]), "file_start": 3, "last_file": str(parts[1]), "file_end": 2}
    assert found == {"start": 3, "end": 6, **files}


def test_black_is_not_outside_and_a_cut_is_reported(tmp_path, caplog):
    video = write_spliced(tmp_path / "a.mp4", 40, black=range(10, 20))
    screening = colour_screener().screen(video, cache=False)
    assert (screening.outside, screening.no_signal) == ([], [(2, 4)])
    cut = write_truncated_video(tmp_path / "cut.mp4", 100)
    assert colour_screener().screen(cut, cache=False).to_dict()["gaps"][-1]["cut_off"]
    assert "was cut off" in caplog.text


@pytest.mark.parametrize("background", [0, 255])
def test_a_line_of_text_on_an_empty_screen_is_judged(background):
    frame = np.full((448, 800, 3), background, np.uint8)
    assert shows_nothing(frame)
    frame[10:20, 700:790] = 128  # A recorder's clock.
    assert shows_nothing(frame) == (background == 0)
    frame[220:223, 380:420] = 128
    assert not shows_nothing(frame)


def test_black_bars_are_cut_off_but_not_a_side_panel():
    frame = np.zeros((64, 200, 3), np.uint8)
    frame[:, 20:116] = numbered_frame(5)
    assert as_judged(frame, 32).max(axis=-1).min() > 24
    frame[20:40, 160:180] = (0, 0, 255)
    assert tuple(as_judged(frame, 32)[15, -2]) == pytest.approx((0, 0, 255), abs=8)


def test_a_doubtful_frame_counts_only_beside_a_sure_one():
    scores = np.array([0.2, 0.0, 0.2, 0.2, 0.9, 0.2, np.nan, 0.2, 0.1, 0.5])
    assert np.flatnonzero(outside_frames(scores, 0.5)).tolist() == [2, 3, 4, 5, 9]


@given(st.lists(st.sampled_from([0, 0, 0.2, 1, np.nan]), min_size=1), st.sampled_from([0, 0.5, 3]))
def test_blanking_reaches_the_frames_judged_inside(scores, margin):
    count, case = len(scores), Case("a", ("a.mp4",))
    screening = Screening.of(
        case, Track((), np.arange(count + 1), np.c_[scores]), {"threshold": 0.5}
    )
    flagged = np.flatnonzero(~screening.is_inside)
    for moment in np.arange(0.125, count, 0.25):
        is_blanked = any(start <= moment < end for start, end in screening.to_blank(margin))
        assert is_blanked == any(abs(moment - flagged) < 1 + margin)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 2.5}, "passed over"),
        ({"step": float("nan")}, "The step is nan"),
        ({"threshold": 1}, "between 0 and 1"),
        ({"prompts": {"indoors": "a room"}}, "label each prompt inside or outside"),
    ],
)
def test_bad_settings_are_refused_before_a_model_is_loaded(options, message):
    with pytest.raises(UserError, match=message):
        Screener("no/such-model", **options)


def test_prompts_replace_only_their_own_label():
    prompts = Screener(prompts={"Inside": "a joint"}).settings["prompts"]
    assert prompts == {"inside": ["a joint"], "outside": scoring.PROMPTS["outside"]}
