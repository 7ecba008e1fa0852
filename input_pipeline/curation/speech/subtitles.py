"""SRT and WebVTT, with each word once, however often the screen shows it.

No library is used, as each misreads some files in silence. pysubs2 takes WebVTT's notes and cue
names for speech, and a line with two word times for a timing. webvtt-py drops a cue whose timing
has a slip, and the text after a blank line. srt reads 00:00:03,5 as 3.005 s, and no WebVTT.
"""

import dataclasses
import html
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from input_pipeline.curation.speech.cues import (
    Cue,
    NotATranscriptError,
    rejoin_split_words,
    without_labels,
)
from input_pipeline.curation.speech.narration import UNSPACED, Speech
from surgical_jax.tables.text_files import read_lines

_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:[.,:](\d{1,6}))?"
_ARROW = r"[-\u2013\u2014]{1,3} ?>"
_START = re.compile(rf"\s*(-?){_TIME}\s*{_ARROW}")
_END = re.compile(rf"\s*{_TIME}(?:\s|$)")
# A timing, even a damaged one: an arrow near the line's start, with a clock time on either side.
_ARROW_FIRST = re.compile(rf"\s*+[^\s<>]{{0,20}}?\s*+{_ARROW}|[-\d\s:.,]*-->")
_CLOCK = re.compile(r"\d:\d\d?[:.,]\d|\d:\d\d\s*-->")
_WORD_TIME = re.compile(rf"<{_TIME}>")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|\{\\[^{}]*\}")
_ENTITY = re.compile(r"&#?\w{1,32};?")
_UNSPACED_SEAM = re.compile(rf"[{UNSPACED}]\S|\S[{UNSPACED}]")
_SPACE_IN_UNSPACED_TEXT = re.compile(rf"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])")
_STILL_ON_SCREEN_MS = 500


def read_subtitle_cues(path: Path) -> list[Cue]:
    lines = list(read_lines(path, errors="surrogateescape"))
    timings = [
        n for n, line in enumerate(lines) if _ARROW_FIRST.match(line) and _CLOCK.search(line)
    ]
    first = next((line.strip() for line in lines if line.strip()), "WEBVTT")
    if not timings and not first.startswith("WEBVTT"):
        raise NotATranscriptError(
            f"{path} has no line such as 00:00:01,000 --> 00:00:04,000. Is it SRT?"
        )
    cues = []
    for index, following in zip(timings, [*timings[1:], len(lines)], strict=False):
        text = _cue_text(lines[index + 1 : following], is_last=following == len(lines))
        cues.append(_cue(f"{path}, line {index + 1}", lines[index], without_labels(text)))
    rejoin_split_words(cues)
    cues = list(_without_highlight_repeats(cues))
    _fill_in_words([cue for cue in cues if not cue.words and cue.start_ms is not None])
    return cues


def _milliseconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> int:
    whole = (int(hours or 0) * 60 + int(minutes)) * 60 + int(seconds)
    return whole * 1000 + round(float(f"0.{fraction or 0}") * 1000)


def _cue(where: str, timing: str, text: str) -> Cue:
    cue = Cue(where, None, None, text)
    if start := _START.match(timing):
        cue.start_ms = 0 if start[1] else _milliseconds(*start.groups()[1:])
        if end := _END.match(timing, start.end()):
            cue.end_ms = _milliseconds(*end.groups())
    if cue.end_ms is None:
        cue.fault = "write the times as 00:00:01,000 --> 00:00:04,000."
    return cue


def _cue_text(lines: list[str], is_last: bool) -> str:
    """The lines between two timings, less notes and the next cue's number or name."""
    text = "\n".join(line.rstrip() for line in lines)
    if is_last:  # The file may have been cut off in the next cue's number or timing.
        text = re.sub(r"\n\n(?:\d++(?:\n[-\d:.,> ]*+)?|\d+:[-\d:.,> ]*+)\Z", "", text)
    else:
        text = re.sub(r"(?:\A|\n) *\d+\Z|\n\n *\d+\s*\Z|(?:\A|\n)\n.+\Z", "", text)
    text = re.split(r"(?:\A|\n)\n(?:NOTE|STYLE|REGION)\b", text)[0].strip("\n")
    return text or " " * bool(lines and lines[0])


def _unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _letters(cue: Cue) -> str:
    """The text without markup or spaces: WhisperX spaces Chinese out only while it highlights."""
    return "".join(_MARKUP.sub("", cue.text).split())


