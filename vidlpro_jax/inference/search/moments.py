"""The best moments of recordings whose embeddings are at hand, or can be made."""

import contextlib
import dataclasses
import functools
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.encoders.encoding import Encoded, encode
from surgical_jax.encoders.frames import VideoFrames, Windows, step_times_ms
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, if_cached, part_of
from surgical_jax.media.cases import as_case
from surgical_jax.media.parts import PlacedFile, locate
from surgical_jax.media.sources import VideoSource
from surgical_jax.storage.cache import CacheChoice, open_cache
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.prompted import MAX_WINDOW_SECONDS, plan_windows
from vidlpro_jax.inference.search.likeness import Example, Scorer, example_vector, likeness, sampled

# Nearer than this, or than a window, two hits in one video are the same moment.
_DISTINCT_MS = 10_000
_TOWER_STEP_SECONDS = 4


@dataclasses.dataclass(frozen=True)
class Moment:
    """`score` is the cosine similarity of the window and the text or the example.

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


def search_windows(
    model: Encoder,
    window: float | None = None,
    step: float | None = None,
    frames: int | None = None,
) -> Windows:
    """As `plan_windows`, and for an image tower one frame every `step` seconds."""
    if isinstance(model, Embedder):
        return plan_windows(model, window, step, frames)
    step = _TOWER_STEP_SECONDS if step is None else step
    if not 0.01 <= step <= MAX_WINDOW_SECONDS:
        raise UserError(f"The step is {step}. Give 0.01 to {MAX_WINDOW_SECONDS} seconds.")
    if window or frames:
        raise UserError("This model sees one frame at a time. Leave out window and frames.")
    return Windows(round(1000.0 * step, 6), length=1, step=1, frames=1)


def encode_windows(
    model: Encoder,
    source: VideoFrames,
    windows: Windows,
    cache: CacheChoice,
    progress: Progress | None,
) -> Encoded:
    """A tower's frames are asked for by time, as a phase model asks, so both share the cache."""
    if isinstance(model, Embedder):
        return encode(model, source, windows, cache, progress)
    times_ms = step_times_ms(source.duration_ms, windows.tick_ms / 1000)
    return encode(model, source, times_ms, cache, progress)._replace(windows=windows)


def text_vector(model: Encoder, text: str) -> np.ndarray:
    if not hasattr(model, "embed_texts"):
        raise UserError(
            "This model does not embed text. Search by picture with --like, or index the videos "
            "with a VidLPRO model, siglip, surgclip or clip."
        )
    return model.embed_texts([text])[0]


def best_moments(
    embedded: Encoded,
    query: np.ndarray | Scorer,
    video: str,
    operation: str = "",
    parts: Sequence[PlacedFile] = (),
) -> Iterator[Moment]:
    """The distinct moments of one video, best first."""
    windows, vectors = embedded.windows, embedded.vectors.values[embedded.vectors.known]
    scores = query(vectors) if callable(query) else vectors @ query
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
    model: Encoder,
    videos: Iterable[VideoSource],
    text: str | Example,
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
        text: What is to be seen, in words or as an `Example`.
        cache: A folder for the vectors, True for the user's cache folder, or False.
        progress: Called with the share of the videos that has been read.
        skipped: A video that cannot be searched is added to this list, as its `source` and
            `reason`, instead of being raised.
        only_cached: Counts a video that would have to be decoded as one that cannot be searched.
        options: `window` and `step` in seconds, and `frames`, as for a timeline.
    """
    videos, best, kept = list(videos), list[Moment](), open_cache(cache)
    windows = search_windows(model, **options)

    def read(number: int) -> tuple[VideoFrames, Encoded]:
        source = VideoFrames(videos[number], model.preprocessing.folder_fps)
        work = functools.partial(encode_windows, model, source, windows, kept)
        share = part_of(progress, number / len(videos), (number + 1) / len(videos))
        if not (embedded := if_cached(work) if only_cached else work(share)):
            raise UserError(
                f"{source.case} has not been read by this model yet. Make its timeline."
            )
        return source, embedded

    def readable(numbers: Iterable[int]) -> Iterator[tuple[int, Encoded]]:
        for number in numbers:
            with contextlib.suppress(UserError):  # The search itself reports it.
                yield number, read(number)[1]

    query: np.ndarray | Scorer
    if isinstance(text, Example):
        vector = example_vector(model, windows, text)
        usable = [number for number, _ in readable(range(len(videos)))]
        query = likeness(vector, (each for _, each in readable(sampled(usable))))
    else:
        query = text_vector(model, text)
    for number, video in enumerate(videos):
        name = str(video if isinstance(video, str | Path) else as_case(video))
        try:
            source, embedded = read(number)
            found = best_moments(embedded, query, name, source.case.name, source.parts)
        except UserError as error:
            if skipped is None:
                raise
            skipped.append({"source": name, "reason": str(error)})
        else:
            best = keep_best(best, found, top)
    return best
