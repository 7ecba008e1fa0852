"""Chooses the frames of a recording to judge, and keeps their scores on disk."""

import dataclasses
import hashlib
import logging
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.gaps import Gap, describe_gaps, merged
from surgical_jax.media.reader_version import READER_VERSION
from surgical_jax.media.sources import VideoSource, file_stamp, sampled_hash
from surgical_jax.media.video import Recording
from surgical_jax.nn.prediction import resolve_dtype, unusual_dtype
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.files import PathLike, cache_folder, whole_file
from surgical_jax.weights.named_models import is_a_place
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.sliding_windows import Progress
from vidlpro_jax.prompts import PromptSource
from vidlpro_jax.screening.scoring import FrameScorer, screening_prompts
from vidlpro_jax.screening.stretches import Screening, Stretch, outside_frames

logger = logging.getLogger(__name__)

# Part of every cache key. It rises when frames are read or scored in another way.
CACHE_VERSION = 1
MODEL, STEP_SECONDS, THRESHOLD = "siglip", 1.0, 0.5
# With a longer step, a picture that is shown for two seconds could pass unseen.
_STEP_RANGE = (0.01, 2.0)
# Where the verdict changes, a step is divided into this many.
_FINER = 4
# Twice what SigLIP takes, so that a round picture in a wide frame is not enlarged.
_SHORT_SIDE = 448

_loading = threading.Lock()


@dataclasses.dataclass
class _Scores:
    """What is known of one recording, by milliseconds. It does not depend on the threshold."""

    by_time: dict[int, float] = dataclasses.field(default_factory=dict)
    gaps: list[Gap] = dataclasses.field(default_factory=list)

    def at(self, times_ms: np.ndarray) -> np.ndarray:
        return np.array([self.by_time[time] for time in times_ms.tolist()], float)

    def missing(self, times_ms: np.ndarray) -> list[int]:
        return [time for time in times_ms.tolist() if time not in self.by_time]


def _read_scores(path: Path | None) -> _Scores:
    """Empty if the file is missing or damaged."""
    if path is None:
        return _Scores()
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            pairs = zip(stored["times_ms"].tolist(), stored["scores"].tolist(), strict=True)
            return _Scores(dict(pairs), merged(stored["gaps"].tolist()))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return _Scores()


def _write_scores(path: Path, scores: _Scores) -> None:
    try:
        with whole_file(path) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format_version=CACHE_VERSION,
                times_ms=list(scores.by_time),
                scores=list(scores.by_time.values()),
                gaps=np.array(scores.gaps, np.int64),
            )
    except OSError as error:
        logger.warning("The screening cannot be kept in %s: %s.", path.parent, error.strerror)


