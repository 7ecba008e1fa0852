"""A vector for each second of a recording, for the user's own code."""

import functools
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import VideoFrames, Windows, step_times_ms
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress
from surgical_jax.media.cases import Case
from surgical_jax.media.parts import part_at
from surgical_jax.media.sources import VideoSource
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike
from surgical_jax.timeline.timeline import SYNTHETIC_MODEL, source_notices
from vidlpro_jax.archive.batch import Batch, Fill, cases_of, check_output, update_archive
from vidlpro_jax.archive.models import SharedModel, share_model, shared_cache
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.prompted import MAX_WINDOW_SECONDS, plan_windows
from vidlpro_jax.phases.backbone import Backbone
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.weights.kinds import load_model

FORMAT_VERSION = 1
_LEAST_STEP_SECONDS = 0.01
_ROWS_AT_ONCE = 256


def _as_encoder(model: Any) -> Any:
    return model.bundle.backbone if isinstance(model, PhaseModel) else model


def _load(name: str, dtype: str = "auto") -> Encoder:
    return _as_encoder(load_model(name, dtype, towers=True))


def _windows(model: Embedder, step: float, window: float | None, frames: int | None) -> Windows:
    """Frames are read at the model's own rate, or faster where that lets a step be exact."""
    planned = plan_windows(model, window, step, frames)
    if math.isclose(planned.step * planned.tick_ms, 1000 * step):
        return planned
    ticks = math.ceil(1000 * step / planned.tick_ms)
    tick_ms = 1000 * step / ticks
    length = max(round(planned.length * planned.tick_ms / tick_ms), 1)
    return Windows(tick_ms, length, ticks, planned.frames)


def _plan(model: Any, step: float, window: float | None, frames: int | None) -> Windows | None:
    """None for a backbone, which sees one frame at a time."""
    if not _LEAST_STEP_SECONDS <= step <= MAX_WINDOW_SECONDS:
        raise UserError(
            f"The step is {step}. Give {_LEAST_STEP_SECONDS} to {MAX_WINDOW_SECONDS} seconds."
        )
    if isinstance(model, Embedder):
        return _windows(model, step, window, frames)
    if window or frames:
        raise UserError("This model sees one frame at a time. Leave out window and frames.")
    return None


def _arrays(
    model: Encoder,
    video: VideoSource,
    step: float,
    windows: Windows | None,
    cache: CacheChoice,
    progress: Progress | None,
) -> dict[str, np.ndarray]:
    """The `vectors` are mapped from a file, and a backbone's are float16."""
    source = VideoFrames(video, model.preprocessing.folder_fps)
    times_ms, files = step_times_ms(source.duration_ms, step), source.recording.spans
    encoded = encode(model, source, windows or times_ms, cache, progress)
    parts = np.array([part_at(files, time) for time in times_ms])
    # A phase model's regions come in no fixed order, and serve only its attention.
    width = model.layout.summary if isinstance(model, Backbone) else model.width
    notices = source_notices(source.case, encoded.gaps, source.parts)
    return {
        "notices": np.array(notices + [SYNTHETIC_MODEL] * model.synthetic, str),
        "times": times_ms / 1000,
        "vectors": encoded.vectors.values[: len(times_ms), :width],
        "files": np.array([str(file.path) for file in files]),
        "file_index": parts,
        "file_times": (times_ms - np.array([file.start_ms for file in files])[parts]) / 1000,
    }


def _in_float32(vectors: np.ndarray) -> Iterator[bytes]:
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        yield vectors[start : start + _ROWS_AT_ONCE].astype("<f4").tobytes()


def _write(path: Path, vectors: np.ndarray, **others: Any) -> None:
    """An hour of a tower's features is over 100 MB, so they are converted as they are written."""
    with path.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **others)
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("vectors.npy", "w", force_zip64=True) as entry,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": vectors.shape}
        np.lib.format.write_array_header_1_0(entry, header)
        entry.writelines(_in_float32(vectors))


def _start(shared: SharedModel, step: float, windows: Windows | None, cache: CacheChoice) -> Fill:
    model = shared.on_this_device()

    def fill(case: Case, draft: Path, progress: Progress) -> None:
        _write(
            draft, weights=model.fingerprint, **_arrays(model, case, step, windows, cache, progress)
        )

    return fill


def embed_case(
    video: VideoSource,
    model: Any,
    *,
    step: float = 1.0,
    window: float | None = None,
    frames: int | None = None,
    cache: CacheChoice = True,
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """The arrays that `vidlpro embed` writes for one recording.

    Args:
        video: A video, a folder of frames, a `Case`, or a list of consecutive files.
        model: A loaded model, or its path or name.
        step: Seconds between vectors.
        window, frames: The seconds that a model of clips sees at once, and how many frames of them.
        cache: A folder for the vectors, True for the user's cache folder, or False.
        progress: Called with the share of the video that has been read, from 0 to 1.
    """
    encoder = share_model(_as_encoder(model), _load).loaded
    arrays = _arrays(encoder, video, step, _plan(encoder, step, window, frames), cache, progress)
    return arrays | {"vectors": arrays["vectors"].astype(np.float32)}


def embed_archive(
    videos: PathLike | Iterable[Case],
    model: Any,
    out: PathLike,
    *,
    cases: PathLike = "files",
    step: float = 1.0,
    window: float | None = None,
    frames: int | None = None,
    cache: CacheChoice = True,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    dtype: str = "auto",
) -> Batch:
    """`vidlpro embed`, with its flags as keywords.

    Args:
        videos: A video, a folder, or the cases themselves.
        model: A path or a name. A model that is already loaded works on its own device only.
        step, window, frames, cache: As for `embed_case`.
        out, cases, overwrite, workers, scheduler: As for `archive_phases`.
        dtype: For a model that is named. One that is loaded keeps its own.
    """
    found, skipped = cases_of(videos, cases)
    check_output(out, overwrite)
    shared = share_model(_as_encoder(model), _load, dtype)
    windows = _plan(shared.loaded, step, window, frames)
    sliding = (windows.in_seconds() if windows else {}) | {"step": float(step)}
    return update_archive(
        found,
        out,
        functools.partial(_start, shared, step, windows, shared_cache(cache)),
        command="embed",
        settings=shared.settings() | shared.loaded.settings() | sliding,
        skipped=skipped,
        suffix=".npz",
        overwrite=overwrite,
        **shared.spreading(workers, scheduler),
    )
