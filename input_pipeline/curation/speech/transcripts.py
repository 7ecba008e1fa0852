"""Finds and reads the transcript that lies beside a video, in any of its formats."""

import dataclasses
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipeline.curation.speech.cues import Cue, NotATranscriptError, in_spoken_order, speech_of
from input_pipeline.curation.speech.json_transcripts import is_whisper_cpp_json, read_json_cues
from input_pipeline.curation.speech.narration import Speech
from input_pipeline.curation.speech.subtitles import read_subtitle_cues
from input_pipeline.curation.speech.table_transcripts import (
    read_audacity_cues,
    read_lrc_cues,
    read_table_cues,
)
from surgical_jax.errors import UserError
from surgical_jax.tables.text_files import NotTextError, find_encoding

SUFFIXES = (".json", ".srt", ".vtt", ".csv", ".tsv", ".aud", ".lrc")  # The finest times first.
BAD_CUE = "bad cue"
UNUSED_FILE = "file not used"
GUESSED_ENCODING = "guessed encoding"

_SUBTITLES = (".srt", ".vtt")  # Unlike a table or JSON, they can only be meant as a transcript.
_MOST_BYTES = 100_000_000
_MOST_REMARKS = 50
_LONGEST_USUAL_SEGMENT_MS = 600_000
_LANGUAGE_TAG = re.compile(r"(?:[a-z]{2}|eng)(?:[-_][a-z0-9]+)*|english")
# whisper.cpp is given the extracted sound, and adds its suffix to that file's whole name.
_SOUND_SUFFIXES = ("wav", "mp3", "flac", "ogg", "m4a")


class Remark(NamedTuple):
    """Something that the user should know about a transcript, and the words that it concerns."""

    reason: str
    detail: str
    text: str = ""


@dataclasses.dataclass(frozen=True)
class Transcript:
    path: Path
    speech: list[Speech]
    remarks: tuple[Remark, ...] = ()


def transcript_names(file: Path) -> list[str]:
    """The names of the videos that `file` may transcribe: `a.en.srt` gives `a.en` and `a`."""
    if file.suffix.lower() not in SUFFIXES:
        return []
    stem = file.stem.casefold()
    name, _, tag = stem.rpartition(".")
    tagged = name and (_LANGUAGE_TAG.fullmatch(tag) or tag in _SOUND_SUFFIXES)
    return [stem, name] if tagged else [stem]


def rank_transcripts(video: Path, candidates: Iterable[Path], language: str | None) -> list[Path]:
    """Prefers no language tag, then `language` or English, then the richest format."""

    def rank(file: Path) -> tuple[bool, bool, bool, int, str]:
        stem = file.stem.casefold()
        tag = stem.rpartition(".")[2]
        renamed = stem not in (video.stem.casefold(), video.name.casefold())
        tagged = renamed and tag not in _SOUND_SUFFIXES
        wanted = tag.startswith(language or "en")
        return (
            tagged,
            tagged and not wanted,
            renamed,
            SUFFIXES.index(file.suffix.lower()),
            file.name,
        )

    return sorted(candidates, key=rank)


def _cues(path: Path, duration_ms: int | None) -> list[Cue]:
    if path.is_dir():
        raise NotATranscriptError(f"{path} is a folder.")
    if path.stat().st_size > _MOST_BYTES:
        raise NotATranscriptError(
            f"{path} is over {_MOST_BYTES // 10**6} MB, too large for a transcript."
        )
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return read_table_cues(path, duration_ms)
    readers = {".json": read_json_cues, ".aud": read_audacity_cues, ".lrc": read_lrc_cues}
    return readers.get(suffix, read_subtitle_cues)(path)


def load_transcript(path: Path, duration_ms: int | None = None) -> Transcript:
    """A file's speech, and remarks on its bad cues. The video's length tells ms from seconds."""
    cues = [cue for cue in _cues(path, duration_ms) if cue.words or cue.fault]
    for cue in cues:
        if not cue.fault and cue.end_ms != cue.span[1]:
            cue.fault = "the end comes before the start. Correct the times."
    faulty = [cue for cue in cues if cue.fault]
    if 2 * len(faulty) > len(cues):
        share = f"Bad cues: {len(faulty):,} of {len(cues):,}."
        raise UserError(f"{faulty[0].where}: {faulty[0].fault} {share}")
    timed = in_spoken_order([cue for cue in cues if cue.start_ms is not None])
    speech = [piece for cue in timed for piece in speech_of(cue)]
    lengths = [piece.end_ms - piece.start_ms for piece in speech]
    if len(lengths) > 1 and statistics.median(lengths) > _LONGEST_USUAL_SEGMENT_MS:
        raise UserError(f"The times in {path} look like milliseconds. Give them in seconds.")
    remarks = [_remark_on(cue) for cue in faulty[:_MOST_REMARKS]]
    if len(faulty) > _MOST_REMARKS:
        remarks.append(Remark(BAD_CUE, f"{path} has {len(faulty) - _MOST_REMARKS:,} more."))
    if not is_whisper_cpp_json(path) and (note := find_encoding(path).note):
        remarks.append(Remark(GUESSED_ENCODING, note))
    return Transcript(path, speech, tuple(remarks))


def _remark_on(cue: Cue) -> Remark:
    outcome = "It is left out." if cue.start_ms is None else "Its words are kept."
    return Remark(BAD_CUE, f"{cue.where}: {cue.fault} {outcome}", " ".join(cue.text.split())[:300])


def first_usable(files: Sequence[Path], duration_ms: int) -> Transcript:
    """The first file with speech, or else the first empty transcript.

    If there is none, the error is a NotATranscriptError only if no file is a transcript at all.
    """
    errors: list[UserError] = []
    found = None
    for file in files:
        try:
            transcript = load_transcript(file, duration_ms)
        except OSError as error:
            errors.append(UserError(f"Cannot read {file}: {error.strerror}."))
            continue
        except UserError as error:
            is_binary = isinstance(error, NotTextError) and file.suffix.lower() not in _SUBTITLES
            errors.append(NotATranscriptError(str(error)) if is_binary else error)
            continue
        if transcript.speech:
            found = transcript
            break
        found = found or transcript
    if found is None:
        raise min(errors, key=lambda error: isinstance(error, NotATranscriptError))
    unused = tuple(Remark(UNUSED_FILE, str(error)) for error in errors)
    return dataclasses.replace(found, remarks=unused + found.remarks)
