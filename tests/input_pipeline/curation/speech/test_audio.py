import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.curation import videos
from input_pipeline.curation.settings import Transcription
from input_pipeline.curation.speech.audio import (
    is_silent,
    loudness,
    read_samples,
    sounding_tracks,
    windows,
)
from input_pipeline.curation.speech.narration import Speech
from surgical_jax.storage.cache import Cache
from tests.support.narrated_videos import RATE, mix, tone, write_narrated
from tests.support.recordings import join, record

# Three seconds, of which the second holds a tone.
BEEP = "aevalsrc='0.3*sin(880*PI*t)*between(t,1,2)':d=3:s=48000"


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


def loud_seconds(video):
    """Where each stretch that holds a tone starts and ends."""
    loud = loudness(np.concatenate(list(read_samples(video)))) > 0.02
    return (np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 10).tolist()


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("opposite.mkv", "stereo|c0=c0|c1=-1*c0"),
        ("lfe.mov", "5.1|c3=c0"),
        ("unnamed.mkv", "4c|c2=c0"),
        ("eight.mxf", "8c|c7=c0"),
        ("sixteen.mov", "16c|c11=c0"),
    ],
)
def test_every_channel_is_heard(tmp_path, name, channels):
    sound = f"-f lavfi -i {BEEP} -af pan={channels} -c:a pcm_s16le"
    video = record(tmp_path / name, range(75), "mpeg2", inputs=sound)
    assert loud_seconds(video) == pytest.approx([1, 2], abs=0.11)


def test_a_silent_first_track_is_passed_over(tmp_path):
    tracks = f"-f lavfi -i anullsrc=d=3 -f lavfi -i {BEEP} -map 0 -map 1 -map 2"
    video = record(tmp_path / "a.mp4", range(75), inputs=tracks)
    assert list(sounding_tracks(video)) == [1]
    assert loud_seconds(video) == pytest.approx([1, 2], abs=0.11)


@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "h264"), (".mpg", "mpeg2")])
def test_sound_stays_with_its_picture_over_joins_and_jumps(tmp_path, suffix, codec):
    near, far = (
        record(
            tmp_path / f"{clock}{suffix}", range(75), codec, inputs=f"-f lavfi -i {BEEP} {clock}"
        )
        for clock in ("", "-output_ts_offset 600")
    )
    video = join(tmp_path / f"all{suffix}", near, near, far, near, far, far)
    expected = [second for start in range(0, 18, 3) for second in (start + 1, start + 2)]
    assert loud_seconds(video) == pytest.approx(expected, abs=0.21)


def test_the_narration_is_the_track_with_words_and_old_transcripts_are_not_trusted(
    tmp_path, monkeypatch
):
    def hears_words_in_a_high_tone(windows, settings, fingerprint):
        [(_, samples)] = windows
        is_high = np.abs(np.fft.rfft(samples[RATE : 2 * RATE])).argmax() > 400
        return [Speech(1000, 2000, " clip")] * (5 if is_high else 0), []

    monkeypatch.setattr(videos, "transcribe", hears_words_in_a_high_tone)
    tracks = f"-f lavfi -i sine=50:d=3 -f lavfi -i {BEEP} -map 0 -map 1 -map 2"
    path, cache = record(tmp_path / "a.mp4", range(75), inputs=tracks), Cache(tmp_path / "cache")
    video = videos.Video(path, "a", duration_ms=3000, speech_key="key")
    cache.put("transcripts", "key", {"speech": [], "discarded": []})  # As the last release did.
    assert not videos._is_transcribed(cache, video)
    assert len(videos._transcribe(cache, Transcription(), "", video).speech(cache)) == 5
    assert videos._is_transcribed(cache, video)
