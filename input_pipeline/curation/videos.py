"""The per-video stages: the audio check, and a transcript from a file or from Whisper."""

import collections
import dataclasses
import errno
import functools
import logging
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from input_pipeline.curation.settings import Transcription
from input_pipeline.curation.speech.audio import (
    UnreadableAudioError,
    audio_tracks,
    read_samples,
    sounding_tracks,
    windows,
)
from input_pipeline.curation.speech.cues import NotATranscriptError
from input_pipeline.curation.speech.narration import Speech
from input_pipeline.curation.speech.transcribe import Discarded, transcribe
from input_pipeline.curation.speech.transcripts import (
    GUESSED_ENCODING,
    UNUSED_FILE,
    Remark,
    Transcript,
    first_usable,
    rank_transcripts,
    transcript_names,
)
from input_pipeline.curation.speech.whisper_model import (
    copies_that_fit,
    whisper_fingerprint,
    whisper_source,
)
from surgical_jax.errors import UserError, import_extra
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.media.identity import whole_hash
from surgical_jax.media.reader_version import READER_VERSION, was_misread
from surgical_jax.media.sources import check_name, find_videos
from surgical_jax.media.video import probe
from surgical_jax.storage.cache import Cache, digest
from surgical_jax.storage.files import PathLike

UNREADABLE = "unreadable video"
NO_AUDIO = "no audio"
BAD_TRANSCRIPT = "unreadable transcript"
_MOST_WARNINGS = 10
# A track with this much speech is the narration, and the tracks after it are not transcribed.
_NARRATED_WORDS_A_MINUTE = 40

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class Video:
    """`speech_key` finds its transcript in the cache. A `reason` means that it was dropped.

    `other_transcripts` are tried in order if `transcript` is of no use. `outside_ms` has the
    stretches that screening found outside the body.
    """

    path: Path
    operation: str
    transcript: Path | None = None
    content: str = ""
    duration_ms: int = 0
    speech_key: str = ""
    reason: str = ""
    detail: str = ""
    other_transcripts: tuple[Path, ...] = ()
    remarks: tuple[Remark, ...] = ()
    outside_ms: tuple[tuple[int, int], ...] = ()

    def dropped(self, reason: str, detail: object = "") -> "Video":
        return dataclasses.replace(self, reason=reason, detail=str(detail))

    def speech(self, cache: Cache) -> list[Speech]:
        return [Speech(*piece) for piece in self._stored(cache)["speech"]]

    def discarded(self, cache: Cache) -> list[Discarded]:
        return [Discarded(*piece) for piece in self._stored(cache)["discarded"]]

    def _stored(self, cache: Cache) -> dict[str, list]:
        stored = cache.get("transcripts", self.speech_key)
        if stored is None:
            raise UserError(
                f"The transcript of {self.path} is missing from {cache.folder}. Every worker "
                "must see that folder under the same path. Then run the command again."
            )
        return stored


def list_videos(source: PathLike, language: str | None = None) -> list[Video]:
    """Each video with its transcript file, named by its path under `source`."""
    paths = find_videos(source)
    root = Path(source).absolute() if Path(source).is_dir() else paths[0].parent
    beside = collections.defaultdict(list)
    for folder in {path.parent for path in paths}:
        for file in folder.iterdir():
            for name in transcript_names(file):
                beside[folder, name].append(file)
    stems = collections.Counter(path.with_suffix("") for path in paths)
    videos = []
    for path in paths:
        # Two videos that differ only by their suffix keep it.
        named = path if stems[path.with_suffix("")] > 1 else path.with_suffix("")
        files = [f for name in (path.stem, path.name) for f in beside[path.parent, name.casefold()]]
        # a.en.srt belongs to a.en.mp4, where there is one, and not to a.mp4.
        files = [f for f in files if f.stem == path.stem or f.with_suffix("") not in stems]
        operation = named.relative_to(root).as_posix()
        ranked = rank_transcripts(path, dict.fromkeys(files), language)
        best, others = next(iter(ranked), None), tuple(ranked[1:])
        videos.append(Video(path, operation, best, other_transcripts=others))
    return videos


def _with_transcript(cache: Cache, video: Video, transcript: Transcript) -> Video:
    # The key is the speech itself, so what an earlier release misread is never found again.
    key = digest(transcript.speech)
    if cache.get("transcripts", key) is None:
        cache.put("transcripts", key, {"speech": transcript.speech, "discarded": []})
    return dataclasses.replace(
        video, transcript=transcript.path, speech_key=key, remarks=transcript.remarks
    )


