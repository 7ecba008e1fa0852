"""Marks the footage of each operation, so that a copy is known under any name."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.media.cases.folders import case_or_path
from surgical_jax.media.identity import file_stamp, sampled_hash
from surgical_jax.media.images import read_image, resize_square
from surgical_jax.media.reader_version import READER_VERSION
from surgical_jax.media.sources import VideoSource, parts_of
from surgical_jax.media.video import Recording, is_picture, probe
from surgical_jax.operations import LOOK_FRAMES, look, same_operations
from surgical_jax.storage.cache import Cache, digest

_MARKED_PICTURES = 3
_SHORT_SIDE = 64


class Use(NamedTuple):
    """An operation takes this stretch of a file. Without an end, it goes on to the file's."""

    operation: str
    path: Path
    start_ms: float = 0
    end_ms: float | None = None


Relate = Callable[[Iterable[Use]], dict[str, str]]
"""Like `FootageSurvey.relate`."""


def by_names(uses: Iterable[Use]) -> dict[str, str]:
    """A `Relate` that opens no file."""
    return same_operations({use.operation: () for use in uses})


def _pixel_mark(frames: Iterable[np.ndarray], *facts: object) -> str:
    hashed = hashlib.sha256(repr(facts).encode())
    for frame in frames:
        hashed.update(frame.tobytes())
    return f"frames-{hashed.hexdigest()[:16]}"


def frame_marks(
    duration_ms: float, read: Callable[[list[int]], Iterable[np.ndarray | None]]
) -> list[str]:
    """The marks of a video whose frames at some times `read` gives."""
    # A power of two, which changes between whole seconds: copies differ a little in length.
    step_ms = round(1000 * 2 ** math.floor(math.log2(max(duration_ms - 500, 500) / 8000)))
    times = [step_ms * (n + 1) for n in range(LOOK_FRAMES)]
    frames = [frame for frame in read(times) if frame is not None]
    if len(frames) < LOOK_FRAMES:
        return []
    grey = np.array([resize_square(frame, 8).mean(axis=2) for frame in frames])
    return [_pixel_mark(frames, round(duration_ms / 1000)), *look(step_ms, grey)]


def _decoded_marks(source: VideoSource, folder_fps: float) -> list[str]:
    key, cache = (
        digest(sampled_hash(source), file_stamp(source), folder_fps, READER_VERSION),
        Cache(),
    )
    if (marks := cache.get("marks", key)) is None:
        recording = Recording(source, folder_fps)
        read = functools.partial(recording.frames, short_side=_SHORT_SIDE)
        marks = frame_marks(recording.info.duration_ms, read)
        with contextlib.suppress(OSError):
            cache.put("marks", key, marks)
    return marks


def _marks(folder_fps: float, decode: bool, source: VideoSource) -> list[str]:
    marks: list[str] = []
    with contextlib.suppress(UserError, OSError):  # Storing it will say what is wrong.
        if is_picture(source):
            picture = read_image(parts_of(source)[0])
            return [_pixel_mark([picture])] if np.ptp(picture, axis=(0, 1)).any() else []
        probe(source, folder_fps)  # Two broken files are no shared footage.
        marks += [f"file-{sampled_hash(part)[:16]}" for part in parts_of(source)]
        marks += _decoded_marks(source, folder_fps) if decode else []
    return marks


def _telling_files(uses: Iterable[Use]) -> Iterator[tuple[str, Path]]:
    """Each operation's videos, and its largest pictures, which are the least likely to be blank."""
    pictures, videos = collections.defaultdict(set), collections.defaultdict[Path, dict](dict)
    for operation, path, start, end in uses:
        if is_picture(path):
            pictures[operation].add(path)
        else:
            first, last = videos[path].get(operation, (start, 0))
            videos[path][operation] = min(first, start), max(last, math.inf if end is None else end)
    for operation, paths in pictures.items():
        largest = heapq.nlargest(_MARKED_PICTURES, sorted(paths), key=lambda p: file_stamp(p)[0])
        yield from ((operation, path) for path in largest)
    for path, spans in videos.items():
        # A recording of one operation after another does not make them one.
        pairs = list(itertools.pairwise(sorted(spans.values())))
        if not pairs or any(later[0] < earlier[1] for earlier, later in pairs):
            yield from ((operation, path) for operation in spans)


@dataclasses.dataclass
class FootageSurvey:
    """It keeps what `relate` last found. `source_of` gives the case that a path stands for."""

    source_of: Callable[[Path], VideoSource] = case_or_path
    folder_fps: float = 1.0
    workers: int = 1
    scheduler: str | None = None
    marks: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    same: dict[str, str] = dataclasses.field(default_factory=dict)

    def relate(self, uses: Iterable[Use], decode_a_lone_video: bool = False) -> dict[str, str]:
        """`same_operations` for these. A lone video has no copy, and may be known by its file."""
        uses, sources = list(uses), dict[Path, VideoSource]()
        files: Sequence[tuple[str, Path]] = list(_telling_files(uses))
        for _, path in files:
            with contextlib.suppress(UserError):
                sources[path] = self.source_of(path)
        mark = functools.partial(_marks, self.folder_fps, decode_a_lone_video or len(sources) > 1)
        results = map_jobs(mark, sources.values(), workers=self.workers, scheduler=self.scheduler)
        shown = tqdm(results, "Finding copies", len(sources), leave=False, disable=None)
        found = dict(zip(sources, shown, strict=True))
        marks: dict[str, set[str]] = {use.operation: set() for use in uses}
        for operation, path in files:
            marks[operation].update(found.get(path, ()))
        self.marks = {operation: sorted(its) for operation, its in marks.items()}
        self.same = same_operations(self.marks)
        return self.same
