import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.curation.settings import Filters
from input_pipeline.curation.speech import narration
from input_pipeline.curation.speech.narration import (
    Speech,
    cut_clips,
    reason_to_reject,
    repetition,
    words,
)
from input_pipeline.curation.speech.transcripts import load_transcript
from surgical_jax.errors import UserError
from tests.support.narrated_videos import SENTENCES


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (SENTENCES[0], ""),
        ("", narration.NO_SPEECH),
        ("... - ?", narration.NO_SPEECH),
        ("Thank you. " * 10, narration.REPETITIVE),
        ("Okay. " * 10, narration.REPETITIVE),
        (f"{SENTENCES[0]} " * 10, narration.REPETITIVE),
        ("Okay, good. Now the clip.", narration.FEW_WORDS),
        ("胆嚢を持ち上げて胆嚢管をクリップで閉鎖します", ""),
        ("Желчный пузырь отводят зажимом, затем выделяют проток и артерию ножницами", ""),
    ],
)
def test_the_filters(text, reason):
    assert reason_to_reject(text, 45_000, Filters())[0] == reason


def test_thresholds_are_settings():
    assert (
        reason_to_reject("Okay, good. Now the clip.", 45_000, Filters(min_distinct_words=5))[0]
        == ""
    )
    assert reason_to_reject(f"{SENTENCES[0]} " * 10, 45_000, Filters(max_repetition=1))[0] == ""
    assert reason_to_reject(SENTENCES[0], 4_000, Filters())[0] == narration.TOO_SHORT
    with pytest.raises(UserError, match="--max_repetition is 50, but must be from 0 to 1"):
        Filters(max_repetition=50)


def test_repetition_counts_runs_of_three_words():
    assert repetition(words("a b c, A B C. d")) == pytest.approx(1 / 5)


def test_marks_stay_inside_their_words():
    assert words("Calot’s पित्ताशय meso-appendix") == ["calots", "पित्ताशय", "meso", "appendix"]


def test_sound_labels_are_not_speech():
    speech = [
        Speech(0, 9_000, " [Music] ♪ (soft music)"),
        Speech(50_000, 51_000, " >> A (big) cut\0"),
    ]
    first, second = cut_clips(speech, 90_000, Filters())
    assert (first.reason, second.narration) == (narration.NO_SPEECH, "A (big) cut")


@given(
    st.lists(st.tuples(st.integers(0, 199_999), st.integers(0, 30_000)), max_size=30),
    st.integers(1_000, 200_000),
)
def test_each_word_is_in_the_one_clip_that_holds_its_midpoint(times, duration):
    speech = [Speech(start, start + length, f" w{i}") for i, (start, length) in enumerate(times)]
    clips = list(cut_clips(speech, duration, Filters()))
    for start, end, text in speech:
        (clip,) = [clip for clip in clips if text.strip() in clip.narration.split()]
        if start >= duration:
            assert clip.reason == narration.PAST_THE_END
        else:
            assert clip.start_ms == min((start + end) // 2, duration - 1) // 45_000 * 45_000
            assert clip.end_ms == min(clip.start_ms + 45_000, duration)


def test_real_lectures_survive_the_filters(real_data):
    spoken = []
    for file in (real_data / "transcripts").glob("*.csv"):
        speech = load_transcript(file).speech
        spoken += [c for c in cut_clips(speech, speech[-1].end_ms, Filters()) if c.narration]
    assert len(spoken) > 30
    assert sum(not clip.reason for clip in spoken) >= 0.85 * len(spoken)
