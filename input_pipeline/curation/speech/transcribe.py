"""Speech to timed words with Whisper, less the text that it invents.

`whisper.transcribe` is not used. With a vocabulary hint it recites the hint over silence and music,
confidently, because the hint also makes it expect speech. So each window is first judged and
decoded without the hint, and the hinted text is taken only where it respells that one.
"""

import collections
import difflib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.curation.settings import VOCABULARY, Transcription
from input_pipeline.curation.speech.audio import SAMPLE_RATE, is_silent
from input_pipeline.curation.speech.narration import Speech, repetition, words
from input_pipeline.curation.speech.whisper_model import load_whisper
from surgical_jax.errors import UserError, import_extra, unknown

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


_LONGEST_WORD_MS = 1500
_SECONDS_PER_TIMESTAMP = 0.02
_RETRY_TEMPERATURE = 0.4
_LEAST_LIKENESS = 0.6
# Whisper hooks its caches into the model, and a Dask worker may run several threads.
_one_at_a_time = threading.Lock()

Segment = dict[str, Any]


class Discarded(NamedTuple):
    start_ms: int
    end_ms: int
    text: str
    why: str


class _Reading(NamedTuple):
    """`unread_from` is where, in seconds, Whisper stopped before the window's end."""

    segments: list[Segment]
    log_probability: float
    unread_from: float | None

    @property
    def text(self) -> str:
        return "".join(segment["text"] for segment in self.segments)

    @property
    def doubt(self) -> str:
        return why_doubted(self.text, self.log_probability)


@functools.lru_cache(maxsize=1)
def _loaded(source: str, fingerprint: str) -> Any:
    """Keyed by fingerprint too, because a Dask worker outlives changes to a model's folder."""
    return load_whisper(source)


def _language_code(language: str, model: Any) -> str:
    """Whisper's code for a language given by code or by English name."""
    tokenizer = import_extra("whisper.tokenizer", "curation")
    code = tokenizer.TO_LANGUAGE_CODE.get(language.lower(), language.lower())
    known = list(tokenizer.LANGUAGES)[: model.num_languages if model.is_multilingual else 1]
    if code not in known:
        raise unknown("--language for this Whisper model:", language, known)
    return code


class _Window:
    """Up to 30 s of sound before the model."""

    def __init__(self, model: Any, samples: np.ndarray) -> None:
        import whisper

        self.model, self.seconds = model, len(samples) / SAMPLE_RATE
        self.frames = len(samples) // whisper.audio.HOP_LENGTH
        self.half = model.device.type == "cuda"
        mel = whisper.log_mel_spectrogram(samples, model.dims.n_mels, whisper.audio.N_SAMPLES)
        mel = whisper.pad_or_trim(mel[:, : self.frames], whisper.audio.N_FRAMES).to(model.device)
        self.mel = mel.half() if self.half else mel
        self.tokenizer = functools.partial(
            whisper.tokenizer.get_tokenizer,
            model.is_multilingual,
            num_languages=model.num_languages,
        )

    def listen(self) -> tuple[float, dict[str, float]]:
        """The probability of no speech, and of each language."""
        import torch

        tokenizer = self.tokenizer()
        start = torch.tensor([[tokenizer.sot]], device=self.model.device)
        with torch.no_grad():
            logits = self.model(self.mel[None], start)[0, 0]
        no_speech = float(logits.softmax(-1)[tokenizer.no_speech])
        if not self.model.is_multilingual:
            return no_speech, {"en": 1 - no_speech}
        shares = logits[list(tokenizer.all_language_tokens)].softmax(-1).tolist()
        return no_speech, dict(zip(tokenizer.all_language_codes, shares, strict=True))

    def read(self, **options: Any) -> _Reading:
        import torch

        with torch.random.fork_rng():
            torch.manual_seed(0)
            result = self.model.decode(self.mel, fp16=self.half, **options)
        tokenizer = self.tokenizer()
        segments: list[Segment] = []
        time, stamps = 0.0, []
        for is_time, group in itertools.groupby(result.tokens, tokenizer.timestamp_begin.__le__):
            run = list(group)
            if is_time:
                stamps = [(t - tokenizer.timestamp_begin) * _SECONDS_PER_TIMESTAMP for t in run]
                time = stamps[-1]
                if segments:
                    segments[-1]["end"] = stamps[0]
            else:
                stamps, text = [], tokenizer.decode(run)
                segments.append(
                    {"seek": 0, "start": time, "end": self.seconds, "tokens": run, "text": text}
                )
        # One closing timestamp means that nothing follows. Else the rest is read on its own.
        finished = [segment for segment in segments if stamps or segment is not segments[-1]]
        if len(stamps) == 1 or not finished:
            return _Reading(segments, result.avg_logprob, None)
        return _Reading(finished, result.avg_logprob, finished[-1]["end"])

    def add_word_times(self, segments: list[Segment], **task: str) -> None:
        import torch
        from whisper.timing import add_word_timestamps

        threads = torch.get_num_threads()
        add_word_timestamps(
            segments=segments,
            model=self.model,
            tokenizer=self.tokenizer(**task),
            mel=self.mel,
            num_frames=self.frames,
            last_speech_timestamp=0.0,
        )
        # The alignment starts Numba, which gives torch a thread for every core. Several workers
        # then spin against each other.
        torch.set_num_threads(threads)


