"""Transcripts that lie beside a video: Whisper JSON, SRT, WebVTT or a start,end,text table."""

import html
import json
import math
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline.curation.speech.narration import Speech
from surgical_jax.errors import UserError
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.text_files import open_text, read_lines

SUFFIXES = (".json", ".srt", ".vtt", ".csv")  # Word times first.
_MOST_BYTES = 100_000_000
_LONGEST_USUAL_SEGMENT_MS = 600_000
_LANGUAGE_TAG = re.compile(r"(?:[a-z]{2}|eng)(?:[-_][a-z0-9]+)*|english")
_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:[.,:](\d{1,6}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s|$)")
_WORD_TIME = re.compile(rf"<{_TIME}>")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|\{\\[^{}]*\}")


class _Cue(NamedTuple):
    start_ms: int
    end_ms: int
    lines: list[list[Speech]]


def transcript_names(file: Path) -> list[str]:
    """The names of the videos that `file` may transcribe: `a.en.srt` gives `a.en` and `a`."""
    if file.suffix.lower() not in SUFFIXES:
        return []
    stem = file.stem.casefold()
    name, _, tag = stem.rpartition(".")
    return [stem, name] if name and _LANGUAGE_TAG.fullmatch(tag) else [stem]


def choose_transcript(video: Path, candidates: Iterable[Path], language: str | None) -> Path | None:
    """Prefers no language tag, then `language` or English, then the richest format."""

    def rank(file: Path) -> tuple[bool, bool, int, str]:
        tagged = file.stem.casefold() not in (video.stem.casefold(), video.name.casefold())
        wanted = file.stem.rpartition(".")[2].lower().startswith(language or "en")
        return tagged, tagged and not wanted, SUFFIXES.index(file.suffix.lower()), file.name

    return min(candidates, key=rank, default=None)


