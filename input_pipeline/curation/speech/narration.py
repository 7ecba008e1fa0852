"""Timed speech, cut into clips and judged by the two language filters."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from input_pipeline.curation.settings import Filters

# Thai, kana and Han are written without spaces, so each character stands in for a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f]")
_SOUND_LABEL = re.compile(
    r"\[[^\[\]]{0,40}\]|[♪♫♬]|>>+"
    r"|[(*][a-z ]{0,20}(?:music|applause|laugh|silence|inaudible|noise|beep)[a-z ]{0,20}[)*]",
    re.IGNORECASE,
)

NO_SPEECH = "no speech (silence, music or noise)"
TOO_SHORT = "too short"
REPETITIVE = "repetitive narration"
FEW_WORDS = "too few distinct words"
PAST_THE_END = "narration past the end of the video"


class Speech(NamedTuple):
    """A word, or a segment without word times. `text` carries the space that precedes it."""

    start_ms: int
    end_ms: int
    text: str


@dataclasses.dataclass(frozen=True)
class NarratedClip:
    """`reason` names the filter that rejects the clip, and is empty for one that is kept."""

    start_ms: int
    end_ms: int
    narration: str
    reason: str = ""
    detail: str = ""


def words(text: str) -> list[str]:
    """The words of a text in any script, without case or punctuation."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return _WORD.findall("".join(" " if unicodedata.category(c)[0] in "PS" else c for c in text))


def spoken_text(speech: Iterable[Speech]) -> str:
    """Joins speech into one line, without labels such as [Music]."""
    text = _CONTROL.sub("", "".join(piece.text for piece in speech))
    return " ".join(_SOUND_LABEL.sub(" ", text).split())


def repetition(spoken: list[str]) -> float:
    """The share of three-word runs that already occurred: 0.9 for a phrase said ten times."""
    runs = list(zip(spoken, spoken[1:], spoken[2:], strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def reason_to_reject(narration: str, length_ms: int, filters: Filters) -> tuple[str, str]:
    """The reason to reject a clip and its measure, or two empty texts."""
    spoken = words(narration)
    if not spoken:
        return NO_SPEECH, ""
    if length_ms < filters.min_clip_seconds * 1000:
        return TOO_SHORT, f"{length_ms / 1000:g} s, under {filters.min_clip_seconds:g} s"
    if (share := repetition(spoken)) > filters.max_repetition:
        return REPETITIVE, f"{share:.0%} repeats, over {filters.max_repetition:.0%}"
    if (distinct := len(set(spoken))) < filters.min_distinct_words:
        return FEW_WORDS, f"{distinct}, under {filters.min_distinct_words}"
    return "", ""


def cut_clips(
    speech: Iterable[Speech], duration_ms: int, filters: Filters
) -> Iterator[NarratedClip]:
    """Every clip of a video, with the speech whose midpoint falls in it."""
    clip_ms = round(filters.clip_seconds * 1000)
    by_clip: dict[int, list[Speech]] = collections.defaultdict(list)
    beyond = []
    for piece in speech:
        if piece.start_ms >= duration_ms:
            beyond.append(piece)
        else:
            middle = min((piece.start_ms + piece.end_ms) // 2, duration_ms - 1)
            by_clip[middle // clip_ms].append(piece)
    for index, start in enumerate(range(0, duration_ms, clip_ms)):
        end = min(start + clip_ms, duration_ms)
        narration = spoken_text(by_clip[index])
        # A video that runs a few frames past its last whole clip has no further clip.
        if index == 0 or narration or end - start >= 1000:
            reason, detail = reason_to_reject(narration, end - start, filters)
            yield NarratedClip(start, end, narration, reason, detail)
    if narration := spoken_text(beyond):
        last = max(piece.end_ms for piece in beyond)
        yield NarratedClip(duration_ms, last, narration, PAST_THE_END)