def _beginnings(
    segments: list[Segment], decode: Callable[[list[int]], str]
) -> Iterator[list[Segment]]:
    """The segments whole, then cut at each earlier end of a sentence or a segment."""
    for index in reversed(range(len(segments))):
        tokens = segments[index]["tokens"]
        for count in range(len(tokens), 0, -1):
            if count == len(tokens) or decode([tokens[count - 1]]) in (".", "?", "!"):
                last = {"tokens": tokens[:count], "text": decode(tokens[:count])}
                yield [*segments[:index], segments[index] | last]


def _best_reading(window: _Window, hint: str, task: dict[str, str]) -> _Reading:
    plain = window.read(**task)
    if plain.doubt:
        again = window.read(temperature=_RETRY_TEMPERATURE, **task)
        plain = plain if again.doubt else again
    if not hint or not plain.segments or plain.doubt == "a loop":
        return plain
    tokens = sum(len(segment["tokens"]) + 2 for segment in plain.segments)
    hinted = window.read(prompt=hint, sample_len=min(tokens * 5 // 4 + 8, 220), **task)
    # The two may stop at different places, and a recital of the hint comes last.
    best, closest = plain, _LEAST_LIKENESS
    for segments in itertools.islice(_beginnings(hinted.segments, window.tokenizer().decode), 6):
        part = _Reading(segments, hinted.log_probability, plain.unread_from)
        if (found := likeness(plain.text, part.text)) > closest:
            best, closest = part, found
    return best


def _hear(
    model: Any, samples: np.ndarray, heard: dict[str, float], settings: Transcription
) -> _Reading:
    """Reads one window, in the language that the video has had most of so far (`heard`)."""
    is_turbo = model.dims.n_text_layer < model.dims.n_audio_layer
    if settings.translate and (is_turbo or not model.is_multilingual):
        raise UserError(f"{settings.whisper} cannot translate. Try --whisper medium.")
    named = settings.language and _language_code(settings.language, model)
    window = _Window(model, samples)
    no_speech, languages = window.listen()
    if not holds_speech(no_speech, languages):
        return _Reading([], 0.0, None)
    for code, share in languages.items():
        heard[code] += share
    language = named or max(heard, key=heard.__getitem__)
    translating = settings.translate and language != "en"
    task = {"language": language, "task": "translate" if translating else "transcribe"}
    # The built-in hint is English, and would pull another language into English.
    fits = language == "en" or translating or settings.vocabulary != VOCABULARY
    reading = _best_reading(window, settings.vocabulary if fits else "", task)
    if not reading.doubt:
        window.add_word_times(reading.segments, **task)
    return reading


def _span(item: Segment, offset_ms: int) -> tuple[int, int]:
    return offset_ms + round(item["start"] * 1000), offset_ms + round(item["end"] * 1000)


def transcribe(
    windows: Iterable[tuple[int, np.ndarray]], settings: Transcription, fingerprint: str = ""
) -> tuple[list[Speech], list[Discarded]]:
    """The words heard in (start in ms, samples) windows, and the text that was set aside."""
    speech: list[Speech] = []
    discarded: list[Discarded] = []
    heard: dict[str, float] = collections.defaultdict(float)
    for offset_ms, samples in windows:
        while len(samples) > SAMPLE_RATE // 2 and not is_silent(samples):
            with _one_at_a_time:
                reading = _hear(_loaded(settings.whisper, fingerprint), samples, heard, settings)
            said, doubt = [each for each in reading.segments if words(each["text"])], reading.doubt
            if said and doubt:  # One entry, not one for each turn of a loop.
                said = [{"text": reading.text, "start": said[0]["start"], "end": said[-1]["end"]}]
            for segment in said:
                text, start, end = segment["text"], segment["start"], segment["end"]
                if why := doubt or why_invented(text, start, end, samples):
                    discarded.append(Discarded(*_span(segment, offset_ms), text.strip(), why))
                    continue
                for word in segment["words"]:
                    first, last = _span(word, offset_ms)
                    # The alignment stretches a word back over the pause before it.
                    speech.append(Speech(max(first, last - _LONGEST_WORD_MS), last, word["word"]))
            if reading.unread_from is None:
                break
            read_ms = max(round(reading.unread_from * 1000), 1000)
            offset_ms, samples = offset_ms + read_ms, samples[read_ms * SAMPLE_RATE // 1000 :]
    return speech, discarded