def _highlight(cue: Cue) -> list[int]:
    """The places of a cue's tags, in letters. Empty if they only enclose a whole sentence."""
    lengths = [len("".join(part.split())) for part in _MARKUP.split(cue.text)]
    *places, length = itertools.accumulate(lengths)
    if len(places) > 2 and (places[0], places[-1]) == (0, length):
        places = places[1:-1]
    one_word = len(_MARKUP.sub("", cue.text).split()) == 1
    return places if one_word or any(0 < place < length for place in places) else []


def _without_highlight_repeats(cues: Sequence[Cue]) -> Iterator[Cue]:
    """Karaoke subtitles show a sentence again for each word, and unmarked in the pauses."""
    for _, group in itertools.groupby(cues, _letters):
        same = list(group)
        marked = [cue for cue in same if cue.start_ms is not None and _highlight(cue)]
        moves = any(_highlight(a) < _highlight(b) for a, b in itertools.pairwise(marked))
        pauses = marked and any(
            bool(_highlight(a)) != bool(_highlight(b))
            and b.span[0] - a.span[1] <= _STILL_ON_SCREEN_MS
            for a, b in itertools.pairwise(same)
        )
        if not (moves or pauses) or _WORD_TIME.search(same[0].text):
            yield from same
            continue
        sentence = marked[:1]
        for cue in marked[1:]:
            if _highlight(cue) <= _highlight(sentence[-1]):  # The speaker says it again.
                yield _timed_by_highlights(sentence)
                sentence = []
            sentence.append(cue)
        yield _timed_by_highlights(sentence)


def _timed_by_highlights(showings: Sequence[Cue]) -> Cue:
    tokens = _MARKUP.sub("", showings[0].text).split()
    text = " ".join(tokens)
    if all(len(token) == 1 for token in tokens):
        text = _SPACE_IN_UNSPACED_TEXT.sub("", text)
    letters = re.findall(r" ?\S", f" {text}")
    words, done = [], 0
    for cue in showings:
        reached = len(letters) if cue is showings[-1] else _highlight(cue)[-1]
        if reached > done:
            words.append(Speech(*cue.span, _unescape("".join(letters[done:reached]))))
            done = reached
    return dataclasses.replace(showings[0], end_ms=showings[-1].span[1], text=text, words=words)


def _lines_of_words(cue: Cue) -> list[list[Speech]]:
    """The words keep the cue's times, unless it holds word times."""
    timed = bool(_WORD_TIME.search(cue.text))
    lines, start = [], cue.span[0]
    for line in cue.text.split("\n"):
        spoken, before = list[Speech](), " "
        for part in re.split(r"(<[\d:.]+>)", without_labels(_MARKUP.sub("", line))):
            if stamp := _WORD_TIME.fullmatch(part):
                start = _milliseconds(*stamp.groups())
                continue
            end = start if timed else cue.span[1]
            for word in re.findall(r"\s*\S+|\s+", _unescape(part)):
                # Scripts without spaces have none round a word's time either.
                is_joined = _UNSPACED_SEAM.fullmatch(before[-1] + word[0])
                if word.strip():
                    spoken.append(Speech(start, end, " " * (not is_joined) + word.strip()))
                before = word
        if spoken:
            lines.append(spoken)
    return lines


_Screen = tuple[Cue, list[list[Speech]]]


def _carried_over(before: _Screen, after: _Screen) -> int:
    """How many of a cue's first words are the last lines of the cue before, still on screen."""
    (previous, previous_lines), (cue, lines) = before, after
    start, end = cue.span
    if start - previous.span[1] > _STILL_ON_SCREEN_MS:
        return 0
    now = [word.text for line in lines for word in line]
    for first in range(max(len(previous_lines) - 4, 0), len(previous_lines)):
        shown = [word.text for line in previous_lines[first:] for word in line]
        said_again = first == 0 and shown == now and end - start > 100
        if now[: len(shown)] == shown and not said_again:
            return len(shown)
    return 0


def _fill_in_words(cues: Sequence[Cue]) -> None:
    """Leaves out the lines that rolling captions keep on screen from the cue before."""
    screens = [(cue, lines) for cue in cues if (lines := _lines_of_words(cue))]
    carried = [0, *map(_carried_over, screens, screens[1:])]
    # In ordinary subtitles an overlap is rare, and is the speaker repeating themselves.
    rolling = 3 * sum(map(bool, carried)) >= len(screens)
    for (cue, lines), count in zip(screens, carried, strict=False):
        cue.words = [word for line in lines for word in line][count if rolling else 0 :]
