"""Finds the same video twice: as the same bytes, or encoded again."""

import collections
import heapq
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from input_pipeline.curation.speech.narration import spoken_text, words
from input_pipeline.curation.videos import Video
from surgical_jax.errors import UserError
from surgical_jax.media.images import resize_square
from surgical_jax.media.reader_version import READER_VERSION
from surgical_jax.media.video import read_frames
from surgical_jax.storage.cache import Cache

DUPLICATE = "duplicate"

_DURATION_TOLERANCE_MS = 2000
_SKETCH_SIZE = 64
_LEAST_SHARED_WORDS = 0.5
_FRAMES = 5
_MOST_PIXEL_DIFFERENCE = 6


def _best_first(videos: Iterable[Video]) -> list[Video]:
    """The copy to keep has a transcript file, and is not the one called "name (1)"."""
    kept = (video for video in videos if not video.reason)
    return sorted(kept, key=lambda v: (v.transcript is None, len(v.operation), v.operation))


def drop_identical(videos: Sequence[Video]) -> list[Video]:
    originals: dict[str, Video] = {}
    for video in _best_first(videos):
        originals.setdefault(video.content, video)
    return [
        video
        if video.reason or originals[video.content] is video
        else video.dropped(DUPLICATE, f"the same file as {originals[video.content].path}")
        for video in videos
    ]


def _sketch(video: Video, cache: Cache) -> np.ndarray:
    """The lowest hashes of a video's words: a sample that two similar transcripts share."""
    hashes = {zlib.crc32(word.encode()) for word in words(spoken_text(video.speech(cache)))}
    return np.array(heapq.nsmallest(_SKETCH_SIZE, hashes), np.uint32)


def _say_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    sample = np.union1d(first, second)[:_SKETCH_SIZE]
    shared = np.isin(sample, first) & np.isin(sample, second)
    return bool(len(sample) and shared.mean() >= _LEAST_SHARED_WORDS)


def _thumbnails(video: Video, duration_ms: int, cache: Cache) -> np.ndarray | None:
    key = f"{video.content}-{duration_ms}-{READER_VERSION}"
    stored = cache.get("thumbnails", key)
    if stored is None:
        times = [duration_ms * (index + 1) // (_FRAMES + 1) for index in range(_FRAMES)]
        try:
            stored = [resize_square(frame, 8).tolist() for frame in read_frames(video.path, times)]
        except UserError:
            return None
        cache.put("thumbnails", key, stored)
    return np.array(stored, np.float32)


def _look_the_same(first: Video, second: Video, cache: Cache) -> bool:
    duration_ms = min(first.duration_ms, second.duration_ms)
    ours, theirs = (_thumbnails(video, duration_ms, cache) for video in (first, second))
    if ours is None or theirs is None:
        return False
    differences = np.sqrt(np.square(ours - theirs).mean(axis=(1, 2, 3)))
    # One frame may fall on either side of a cut.
    return bool((differences > _MOST_PIXEL_DIFFERENCE).sum() <= 1)


def drop_reencoded(videos: Sequence[Video], cache: Cache) -> list[Video]:
    """Drops a video with another's length, words and pictures. The cheaper tests come first."""
    by_length: dict[int, list[tuple[Video, np.ndarray]]] = collections.defaultdict(list)
    copies = {}
    for video in _best_first(videos):
        sketch, slot = _sketch(video, cache), video.duration_ms // _DURATION_TOLERANCE_MS
        for other, its_sketch in by_length[slot - 1] + by_length[slot] + by_length[slot + 1]:
            if (
                abs(video.duration_ms - other.duration_ms) <= _DURATION_TOLERANCE_MS
                and _say_the_same(sketch, its_sketch)
                and _look_the_same(video, other, cache)
            ):
                detail = f"the same pictures and words as {other.path}"
                copies[video.path] = video.dropped(DUPLICATE, detail)
                break
        else:
            by_length[slot].append((video, sketch))
    return [copies.get(video.path, video) for video in videos]
