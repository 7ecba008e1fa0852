"""Transcripts with a cue on each line: tables, Audacity labels and LRC lyrics files."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from input_pipeline.curation.speech.cues import (
    Cue,
    NotATranscriptError,
    rejoin_split_words,
    without_labels,
)
from input_pipeline.curation.speech.narration import words
from surgical_jax.errors import UserError
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row
from surgical_jax.tables.text_files import read_lines

_RECOGNISER_HEADER = re.compile(r"start(\tend\t|,end,(speaker,)?)text")
_RECOGNISER_ROW = re.compile(
    r'(\d{1,10})(?:\t(\d{1,10})\t(.*)|, ?(\d{1,10}),(?:(?: |[\d?],)(?="))?(.*))', re.DOTALL
)
_AUDACITY_ROW = re.compile(r"(\d{1,7}(?:[.,]\d*)?)\t(\d{1,7}(?:[.,]\d*)?)\t(.*)", re.DOTALL)
_LRC_ROW = re.compile(r"\[(\d{1,5}):(\d\d(?:\.\d{1,3})?)\](.*)", re.DOTALL)
_LRC_TAG = re.compile(r"\[[a-z]+:.*\]\s*")
# Nobody speaks this slowly, but 50 ms a word is faster than anyone speaks.
_SLOWEST_SECONDS_PER_WORD = 50
_LONGEST_WHISPER_SEGMENT_MS = 30_000
_SLOW_WORD_MS = 1000


def _numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_lines(path, errors="surrogateescape"), 1):
        if line.strip():
            yield f"{path}, line {number}", line


def _finished(cues: list[Cue]) -> list[Cue]:
    rejoin_split_words(cues)
    for cue in cues:
        cue.words = cue.whole()
    return cues


def read_table_cues(path: Path, duration_ms: int | None) -> list[Cue]:
    """Times are seconds, except where only milliseconds make sense of the speech."""
    cues = _recogniser_rows(path)
    if cues and _counts_milliseconds(cues, duration_ms):
        return _finished(cues)
    rows = _rows(path)
    clocks = any(":" in str(row.cells["start"]) for row in rows)
    counted = [] if clocks else [_cue_of(row, row.integer) for row in rows]
    whole_numbers = 2 * sum(not cue.fault for cue in counted) > len(counted)
    if whole_numbers and _counts_milliseconds(counted, duration_ms):
        if duration_ms is None:
            raise UserError(f"The times in {path} look like milliseconds. Give them in seconds.")
        return _finished(counted)
    return _finished([_cue_of(row, row.milliseconds) for row in rows])


def _counts_milliseconds(cues: list[Cue], duration_ms: int | None) -> bool:
    """Whether, as seconds, these numbers would be too slow for speech and overrun the video."""
    spoken = sum(len(words(cue.text)) for cue in cues)
    length = sum(end - start for start, end in (cue.span for cue in cues))
    last = max((cue.span[1] for cue in cues), default=0)
    overruns = duration_ms is None or last * 1000 > 2 * duration_ms
    return overruns and length > _SLOWEST_SECONDS_PER_WORD * spoken


def _recogniser_rows(path: Path) -> list[Cue]:
    """Whisper's TSV or whisper.cpp's CSV, or nothing if the file has another shape.

    A CSV reader would trip over both: the first does not escape quotes, and older versions of
    the second escape them with a backslash and have no header.
    """
    lines = list(_numbered_lines(path))
    has_header = bool(lines and _RECOGNISER_HEADER.fullmatch(lines[0][1]))
    cues, like_a_recogniser = [], 0
    for where, line in lines[has_header:]:
        if not (row := _RECOGNISER_ROW.fullmatch(line)):
            cues.append(Cue(where, None, None, line, fault="it needs a start and an end."))
            continue
        text = row[5] if row[2] is None else row[3]
        quoted = row[2] is None and re.fullmatch(r'"(.*)"\s*', text)
        if quoted:
            text = re.sub(r'"(")|\\(["\\])', r"\1\2", quoted[1])
        elif re.fullmatch(r'"(?:[^"]|"")*"', text) and re.search(r'\t|""', text[1:-1]):
            text = text[1:-1].replace('""', '"')  # Whisper's TSV, as a spreadsheet saves it again.
        like_a_recogniser += bool(quoted or (row[2] and has_header))
        cues.append(Cue(where, int(row[1]), int(row[2] or row[4]), without_labels(text)))
    starts_right = has_header or (cues and not cues[0].fault)
    return cues if starts_right and 2 * like_a_recogniser > len(cues) else []


def _rows(path: Path) -> list[Row]:
    try:
        return [row for row in read_table(path, ("start", "end", "text")) if row.has("text")]
    except UserError as error:
        head = itertools.islice(_numbered_lines(path), 10)
        if any(re.search(r"\btext\b", line, re.IGNORECASE) for _, line in head):
            raise
        raise NotATranscriptError(str(error)) from error


def _cue_of(row: Row, time_in: Callable[[str], int]) -> Cue:
    cue = Cue(row.where, None, None, without_labels(row.text("text")))
    try:
        cue.start_ms = max(time_in("start"), 0)
        cue.end_ms = time_in("end")
    except UserError as error:
        if "ambiguous" in str(error):  # That is true of the whole file, not of this row.
            raise
        cue.fault = str(error).removeprefix(row.where).lstrip(",: ")
    return cue


def read_audacity_cues(path: Path) -> list[Cue]:
    cues = []
    for where, line in _numbered_lines(path):
        if row := _AUDACITY_ROW.fullmatch(line):
            start, end = (round(float(time.replace(",", ".")) * 1000) for time in row.groups()[:2])
            cues.append(Cue(where, start, end, without_labels(row[3])))
        else:
            cues.append(Cue(where, None, None, line, fault="it needs a start and an end."))
    return _finished(cues)


def read_lrc_cues(path: Path) -> list[Cue]:
    """LRC gives only starts. A cue lasts until the next, or as long as its words can take."""
    cues: list[Cue] = []
    for where, line in _numbered_lines(path):
        if row := _LRC_ROW.fullmatch(line):
            start, text = round((int(row[1]) * 60 + float(row[2])) * 1000), without_labels(row[3])
            longest = min(_SLOW_WORD_MS * (len(words(text)) + 1), _LONGEST_WHISPER_SEGMENT_MS)
            if cues and not cues[-1].fault and cues[-1].span[0] <= start:
                cues[-1].end_ms = min(cues[-1].span[1], start)
            cues.append(Cue(where, start, start + longest, text))
        elif not _LRC_TAG.fullmatch(line):
            cues.append(Cue(where, None, None, line, fault="it needs a time such as [01:02.50]."))
    return _finished(cues)
