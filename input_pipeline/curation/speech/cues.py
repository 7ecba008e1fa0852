"""What every transcript format is read into: cues, and the repairs that they all need."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from input_pipeline.curation.speech.narration import UNSPACED, Speech
from surgical_jax.errors import UserError

# In turn: WhisperX's subtitles and its Audacity labels, whisper.cpp's SRT and its WebVTT, and the
# bare label that scripts around them write.
_SPEAKER = re.compile(
    r"^ ?(?:\[[^\[\]\n]{1,40}\]: ?|\[\[[^\[\]\n]{1,40}\]\]|\(speaker [\d?]+\)|<v[ .][^<>\n]*>"
    r"|speaker[_ ]\d+: ?)",
    re.IGNORECASE | re.MULTILINE,
)
_SPECIAL_TOKEN = re.compile(r"\[_[A-Z]+_\w{0,8}\]|<\|[\w.]{1,30}\|>")
# Bytes that did not decode are held as surrogates, as Python's "surrogateescape" leaves them.
_TAIL_OF_A_LETTER = re.compile("^[\udc80-\udcbf]+")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_OF_NO_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_LONGEST_WRAPPED_CUE = 80
_LONGEST_TOKEN = 5
_JITTER_MS = 1000


class NotATranscriptError(UserError):
    """The file shares a video's name, but holds something else, such as labels or metadata."""


@dataclasses.dataclass
class Cue:
    """A subtitle, segment or row. `fault` says what is wrong with it, if anything.

    `text` is as the file has it, leading space included. A cue with no `start_ms` is left out.
    """

    where: str
    start_ms: int | None
    end_ms: int | None
    text: str
    words: list[Speech] = dataclasses.field(default_factory=list)
    fault: str = ""
    follows_without_space: bool = False

    @property
    def span(self) -> tuple[int, int]:
        """An end that is missing, or comes too early, is taken to be the start."""
        start = self.start_ms or 0
        return start, max(start, self.end_ms or 0)

    def whole(self) -> list[Speech]:
        text = " ".join(self.text.split())
        return [Speech(*self.span, f" {text}")] if text else []


def without_labels(text: str) -> str:
    """Removes who speaks, and the control tokens that whisper.cpp prints on request."""
    return _SPECIAL_TOKEN.sub("", _SPEAKER.sub("", text))


def rejoin_split_words(cues: Sequence[Cue]) -> None:
    """Undoes whisper.cpp's --max-len, which ends a cue in mid-word or even in mid-letter.

    Its text begins with a space wherever a word begins, so a cue without one continues a word.
    """
    texts = [cue.text for cue in cues if cue.text.strip()]
    if not texts:
        return
    spaces_mark_words = (
        4 * sum(text.startswith(" ") for text in texts) >= len(texts)
        and max(map(len, texts)) <= _LONGEST_WRAPPED_CUE
    )
    a_token_each = statistics.median(map(len, texts)) <= _LONGEST_TOKEN
    receiver = None
    for previous, cue in itertools.pairwise(cues):
        if previous.text.strip():
            receiver = previous
        if receiver is None or cue.start_ms is None:
            continue
        head = "".join(_TAIL_OF_A_LETTER.findall(cue.text))
        if cue.start_ms == receiver.end_ms and not (cue.words or receiver.words):
            seam = receiver.text[-2:] + cue.text[:1]
            new_sentence = receiver.text[-1] in ".?!" and cue.text[:1].isupper()
            if _UNSPACED.search(seam) or (_SURROGATE.search(seam) and not spaces_mark_words):
                cue.follows_without_space = a_token_each and not cue.text.startswith(" ")
            elif spaces_mark_words and not new_sentence:
                head = re.split(r"\s", cue.text, maxsplit=1)[0]
        if head:
            receiver.text, cue.text = receiver.text + head, cue.text[len(head) :]
            if not cue.text:
                receiver.end_ms = cue.end_ms
        elif cue.text and not cue.text.strip():  # A token that is only a space ends the word.
            receiver = None
    for cue in cues:
        _decode_rejoined_bytes(cue)


def _decode_rejoined_bytes(cue: Cue) -> None:
    if _SURROGATE.search(cue.text):
        data = _SURROGATE_OF_NO_BYTE.sub("", cue.text).encode(errors="surrogateescape")
        cue.text = data.decode(errors="ignore")
        if len(cue.text.encode()) < len(data):
            cue.fault = cue.fault or "some bytes are not text, and are left out. Check --encoding."


def in_spoken_order(cues: Sequence[Cue]) -> list[Cue]:
    """Sorts by time, except that a cue timed only a little early stays where the file has it.

    A recogniser writes what it hears in order, but its times can step back.
    """
    steps_back = sum(b.span[0] < a.span[0] for a, b in itertools.pairwise(cues))
    mostly_in_order = 2 * steps_back <= len(cues)
    keys: list[int] = []
    for index, cue in enumerate(cues):
        start, end = cue.span
        near = index and (end > keys[-1] or start >= keys[-1] - _JITTER_MS)
        keys.append(max(start, keys[-1]) if mostly_in_order and near else start)
    return [cues[index] for index in sorted(range(len(cues)), key=keys.__getitem__)]


def speech_of(cue: Cue) -> Iterator[Speech]:
    """The cue's words in their order. One that is timed out of order gets a neighbour's time."""
    earliest = 0
    for index, (start, end, text) in enumerate(cue.words):
        following = cue.words[min(index + 1, len(cue.words) - 1)].start_ms
        placed = max(earliest, min(start, following) if following >= earliest else start)
        if index == 0 and following < cue.span[0]:  # Then it is the second word that is early.
            placed = start
        if index == 0 and cue.follows_without_space:
            text = text.lstrip()
        yield Speech(placed, max(placed, end) if placed == start else placed, text)
        earliest = placed
