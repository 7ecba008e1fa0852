"""A whole recording as embeddings of sliding windows, made in flat memory and kept on disk."""

import dataclasses
import hashlib
import itertools
import logging
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.crop import estimate_crop, is_blank
from surgical_jax.media.gaps import Gap, describe_gaps, merged
from surgical_jax.media.images import Box
from surgical_jax.media.read_ahead import read_ahead
from surgical_jax.media.reader_version import READER_VERSION, was_misread
from surgical_jax.media.sampling import window_frames
from surgical_jax.media.sources import VideoSource, sampled_hash
from surgical_jax.media.video import Recording
from surgical_jax.nn.prediction import unusual_dtype
from surgical_jax.storage.files import PathLike, cache_folder, check_format_version, whole_file
from vidlpro_jax.inference.embedder import Clip, Embedder, as_square

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_WINDOW_SECONDS = 600
# Stands in for a frame that damage has taken, which then counts as one without a signal.
_BLACK = np.zeros((16, 16, 3), np.uint8)

Progress = Callable[[float], object]


def steps_between_reports(steps: int) -> int:
    """Each result so far costs time in proportion to its length, so there are about 100 at most."""
    return max(steps // 100, 8)


@dataclasses.dataclass(frozen=True)
class Windows:
    """`length` and `step` count ticks: the frames that are read, one every `tick_ms`."""

    tick_ms: float
    length: int
    step: int
    frames: int
    causal: bool = False

    @property
    def ticks_before(self) -> int:
        """How far a window reaches back from the tick that it stands for."""
        return self.length - 1 if self.causal else self.length // 2

    @property
    def look_ahead_ticks(self) -> int:
        return 0 if self.causal else self.step // 2 + (self.length - 1) // 2

    def anchors(self, ticks: np.ndarray) -> np.ndarray:
        """Where each step's window stands, given the sorted ticks that are not blank.

        It is the middle of the step, or its start if causal, or the usable tick before that.
        """
        steps, firsts = np.unique(ticks // self.step, return_index=True)
        wanted = steps * self.step + (0 if self.causal else self.step // 2)
        return ticks[np.maximum(np.searchsorted(ticks, wanted, "right") - 1, firsts)]


def plan_windows(
    model: Embedder,
    window: float | None = None,
    step: float | None = None,
    frames: int | None = None,
    causal: bool = False,
) -> Windows:
    """`window` and `step` are in seconds. What is not given follows the model's training."""
    trained = model.preprocessing
    for name, seconds in {"window": window, "step": step}.items():
        if seconds is not None and not 0 < seconds <= MAX_WINDOW_SECONDS:
            raise UserError(f"The {name} is {seconds}. Give up to {MAX_WINDOW_SECONDS} seconds.")
    window = window or min(trained["clip_seconds"], MAX_WINDOW_SECONDS)
    step = step or max(window / 9, min(trained.get("step_seconds", 1), window), 1)
    length, stride = (max(round(seconds * trained["fps"]), 1) for seconds in (window, step))
    return Windows(1000 / trained["fps"], length, stride, frames or trained["num_frames"], causal)


@dataclasses.dataclass(frozen=True)
class VideoEmbeddings:
    """`blank` has a flag for each tick. `vectors` has a row for each step that is not all blank."""

    windows: Windows
    duration_ms: int
    crop: Box | None
    blank: np.ndarray
    vectors: np.ndarray
    gaps: Sequence[Gap] = ()
    reader_version: int = READER_VERSION

    def rows(self) -> np.ndarray:
        """The row of `vectors` for each tick that is not blank."""
        return np.unique(np.flatnonzero(~self.blank) // self.windows.step, return_inverse=True)[1]


EmbeddedSoFar = Callable[[VideoEmbeddings], object]


def _sliding_clips(
    frames: Iterable[np.ndarray], windows: Windows, blank: np.ndarray
) -> Iterator[list[np.ndarray]]:
    """The frames of each step's window, without blank ones. Fills in `blank` on the way."""
    ticks, usable, read = enumerate(frames), dict[int, np.ndarray](), 0
    for start in range(0, len(blank), windows.step):
        stop = start + windows.step
        needed = stop + windows.length - windows.ticks_before - 1
        for tick, frame in itertools.islice(ticks, needed - read):
            blank[tick] = is_blank(frame)
            if not blank[tick]:
                usable[tick] = frame
        read = needed
        usable = {t: frame for t, frame in usable.items() if t >= start - windows.ticks_before}
        if own := [tick for tick in usable if start <= tick < stop]:
            first = windows.anchors(np.array(own))[0] - windows.ticks_before
            present = np.fromiter(usable, int)
            chosen = present[window_frames(present, first, windows.length, windows.frames)]
            yield [usable[tick] for tick in chosen]


def _embed_in_stages(
    model: Embedder, clips: Iterator[Clip], empty: VideoEmbeddings, so_far: EmbeddedSoFar
) -> np.ndarray:
    """`empty` has no vectors yet, and its `blank` fills in as the clips are read."""
    windows, stages = empty.windows, []
    count = steps_between_reports(len(empty.blank) // windows.step)
    for first in clips:
        stage = itertools.chain([first], itertools.islice(clips, count - 1))
        stages.append(model.embed_videos(stage))
        vectors = np.concatenate(stages)
        last_step = np.unique(np.flatnonzero(~empty.blank) // windows.step)[len(vectors) - 1]
        blank = empty.blank[: (last_step + 1) * windows.step].copy()
        so_far(dataclasses.replace(empty, blank=blank, vectors=vectors))
    return np.concatenate(stages) if stages else model.embed_videos([])


def _compute(
    model: Embedder,
    video: Case,
    windows: Windows,
    progress: Progress | None,
    so_far: EmbeddedSoFar | None,
) -> VideoEmbeddings:
    if progress:
        progress(0.0)  # Finding the crop takes a while too.
    trained = model.preprocessing
    folder_fps = trained.get("folder_fps", 1.0)
    recording = Recording(video, folder_fps)
    duration = recording.info.duration_ms
    crop = estimate_crop(video, folder_fps) if trained["crop"] else None
    blank = np.zeros(math.ceil(duration / windows.tick_ms), bool)
    times = (tick * windows.tick_ms for tick in range(len(blank)))
    read = recording.frames(times, trained["short_side"], crop=crop)
    frames = (_BLACK if frame is None else frame for frame in read)
    if trained["short_side"] is None:  # A window of full-size frames could fill the memory.
        frames = (as_square(model, frame) for frame in frames)

    def counted(ready: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        bar = tqdm(ready, video.path.name, len(blank), leave=False, unit="frame", disable=None)
        for tick, frame in enumerate(bar):
            if progress:
                progress(tick / len(blank))
            yield frame

    empty = VideoEmbeddings(windows, duration, crop, blank, np.empty(0))
    with recording.logging_gaps(), read_ahead(frames) as ready:
        clips = _sliding_clips(counted(ready), windows, blank)
        vectors = (
            _embed_in_stages(model, clips, empty, so_far) if so_far else model.embed_videos(clips)
        )
    return dataclasses.replace(empty, vectors=vectors, gaps=recording.gaps)


def embeddings_key(model: Embedder, video: VideoSource, windows: Windows) -> str:
    """Names what the embeddings depend on, which does not include where the video is."""
    parts = model.fingerprint, sorted(model.preprocessing.items()), windows, sampled_hash(video)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def cache_file(
    model: Embedder, video: VideoSource, windows: Windows, cache: bool | PathLike
) -> Path:
    """Where the embeddings are kept: in the folder `cache`, or for True in the user's."""
    folder = cache_folder() / "embeddings" if isinstance(cache, bool) else Path(cache)
    name = "-".join([embeddings_key(model, video, windows), *unusual_dtype(model).values()])
    return folder / f"{name}.npz"


def read_embeddings(path: Path, windows: Windows) -> VideoEmbeddings | None:
    """None if the file is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            stored = {name: arrays[name] for name in arrays.files}
        version, duration = int(stored["format_version"]), int(stored["duration_ms"])
        crop, blank, vectors = tuple(stored["crop"].tolist()), stored["blank"], stored["vectors"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    check_format_version({"format_version": version}, FORMAT_VERSION, path)
    gaps = merged(stored["gaps"].tolist()) if "gaps" in stored else []
    reader_version = int(stored.get("reader_version", 1))
    return VideoEmbeddings(windows, duration, crop or None, blank, vectors, gaps, reader_version)


def reusable_embeddings(path: Path, windows: Windows, video: VideoSource) -> VideoEmbeddings | None:
    """Like `read_embeddings`, and also None if the release that made them misread the video."""
    found = read_embeddings(path, windows)
    if found is None or was_misread(video, found.reader_version):
        return None
    if found.gaps:
        logger.warning("%s", describe_gaps(video, found.gaps))
    return found


def write_embeddings(path: Path, embeddings: VideoEmbeddings) -> None:
    with whole_file(path) as draft, draft.open("wb") as file:
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            duration_ms=embeddings.duration_ms,
            crop=np.array(embeddings.crop or ()),
            blank=embeddings.blank,
            vectors=embeddings.vectors,
            gaps=np.array(embeddings.gaps, np.int64),
            reader_version=embeddings.reader_version,
        )


def embed_recording(
    model: Embedder,
    video: VideoSource,
    windows: Windows,
    cache: bool | PathLike = False,
    progress: Progress | None = None,
    so_far: EmbeddedSoFar | None = None,
) -> VideoEmbeddings:
    """Reads the video, unless the folder `cache` already has the result. True is the user's.

    Only if it has to be read, `progress` is called, and `so_far` with its beginning as that grows.
    """
    video = as_case(video)
    if not cache:
        return _compute(model, video, windows, progress, so_far)
    path = cache_file(model, video, windows, cache)
    if found := reusable_embeddings(path, windows, video):
        return found
    embeddings = _compute(model, video, windows, progress, so_far)
    try:
        write_embeddings(path, embeddings)
    except OSError as error:
        logger.warning("The embeddings cannot be kept in %s: %s.", path.parent, error.strerror)
    return embeddings
