"""Looks at every frame cheaply, to find those that the model must judge."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.jobs.progress import Progress, counted_frames
from surgical_jax.media.identity import whole_hash
from surgical_jax.media.reader_version import READER_VERSION
from surgical_jax.media.video import Recording
from surgical_jax.storage.cache import Cache, digest
from vidlpro_jax.screening.blanking import frame_times_ms
from vidlpro_jax.screening.stretches import Screening

# Frames are compared as a grid of colours. In docs/measurements.md, this change is a third of the
# least that lies between tissue and a view outside.
_GRID, _CHANGE = 16, 0.2
_DARKEST = 32  # Or the noise of a dark picture would count.
# Instruments and the scope move all the time. These changes are more than they make: from one frame
# to the next, and in the share of the picture that has other colours than the last judged one.
_CUT, _NEW_COLOURS = 0.4, 0.3
_LEVELS, _MOST_STEPS_UNJUDGED = 4, 5


def _top_quarter(grid: np.ndarray) -> float:
    """So that neither a black border nor a still part of the picture thins a change out."""
    cells = np.sort(grid.max(axis=-1), axis=None)
    return float(cells[-len(cells) // 4 :].mean())


def _change(grid: np.ndarray, other: np.ndarray) -> float:
    brightness = max(_top_quarter(grid), _top_quarter(other), _DARKEST)
    return _top_quarter(np.abs(grid - other)) / brightness


def _colours(grid: np.ndarray) -> np.ndarray:
    """A histogram in which a cell is shared between near colours, so that flicker moves little."""
    levels = grid.reshape(-1, 3).T[..., None] / 255 * (_LEVELS - 1)
    return np.einsum("nr,ng,nb->rgb", *np.maximum(1 - np.abs(levels - np.arange(_LEVELS)), 0))


def _new_colours(grid: np.ndarray, judged: np.ndarray) -> float:
    """As a share of what is not black in both."""
    new, old = _colours(grid), _colours(judged)
    lit = new.sum() - min(new[0, 0, 0], old[0, 0, 0])
    return float(np.maximum(new - old, 0).sum() / max(lit, 1))


def _grids(
    source: VideoFrames, times: np.ndarray, progress: Progress | None
) -> Iterator[tuple[int, np.ndarray | None]]:
    small = Recording(source.case, source.recording.folder_fps, squashed_to=4 * _GRID)
    frames = counted_frames(small.frames(times), "Comparing frames", len(times), progress)
    for time, frame in zip(times.tolist(), frames, strict=True):
        if frame is not None:
            image = Image.fromarray(frame).resize((_GRID, _GRID), Image.Resampling.BOX)
            frame = np.asarray(image, float)
        yield time, frame


def new_views(
    source: VideoFrames, step_ms: int, cache: Cache, progress: Progress | None
) -> list[int]:
    """The times of cuts and of new colours, and enough others that no 5 steps go unjudged.

    Frames that are a step or more apart say nothing of each other, so all of those are taken.
    """
    rules = _GRID, _CUT, _NEW_COLOURS, _LEVELS, _MOST_STEPS_UNJUDGED, READER_VERSION
    key = digest(source.key, whole_hash(source.case), step_ms, rules)
    if found := cache.get("views", key):
        return list(found)
    if progress:
        progress(0.0)
    times, found = frame_times_ms(source.recording), []
    before = judged = None
    nexts = np.append(times[1:], source.duration_ms).tolist()
    for (time, grid), following in zip(_grids(source, times, progress), nexts, strict=True):
        if grid is None or before is None or judged is None:
            is_new = grid is not before
        else:
            is_new = _change(grid, before) > _CUT or _new_colours(grid, judged) > _NEW_COLOURS
        is_due = not found or following - found[-1] > _MOST_STEPS_UNJUDGED * step_ms
        if is_new or is_due or following - time >= step_ms:
            found.append(time)
            judged = grid
        before = grid
    cache.put("views", key, found)
    return found


def unlike_the_judged(
    source: VideoFrames, screening: Screening, progress: Progress | None
) -> list[int]:
    """The time of each frame that a copy would show, and that is unlike the last judged one."""
    judged = np.rint(1000 * screening.times).astype(int)
    times = np.union1d(judged, frame_times_ms(source.recording))
    times = times[~screening.is_unsafe[np.searchsorted(judged, times, "right") - 1]]
    changed, last, are_judged = [], None, set(judged.tolist())
    for time, grid in _grids(source, times, progress):
        if grid is None:  # A lost frame is black in the copy.
            continue
        if time in are_judged or last is None or _change(grid, last) > _CHANGE:
            changed.append(time)
            last = grid
    return changed
