"""The best moments of recordings whose embeddings are at hand, or can be made."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.parts import PartSpan, locate
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike
from vidlpro_jax.inference import sliding_windows
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.sliding_windows import Progress, VideoEmbeddings, Windows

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
    embedded: VideoEmbeddings,
    query: np.ndarray,
    video: str,
    operation: str = "",
    parts: Sequence[PartSpan] = (),
) -> Iterator[Moment]:
    """The distinct moments of one video, best first."""
    windows, scores = embedded.windows, embedded.vectors @ query
    centres = windows.anchors(np.flatnonzero(~embedded.blank))
    apart = max(windows.length, _DISTINCT_MS / windows.tick_ms)
    while len(scores) and np.isfinite(scores[best := scores.argmax()]):
        first = centres[best] - windows.ticks_before
        times = np.array([centres[best], first, first + windows.length]) * windows.tick_ms
        time, start, end = (times.clip(0, embedded.duration_ms).round() / 1000).tolist()
        file, file_time = locate(parts, time) if parts else (video, time)
        name = operation or Path(video).stem
        yield Moment(video, time, start, end, float(scores[best]), name, str(file), file_time)
        scores[np.abs(centres - centres[best]) < apart] = -np.inf


def keep_best(best: list[Moment], more: Iterable[Moment], top: int) -> list[Moment]:
    """The `top` best of both. Each comes best first, and of equals the earlier ones stay."""
    merged = heapq.merge(best, more, key=lambda moment: -moment.score)
    return list(itertools.islice(merged, top))


def _is_cached(model: Embedder, case: Case, windows: Windows, cache: bool | PathLike) -> bool:
    return bool(cache) and sliding_windows.cache_file(model, case, windows, cache).is_file()


def search_recording(
    model: Embedder,
    video: VideoSource,
    text: str,
    top: int = 10,
    *,
    cache: bool | PathLike = True,
    progress: Progress | None = None,
    **options: Any,
) -> list[Moment]:
    """The `top` best moments of one video, with no index. `options` are those of `plan_windows`."""
    return search_recordings(model, [video], text, top, cache=cache, progress=progress, **options)


def search_recordings(
    model: Embedder,
    videos: Iterable[VideoSource],
    text: str,
    top: int = 10,
    *,
    cache: bool | PathLike = True,
    progress: Progress | None = None,
    skipped: list[dict[str, str]] | None = None,
    only_cached: bool = False,
    **options: Any,
) -> list[Moment]:
    """The `top` best moments of several videos or cases, with no index. It shares `phases`'s cache.

    Args:
        progress: Called with the share of the videos that has been read.
        skipped: A video that cannot be searched is added to this list, as its `source` and
            `reason`, instead of being raised.
        only_cached: Counts a video that would have to be decoded as one that cannot be searched.
        options: Those of `plan_windows`.
    """
    query, windows = model.embed_texts([text])[0], sliding_windows.plan_windows(model, **options)
    videos, best, done = list(videos), list[Moment](), 0

    def report(share: float) -> None:
        if progress:
            progress((done + share) / len(videos))

    for done, video in enumerate(videos):  # noqa: B007 (`report` reads it)
        case = as_case(video)
        name = str(video if isinstance(video, str | Path) else case)
        try:
            if only_cached and not _is_cached(model, case, windows, cache):
                raise UserError(f"{name} has not been read by this model yet. Make its timeline.")
            embedded = sliding_windows.embed_recording(model, case, windows, cache, report)
            recording = Recording(case, model.preprocessing.get("folder_fps", 1.0))
            parts = recording.spans if len(case.parts) > 1 else ()
        except UserError as error:
            if skipped is None:
                raise
            skipped.append({"source": name, "reason": str(error)})
            continue
        best = keep_best(best, best_moments(embedded, query, name, case.name, parts), top)
    return best
