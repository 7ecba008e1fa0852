"""The one loop from frames to vectors. It batches, reports progress and caches, in flat memory."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgical_jax.encoders.encoder import Clip, Encoder
from surgical_jax.encoders.frames import FrameSource, Windows, read_ahead, sliding_clips
from surgical_jax.jobs.progress import Progress, counted_frames
from surgical_jax.media.gaps import gaps_as_json, gaps_from_json
from surgical_jax.media.identity import VideoId
from surgical_jax.media.images import Box
from surgical_jax.media.reader_version import READER_VERSION
from surgical_jax.media.spans import Segment
from surgical_jax.storage.cache import (
    CacheChoice,
    digest,
    open_cache,
    read_rows,
    release_pages,
    write_rows,
)
from surgical_jax.timeline.track import Track

# Part of every key in the cache. It rises when frames are prepared or summarised in another way.
VECTORS_VERSION = 1
_STEPS_AT_ONCE = 1024
_EACH_FRAME = Windows(0, length=1, step=1, frames=1)


class Encoded(NamedTuple):
    """A recording as vectors.

    Attributes:
        vectors: A row for each step, mapped from a file. It is NaN if all its frames are blank.
        blank: A flag for each frame that was read.
        crop: The box that all frames were cut to, if any.
    """

    vectors: Track
    windows: Windows
    blank: np.ndarray
    gaps: Sequence[Segment] = ()
    crop: Box | None = None

    @classmethod
    def of(
        cls, at: Windows | np.ndarray, duration_ms: int, rows: np.ndarray, blank: Any, *rest: Any
    ) -> "Encoded":
        """`at` is as for `encode`. `rows` may stop short of the end."""
        windows, times = _plan(at, duration_ms)
        edges = np.append(times[:: windows.step], duration_ms)[: len(rows) + 1] / 1000
        flags = np.asarray(blank, bool)[: len(rows) * windows.step]
        return cls(Track((), edges, rows), windows, flags, *rest)


def _plan(at: Windows | np.ndarray, duration_ms: int) -> tuple[Windows, np.ndarray]:
    """How frames are grouped, and when each is read."""
    if isinstance(at, Windows):
        return at, np.arange(math.ceil(duration_ms / at.tick_ms)) * at.tick_ms
    return _EACH_FRAME, at


def _kept(path: Path, source: FrameSource) -> tuple[np.ndarray, dict[str, Any]] | None:
    found = read_rows(path)
    return found if found and source.shows(VideoId(**found[1]["video"])) else None


def _known_rows(
    folder: Path, source: FrameSource
) -> tuple[dict[int, np.ndarray], list[int], list[Segment]]:
    """The vectors of single frames that other calls have kept, by time; blank times; and gaps."""
    known, blank, gaps = dict[int, np.ndarray](), list[int](), list[Segment]()
    for rows, facts in filter(None, (_kept(path, source) for path in folder.glob("[!.]*.npy"))):
        known.update(zip(facts["times"], rows, strict=True))
        blank += itertools.compress(facts["times"], facts["blank"])
        gaps += gaps_from_json(facts["gaps"])
    return known, blank, gaps


def _batch(
    encoder: Encoder,
    times: Sequence[int],
    known: Mapping[int, np.ndarray],
    steps: Iterator[Clip | None],
) -> np.ndarray:
    """A row for each of `times`. `steps` gives the clip of each that is not `known`."""
    rows: np.ndarray = np.full((len(times), encoder.width), np.nan, encoder.vector_type)
    places = []

    def clips() -> Iterator[Clip]:
        for place, time in enumerate(times):
            if time in known:
                rows[place] = known[time]
                release_pages(known[time])
            elif (clip := next(steps)) is not None:
                places.append(place)
                yield clip

    if first := next(rest := clips(), None):  # With nothing to embed, a model need not be loaded.
        vectors = encoder.embed(itertools.chain([first], rest))
        rows[places] = vectors
    return rows


def _compute(
    encoder: Encoder,
    source: FrameSource,
    at: Windows | np.ndarray,
    path: Path,
    progress: Progress | None,
    so_far: Callable[[Encoded], object] | None,
) -> tuple[np.ndarray, dict[str, Any]]:
    is_windows = isinstance(at, Windows)
    known, known_blank, gaps = ({}, [], []) if is_windows else _known_rows(path.parent, source)
    if progress and (isinstance(at, Windows) or not known.keys() >= set(at.tolist())):
        progress(0.0)  # Finding a length and a crop can take a while too.
    windows, times = _plan(at, source.duration_ms)
    starts, is_new = times[:: windows.step].tolist(), ~np.isin(times, list(known))
    blank = np.isin(times, known_blank)
    newly_blank = blank[is_new]
    frames, crop = source.read(encoder, times[is_new])

    def report(rows: np.ndarray) -> None:
        blank[is_new] = newly_blank
        if so_far and len(newly_blank) and not np.isnan(rows[:, 0]).all():
            so_far(Encoded.of(at, source.duration_ms, rows, blank.copy(), (), crop))

    def facts() -> dict[str, Any]:
        found = {"times": starts, "blank": blank.astype(int)}
        video, met = dataclasses.asdict(source.identify()), gaps_as_json(source.gaps(gaps))
        return found | {"video": video, "gaps": met, "crop": crop}

    # Each result so far costs time in proportion to its length, so there are about 100 at most.
    size = min(max(len(starts) // 100, 8), _STEPS_AT_ONCE) if so_far else _STEPS_AT_ONCE
    with read_ahead(None if x is None else encoder.picture(x) for x in frames) as ready:
        pictures = counted_frames(ready, source.name, len(newly_blank), progress)
        steps = sliding_clips(pictures, windows, newly_blank)
        stages = (starts[first : first + size] for first in range(0, len(starts), size))
        batches = (_batch(encoder, stage, known, steps) for stage in stages)
        return write_rows(path, (len(starts), encoder.width), batches, facts, report)


def encode(
    encoder: Encoder,
    source: FrameSource,
    at: Windows | np.ndarray,
    cache: CacheChoice = True,
    progress: Progress | None = None,
    so_far: Callable[[Encoded], object] | None = None,
) -> Encoded:
    """Reads only what the cache does not have.

    Args:
        at: Windows that slide over the whole recording, or the ascending times of single frames,
            in whole milliseconds. A frame that any earlier call has embedded is not read again.
        progress: Called with the share that has been read, and so not at all if nothing is.
        so_far: Called now and then with the vectors of that share.
    """
    kept, settings = open_cache(cache), encoder.preprocessing
    windows, times = (vars(at), None) if isinstance(at, Windows) else (None, at.tolist())
    pictures = settings.short_side, settings.crop, settings.image_size, settings.centre_crop
    model = VECTORS_VERSION, encoder.fingerprint, encoder.dtype, pictures
    key = digest(model, READER_VERSION, source.key, windows)
    path = kept.path("vectors", key, "") / f"{digest(times)[:16]}.npy"
    rows, facts = _kept(path, source) or _compute(encoder, source, at, path, progress, so_far)
    gaps, crop = source.gaps(gaps_from_json(facts["gaps"])), facts["crop"] and tuple(facts["crop"])
    return Encoded.of(at, source.duration_ms, rows, facts["blank"], gaps, crop)
