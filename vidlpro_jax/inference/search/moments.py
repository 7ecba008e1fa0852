"""The best moments of recordings whose embeddings are at hand, or can be made."""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.encoders.encoding import Encoded, encode
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, if_cached, part_of
from surgical_jax.media.cases import as_case
from surgical_jax.media.parts import PlacedFile, locate
from surgical_jax.media.sources import VideoSource
from surgical_jax.storage.cache import CacheChoice, open_cache
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.prompted import plan_windows

# Nearer than this, or than a window, two hits in one video are the same moment.
_DISTINCT_MS = 10_000


@dataclasses.dataclass(frozen=True)
class Moment:
    """`score` is the cosine similarity of the window and the text.

    `time`, `start` and `end` are seconds in `video`, which is the `Case.path` of a case of several
    parts. `file` is the part that is playing then, and `file_time` the seconds within it.
    """

    video: str
    time: float
    start: float
    end: float
    score: float
    operation: str = ""
    file: str = ""
    file_time: float = 0.0


def best_moments(
    embedded: Encoded,
    query: np.ndarray,
    video: str,
    operation: str = "",
    parts: Sequence[PlacedFile] = (),
) -> Iterator[Moment]:
    """The distinct moments of one video, best first."""
    windows, scores = embedded.windows, embedded.vectors.values[embedded.vectors.known] @ query
    centres = windows.anchors(np.flatnonzero(~embedded.blank))
    duration_ms = round(1000 * embedded.vectors.edges[-1])
    apart = max(windows.length, _DISTINCT_MS / windows.tick_ms)
    while len(scores) and np.isfinite(scores[best := scores.argmax()]):
        first = centres[best] - windows.ticks_before
        times = np.array([centres[best], first, first + windows.length]) * windows.tick_ms
        time, start, end = (times.clip(0, duration_ms).round() / 1000).tolist()
        file, file_time = locate(parts, time) if parts else (video, time)
        name = operation or Path(video).stem
        yield Moment(video, time, start, end, float(scores[best]), name, str(file), file_time)
        scores[np.abs(centres - centres[best]) < apart] = -np.inf


def keep_best(best: list[Moment], more: Iterable[Moment], top: int) -> list[Moment]:
    """The `top` best of both. Each comes best first, and of equals the earlier ones stay."""
    merged = heapq.merge(best, more, key=lambda moment: -moment.score)
    return list(itertools.islice(merged, top))


def search_recordings(
    model: Embedder,
    videos: Iterable[VideoSource],
    text: str,
    top: int = 10,
    *,
    cache: CacheChoice = True,
    progress: Progress | None = None,
    skipped: list[dict[str, str]] | None = None,
    only_cached: bool = False,
    **options: Any,
) -> list[Moment]:
    """The `top` best moments of several videos or cases, with no index. It shares `phases`'s cache.

    Args:
        model: An embedding model from `vidlpro_jax.load`.
        videos: Each is a video, a folder of frames, a `Case`, or a list of consecutive files.
        text: What is to be seen.
        cache: A folder for the vectors, True for the user's cache folder, or False.
        progress: Called with the share of the videos that has been read.
        skipped: A video that cannot be searched is added to this list, as its `source` and
            `reason`, instead of being raised.
        only_cached: Counts a video that would have to be decoded as one that cannot be searched.
        options: `window` and `step` in seconds, and `frames`, as for a timeline.
    """
    query, windows = model.embed_texts([text])[0], plan_windows(model, **options)
    videos, best, cache = list(videos), list[Moment](), open_cache(cache)
    for done, video in enumerate(videos):
        name = str(video if isinstance(video, str | Path) else as_case(video))
        share = part_of(progress, done / len(videos), (done + 1) / len(videos))
        try:
            source = VideoFrames(video, model.preprocessing.folder_fps)
            read = functools.partial(encode, model, source, windows, cache)
            if not (embedded := if_cached(read) if only_cached else read(share)):
                raise UserError(f"{name} has not been read by this model yet. Make its timeline.")
            found = best_moments(embedded, query, name, source.case.name, source.parts)
        except UserError as error:
            if skipped is None:
                raise
            skipped.append({"source": name, "reason": str(error)})
        else:
            best = keep_best(best, found, top)
    return best