def _inspect(cache: Cache, video: Video) -> Video:
    try:
        check_name(video.path)
        info = probe(video.path)
    except UserError as error:
        return video.dropped(UNREADABLE, error)
    video = dataclasses.replace(video, duration_ms=info.duration_ms)
    if video.transcript:
        try:
            # The transcript may have been made before the recording was cut off.
            whole_ms = info.stated_ms
            transcript = first_usable([video.transcript, *video.other_transcripts], whole_ms)
        except UserError as error:
            if not (isinstance(error, NotATranscriptError) and info.has_audio):
                return video.dropped(BAD_TRANSCRIPT, error)
            remark = Remark(UNUSED_FILE, f"{error} Whisper transcribes the video.")
            video = dataclasses.replace(video, transcript=None, remarks=(remark,))
        else:
            video = _with_transcript(cache, video, transcript)
    elif not info.has_audio:
        return video.dropped(NO_AUDIO)
    try:
        return dataclasses.replace(video, content=whole_hash(video.path, cache))
    except OSError as error:
        if error.errno != errno.EIO:  # Such as a full disk, which no video would get past.
            raise
        return video.dropped(UNREADABLE, error)


def update_videos(
    function: Callable[[Video], Video],
    videos: Sequence[Video],
    chosen: Sequence[Video],
    title: str,
    workers: int,
    scheduler: str | None,
) -> list[Video]:
    """`videos`, with each of the `chosen` replaced by the function's result for it."""
    results = map_jobs(function, chosen, workers=workers, scheduler=scheduler)
    done = {v.path: v for v in tqdm(results, title, len(chosen), unit="video", disable=None)}
    return [done.get(video.path, video) for video in videos]


def inspect_videos(
    videos: Sequence[Video], cache: Cache, workers: int, scheduler: str | None
) -> list[Video]:
    """Drops what is broken or mute, hashes the rest and reads their transcript files."""
    inspect = functools.partial(_inspect, cache)
    videos = update_videos(inspect, videos, videos, "Checking", workers, scheduler)
    # A local worker has announced its guess of an encoding already; nobody sees a cluster's log.
    remarks = [
        remark.detail
        for video in videos
        for remark in video.remarks
        if scheduler or remark.reason != GUESSED_ENCODING
    ]
    for detail in remarks[:_MOST_WARNINGS]:
        log.warning("%s", detail)
    if len(remarks) > _MOST_WARNINGS:
        log.warning(
            "The audit lists %d more remarks on transcripts.", len(remarks) - _MOST_WARNINGS
        )
    return videos


def _transcribe(cache: Cache, settings: Transcription, fingerprint: str, video: Video) -> Video:
    """Of several tracks, the narration is the one in which Whisper hears the most words."""
    heard = {}
    try:
        for track in sounding_tracks(video.path):
            samples = read_samples(video.path, track)
            heard[track] = transcribe(windows(samples), settings, fingerprint)
            if len(heard[track][0]) >= _NARRATED_WORDS_A_MINUTE * video.duration_ms / 60_000:
                break
        if not heard:  # All are silent, or unreadable.
            heard[0] = transcribe(windows(read_samples(video.path, 0)), settings, fingerprint)
    except UnreadableAudioError as error:
        return video.dropped(NO_AUDIO, error)
    track = max(heard, key=lambda track: len(heard[track][0]))
    if track:
        log.info("The narration of %s is taken from audio track %d.", video.path, track + 1)
    speech, discarded = heard[track]
    stored = {"speech": speech, "discarded": discarded, "reader_version": READER_VERSION}
    cache.put("transcripts", video.speech_key, stored)
    return video


def _is_transcribed(cache: Cache, video: Video) -> bool:
    """An earlier release heard one track only, and could lose its channels in the downmix."""
    stored = cache.get("transcripts", video.speech_key)
    if stored is None or "reader_version" in stored:
        return stored is not None
    channels = [count for _, count in audio_tracks(video.path)]
    heard_all = channels == [1] or (channels == [2] and bool(stored["speech"]))
    return heard_all and not was_misread(video.path)


def transcribe_videos(
    videos: Sequence[Video],
    settings: Transcription,
    cache: Cache,
    workers: int,
    scheduler: str | None,
) -> list[Video]:
    """Gives every kept video a transcript. Whisper is loaded only if one is missing."""
    settings = dataclasses.replace(settings, whisper=whisper_source(settings.whisper))
    fingerprint = whisper_fingerprint(settings.whisper, cache)
    recipe = dataclasses.asdict(settings) | {"whisper": fingerprint}
    keyed, missing = [], []
    for video in videos:
        if not video.reason and not video.speech_key:
            video = dataclasses.replace(video, speech_key=digest(video.content, recipe))
            if not _is_transcribed(cache, video):
                missing.append(video)
        keyed.append(video)
    if missing:
        minutes = sum(video.duration_ms for video in missing) / 60_000
        log.info("Transcribing %.0f min of video with %s.", max(minutes, 1), settings.whisper)
        if not scheduler:
            if find_spec("whisper") is None:  # Said before a download that would be in vain.
                import_extra("whisper", "curation")
            workers = min(workers, copies_that_fit(settings.whisper))
        # Longest first, so that no worker is left alone with a long video at the end.
        missing.sort(key=lambda video: -video.duration_ms)
        run = functools.partial(_transcribe, cache, settings, fingerprint)
        keyed = update_videos(run, keyed, missing, "Transcribing", workers, scheduler)
    return keyed