class Screener:
    """Finds the stretches of recordings that are outside the body.

    Args:
        model: A model of pictures and texts, or its name. A name is loaded when first needed.
        step: Seconds from one judged frame to the next, up to 2.
        threshold: The score from which a frame is outside. A lower one flags more.
        prompts: Replaces the built-in prompts labelled `inside`, `outside` or both.
        dtype: The precision of a model that is named.
    """

    def __init__(
        self,
        model: PathLike | Embedder = MODEL,
        *,
        step: float = STEP_SECONDS,
        threshold: float = THRESHOLD,
        prompts: PromptSource | None = None,
        dtype: str = "auto",
    ) -> None:
        # Resolved here, since "auto" may mean another precision on a worker.
        self._dtype = resolve_dtype(dtype)
        if not isinstance(model, Embedder) and self._dtype != "float32":
            dtype = self._dtype
        low, high = _STEP_RANGE
        if not low <= step <= high:
            raise UserError(
                f"The step is {step:g}. Give {low} to {high:g} seconds, so that no picture that "
                f"is shown for {high:g} seconds is passed over."
            )
        if not 0 < threshold < 1:
            raise UserError(f"The threshold is {threshold:g}. Give a score between 0 and 1.")
        if not isinstance(model, Embedder) and is_a_place(model) and not is_bucket(model):
            model = Path(model).expanduser().resolve()  # A cluster's workers start elsewhere.
        self._model = model
        self._judge: FrameScorer | None = None
        self.settings: dict[str, Any] = {
            "model": _identity(model) + ("" if dtype == "auto" else f" in {dtype}"),
            "step": step,
            "threshold": threshold,
            "prompts": screening_prompts(prompts),
        }

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the model for itself, on its own device or worker."""
        return self.__dict__ | {"_judge": None}

    def judge(self) -> FrameScorer:
        """Loads the model, the first time."""
        with _loading:
            if self._judge is None:
                model = self._model
                if not isinstance(model, Embedder):
                    from vidlpro_jax.inference.loading import load_embedder

                    model = load_embedder(model, self._dtype)
                self._judge = FrameScorer(model, self.settings["prompts"])
            return self._judge

    def _cache_file(self, recording: Recording, cache: bool | PathLike) -> Path | None:
        if not cache:
            return None
        # A hash of samples can miss a short edit to an uncompressed video. Its date does not.
        video = sampled_hash(recording.paths), file_stamp(recording.paths), READER_VERSION
        rate = recording.folder_fps if any(path.is_dir() for path in recording.paths) else None
        key = repr((CACHE_VERSION, self.settings["model"], self.settings["prompts"], video, rate))
        folder = cache_folder() / "screening" if cache is True else Path(cache).expanduser()
        return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"

    def _rounds(self, duration_ms: int, scores: _Scores) -> Iterator[np.ndarray]:
        """The times to judge: each step's and the last. Once they have scores, the edges' too."""
        step_ms = round(1000 * self.settings["step"])
        times = np.union1d(np.arange(0, duration_ms, step_ms), [max(duration_ms - 1, 0)])
        yield times
        found = scores.at(times)
        verdicts = np.where(np.isnan(found), -1, outside_frames(found, self.settings["threshold"]))
        [changes] = np.nonzero(np.diff(verdicts))
        finer = np.linspace(times[changes], times[changes + 1], _FINER, endpoint=False)
        yield np.union1d(times, finer.astype(int))

    def _screening(
        self, case: Case, recording: Recording, times_ms: np.ndarray, scores: _Scores
    ) -> Screening:
        duration, parts = recording.info.duration_ms / 1000, recording.spans
        return Screening(
            case,
            duration,
            times_ms / 1000,
            scores.at(times_ms),
            self.settings,
            scores.gaps,
            parts if len(parts) > 1 else (),
        )

    def cached(
        self, video: VideoSource | Recording, cache: bool | PathLike = True
    ) -> Screening | None:
        """What `screen` would give, or None if that needs the model."""
        case, recording = _opened(video)
        scores = _read_scores(self._cache_file(recording, cache))
        for times in self._rounds(recording.info.duration_ms, scores):
            if scores.missing(times):
                return None
        return self._screening(case, recording, times, scores)

    def screen(
        self,
        video: VideoSource | Recording,
        cache: bool | PathLike = True,
        progress: Progress | None = None,
    ) -> Screening:
        """Screens a video, a folder of frames, a `Case`, or a list of consecutive files.

        Args:
            cache: A folder for the frames' scores, True for the user's cache folder, or False.
            progress: Called with the share of the video that has been read.
        """
        case, recording = _opened(video)
        duration_ms, path = recording.info.duration_ms, self._cache_file(recording, cache)
        scores, by_hash = _read_scores(path), dict[bytes, float]()
        for is_finer, times in enumerate(self._rounds(duration_ms, scores)):
            if missing := scores.missing(times):
                frames = _frames(recording, missing, progress, bool(is_finer))
                scores.by_time.update(
                    zip(missing, self.judge().scores(frames, by_hash), strict=True)
                )
                scores.gaps = merged([*scores.gaps, *recording.gaps])
                if path:
                    _write_scores(path, scores)
        if scores.gaps:
            logger.warning("%s", describe_gaps(case, scores.gaps))
        return self._screening(case, recording, times, scores)

    def outside(
        self,
        video: VideoSource | Recording,
        cache: bool | PathLike = True,
        progress: Progress | None = None,
    ) -> list[Stretch]:
        return self.screen(video, cache, progress).outside


def _opened(video: VideoSource | Recording) -> tuple[Case, Recording]:
    """A `Recording` is given where a folder's frames are not a second apart."""
    source, fps = (video.source, video.folder_fps) if isinstance(video, Recording) else (video, 1)
    case = as_case(source)
    return case, Recording(case, float(fps))


def _identity(model: PathLike | Embedder) -> str:
    """Tells models apart without loading them, so that a cached result comes at once."""
    if isinstance(model, Embedder):
        return " in ".join([model.fingerprint, *unusual_dtype(model).values()])
    if not isinstance(model, Path):
        return str(model)
    # A workdir keeps its weights in a subfolder.
    stamps = repr((model, file_stamp(model), file_stamp(model / "model")))
    return f"{model.name}-{hashlib.sha256(stamps.encode()).hexdigest()[:12]}"


def _frames(
    recording: Recording, times_ms: list[int], progress: Progress | None, is_finer: bool
) -> Iterator[np.ndarray | None]:
    title = "Finding the edges" if is_finer else f"Screening {as_case(recording.source).path.name}"
    frames = recording.frames(times_ms, _SHORT_SIDE)
    bar = tqdm(frames, title, len(times_ms), leave=False, unit="frame", disable=None)
    for count, frame in enumerate(bar):
        if progress:
            progress(1.0 if is_finer else count / len(times_ms))
        yield frame
