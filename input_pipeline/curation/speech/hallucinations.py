"""Recognises text that Whisper wrote although nobody said it."""

import difflib

import numpy as np

from input_pipeline.curation.speech.audio import SAMPLE_RATE, is_silent
from input_pipeline.curation.speech.narration import repetition, words

_NO_SPEECH_ABOVE = 0.6
_SURE_OF_LANGUAGE = 0.75
_LEAST_LOG_PROBABILITY = -1.0
_SHORT_WORDS = 12
_LONGEST_REPAIR = 15
# Whisper learnt from subtitled web video, and fills silence with what such videos end on.
_STOCK_PHRASES = (
    "thanks for watching",
    "thank you for watching",
    "please subscribe",
    "like and subscribe",
    "subscribe to my channel",
    "subtitles by",
    "amara org",
    "see you in the next video",
)


def holds_speech(no_speech: float, languages: dict[str, float]) -> bool:
    """Speech under music can look like no speech, but its language is still plain."""
    return no_speech <= _NO_SPEECH_ABOVE or max(languages.values()) >= _SURE_OF_LANGUAGE


def why_doubted(text: str, log_probability: float) -> str:
    """Why a decoding failed, or an empty text."""
    spoken = words(text)
    if len(spoken) > _SHORT_WORDS and repetition(spoken) > 0.6:
        return "a loop"
    return "low confidence" if log_probability < _LEAST_LOG_PROBABILITY else ""


def why_invented(text: str, start: float, end: float, samples: np.ndarray) -> str:
    """Why the text between two times (in seconds) was probably never said, or an empty text."""
    first, last = round((start - 0.25) * SAMPLE_RATE), round((end + 0.25) * SAMPLE_RATE)
    if is_silent(samples[max(first, 0) : last]):
        return "the audio is silent there"
    spoken = words(text)
    line = f" {' '.join(spoken)} "
    if len(spoken) <= _SHORT_WORDS and any(f" {phrase} " in line for phrase in _STOCK_PHRASES):
        return "a stock phrase"
    return ""


def likeness(plain: str, hinted: str) -> float:
    """From 0 to 1, by letters, as misheard words sound alike. 0 if a phrase was added or lost."""
    before, after = "".join(words(plain)), "".join(words(hinted))
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        if abs((new_end - new_start) - (end - start)) > _LONGEST_REPAIR:
            return 0.0
    return matcher.ratio()