def read_transcript(path: Path) -> list[Speech]:
    """The speech in a transcript file, in order of time."""
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} is over {_MOST_BYTES // 10**6} MB, too large for a transcript.")
    reader = {".json": _whisper_json, ".csv": _table}.get(path.suffix.lower(), _subtitles)
    speech = sorted(reader(path), key=lambda piece: piece.start_ms)
    lengths = [piece.end_ms - piece.start_ms for piece in speech]
    if len(lengths) > 1 and statistics.median(lengths) > _LONGEST_USUAL_SEGMENT_MS:
        raise UserError(f"The times in {path} look like milliseconds. Give them in seconds.")
    return speech


def _segment(start_ms: int, end_ms: int, text: str, where: str) -> Speech:
    if end_ms < start_ms:
        raise UserError(f"{where}: the end comes before the start. Correct the times.")
    return Speech(start_ms, end_ms, " " + " ".join(text.split()))


def _table(path: Path) -> Iterator[Speech]:
    for row in read_table(path, ("start", "end", "text")):
        if text := row.text("text", allow_empty=True):
            yield _segment(row.milliseconds("start"), row.milliseconds("end"), text, row.where)


def _times(item: Any) -> tuple[int, int] | None:
    try:
        start, end = float(item["start"]) * 1000, float(item["end"]) * 1000
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return (max(round(start), 0), max(round(end), 0)) if math.isfinite(start + end) else None


def _whisper_json(path: Path) -> Iterator[Speech]:
    try:
        with open_text(path) as file:  # Whisper writes one long line.
            stored = json.load(file)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Repair or remove it.") from error
    segments = stored.get("segments") if isinstance(stored, dict) else stored
    if not isinstance(segments, list):
        raise UserError(f'{path} has no "segments", as Whisper writes them. Rename or remove it.')
    for number, segment in enumerate(segments, 1):
        where, times = f"{path}, segment {number}", _times(segment)
        if times is None or not isinstance(segment.get("text"), str):
            raise UserError(f"{where} needs a start and an end in seconds, and a text.")
        text = segment["text"].encode(errors="ignore").decode()
        whole = _segment(*times, text, where)
        yield from _timed_words(whole.text, segment.get("words")) or [whole]


def _timed_words(text: str, words: Any) -> list[Speech]:
    """The text split at its word times; nothing if they are incomplete or the text was edited."""
    pieces, position = [], 0
    for word in words if isinstance(words, list) else ():
        times = _times(word)
        if times is None:
            return []
        spelling = str(word.get("word", "")).strip()
        start = position + text.startswith(" ", position)
        if not text.startswith(spelling, start):
            return []
        pieces.append(Speech(*times, text[position : start + len(spelling)]))
        position = start + len(spelling)
    return pieces if position == len(text) else []


def _milliseconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> int:
    whole = (int(hours or 0) * 60 + int(minutes)) * 60 + int(seconds)
    return whole * 1000 + round(float(f"0.{fraction or 0}") * 1000)


def _subtitles(path: Path) -> Iterator[Speech]:
    # Read here, not by pysubs2: it takes a line with two word times for a cue's timing, and
    # WebVTT's notes and cue names for speech.
    lines = list(read_lines(path))
    timings = [index for index, line in enumerate(lines) if re.match(r"[-\d\s:.,]*-->", line)]
    if not timings and any(map(str.strip, lines)) and not lines[0].startswith("WEBVTT"):
        raise UserError(f"{path} has no line such as 00:00:01,000 --> 00:00:04,000. Is it SRT?")
    cues = []
    for index, following in zip(timings, [*timings[1:], len(lines)], strict=False):
        where, timing = f"{path}, line {index + 1}", _TIMING.match(lines[index])
        if timing is None:
            raise UserError(f"{where}: write the times as 00:00:01,000 --> 00:00:04,000.")
        times = _milliseconds(*timing.groups()[:4]), _milliseconds(*timing.groups()[4:])
        body = _cue_text(lines[index + 1 : following], is_last=following == len(lines))
        cues.append(_cue(_segment(*times, "\n".join(body), where), body))
    return _without_rolling_repeats([cue for cue in cues if cue.lines])


def _cue_text(lines: list[str], is_last: bool) -> list[str]:
    """The lines between two timings, less notes and the next cue's number or name."""
    text = "\n".join(line.rstrip() for line in lines)
    if not is_last:
        text = re.sub(r"(?:\A|\n) *\d+\Z|\n\n *\d+\s*\Z|(?:\A|\n)\n.+\Z", "", text)
    return re.split(r"(?:\A|\n)\n(?:NOTE|STYLE|REGION)\b", text)[0].split("\n")


def _cue(span: Speech, body: list[str]) -> _Cue:
    """Splits a cue into words, which keep its times unless it holds word times."""
    timed = bool(_WORD_TIME.search(span.text))
    lines, start = [], span.start_ms
    for line in body:
        spoken = []
        for part in re.split(r"(<[\d:.]+>)", _MARKUP.sub("", line)):
            if stamp := _WORD_TIME.fullmatch(part):
                start = _milliseconds(*stamp.groups())
                continue
            end = start if timed else span.end_ms
            spoken += [Speech(start, end, " " + word) for word in html.unescape(part).split()]
        if spoken:
            lines.append(spoken)
    return _Cue(span.start_ms, span.end_ms, lines)


def _carried_over(previous: _Cue, cue: _Cue) -> int:
    """How many of a cue's first words are the last lines of the cue before, still on screen."""
    if cue.start_ms - previous.end_ms > 500:
        return 0
    now = [word.text for line in cue.lines for word in line]
    for first in range(max(len(previous.lines) - 4, 0), len(previous.lines)):
        shown = [word.text for line in previous.lines[first:] for word in line]
        said_again = first == 0 and shown == now and cue.end_ms - cue.start_ms > 100
        if now[: len(shown)] == shown and not said_again:
            return len(shown)
    return 0


def _without_rolling_repeats(cues: list[_Cue]) -> Iterator[Speech]:
    carried = [0, *map(_carried_over, cues, cues[1:])]
    # In ordinary subtitles an overlap is rare, and is the speaker repeating themselves.
    rolling = 3 * sum(map(bool, carried)) >= len(cues)
    for cue, count in zip(cues, carried, strict=False):
        yield from [word for line in cue.lines for word in line][count if rolling else 0 :]
