import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.curation.speech.audio import is_silent, loudness, read_samples, windows
from tests.support.narrated_videos import RATE, mix, tone, write_narrated


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_sound_that_starts_late_keeps_its_time(tmp_path, suffix):
    sound = mix(4, {1: tone(1)})
    video = write_narrated(tmp_path / f"a{suffix}", 8, sound=sound, sound_from=3)
    samples = np.concatenate(list(read_samples(video)))
    loud = np.flatnonzero(loudness(samples) > 0.07) / 10
    assert (loud[0], loud[-1]) == pytest.approx((4.0, 4.9), abs=0.11)
    assert np.abs(np.fft.rfft(samples[4 * RATE : 5 * RATE])).argmax() == 440


@given(st.lists(st.integers(1, 40 * RATE), max_size=4))
def test_windows_lose_nothing_and_fit_whisper(sizes):
    pieces = [np.sin(np.arange(size, dtype=np.float32)) for size in sizes]
    position, whole = 0, np.concatenate([[], *pieces])
    for start_ms, samples in windows(pieces):
        assert 0 < len(samples) <= 30 * RATE and start_ms == position * 1000 // RATE
        assert np.array_equal(samples, whole[position : position + len(samples)])
        position += len(samples)
    assert position == len(whole)


def test_a_window_ends_in_a_pause():
    (_, _), (start_ms, _) = windows([mix(40, {0: tone(25), 25.5: tone(14)})])
    assert 25_000 < start_ms < 25_500


def test_an_offset_is_silence_and_a_whisper_is_not():
    assert is_silent(mix(2) + 0.3)
    assert not is_silent(mix(2, {1: 0.02 * tone(0.2)}))
