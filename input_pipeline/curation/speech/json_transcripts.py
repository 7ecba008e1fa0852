"""Transcripts in JSON, as Whisper, WhisperX and whisper.cpp write them."""

import re
from pathlib import Path
from typing import Any

import pyjson5

from input_pipeline.curation.speech.cues import (
    Cue,
    NotATranscriptError,
    rejoin_split_words,
    without_labels,
)
from input_pipeline.curation.speech.narration import Speech
from surgical_jax.errors import UserError
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.quantities import MAX_SECONDS
from surgical_jax.tables.text_files import open_text

_WHISPER_CPP_START = re.compile(rb'\{\s*"systeminfo"')


def is_whisper_cpp_json(path: Path) -> bool:
    """Such a file is UTF-8 by its writer's design, though its tokens may hold half a letter."""
    with path.open("rb") as file:
        return bool(_WHISPER_CPP_START.match(file.read(64)))


def read_json_cues(path: Path) -> list[Cue]:
    segments = _segments(path)
    cues = [_cue(f"{path}, segment {number}", item) for number, item in enumerate(segments, 1)]
    # Whisper and WhisperX never end a segment in mid-word.
    from_whisper_cpp = any(isinstance(item, dict) and "offsets" in item for item in segments)
    if from_whisper_cpp:
        rejoin_split_words(cues)
    for cue in cues:
        cue.text = cue.text.encode(errors="ignore").decode()
        cue.words = cue.words or cue.whole()
    return cues


def _segments(path: Path) -> list[Any]:
    if is_whisper_cpp_json(path):
        note_source(path)
        text = path.read_text("utf-8", errors="surrogateescape")
    else:
        with open_text(path, errors="surrogateescape") as file:  # Whisper writes one long line.
            text = file.read()
    try:
        # Unlike `json`, it takes the comma that whisper.cpp can leave at an object's end.
        stored = pyjson5.loads(text)
    except pyjson5.Json5Exception as error:
        kind = UserError if re.search('"(segments|transcription)"', text) else NotATranscriptError
        raise kind(f"{path} is not valid JSON: {error.message}. Repair or remove it.") from error
    if isinstance(stored, dict):
        segments = stored.get("segments", stored.get("transcription"))
        if segments == []:
            return segments
    else:
        segments = stored
    if isinstance(segments, list) and any(isinstance(s, dict) and "text" in s for s in segments):
        return segments
    raise NotATranscriptError(f'{path} has no "segments" of text, as Whisper writes them.')


def _milliseconds(item: Any, key: str, unit_ms: int = 1000) -> int | None:
    try:
        value = float(item[key]) * unit_ms
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    return max(round(value), 0) if abs(value) <= MAX_SECONDS * 1000 else None


def _cue(where: str, segment: Any) -> Cue:
    if not isinstance(segment, dict) or not isinstance(segment.get("text"), str):
        return Cue(where, None, None, "", fault="it needs a text.")
    if "offsets" in segment:
        start, end = (_milliseconds(segment["offsets"], key, 1) for key in ("from", "to"))
    else:
        start, end = (_milliseconds(segment, key) for key in ("start", "end"))
    text = without_labels(segment["text"])
    spaced = " " + " ".join(text.encode(errors="ignore").decode().split())
    words = _timed_words(spaced, segment.get("words"))
    if words and (start is None or end is None):
        start, end = words[0].start_ms, words[-1].end_ms
    fault = "it needs a start and an end in seconds." if start is None or end is None else ""
    return Cue(where, start, end, text, words, fault)


def _timed_words(text: str, words: Any) -> list[Speech]:
    """The text split at its word times; nothing if they are incomplete or the text was edited."""
    pieces, position = [], 0
    for word in words if isinstance(words, list) else ():
        start_ms, end_ms = _milliseconds(word, "start"), _milliseconds(word, "end")
        if start_ms is None or end_ms is None:
            return []
        spelling = str(word.get("word", "")).strip()
        start = position + text.startswith(" ", position)
        if not text.startswith(spelling, start):
            return []
        pieces.append(Speech(start_ms, end_ms, text[position : start + len(spelling)]))
        position = start + len(spelling)
    return pieces if position == len(text) else []
