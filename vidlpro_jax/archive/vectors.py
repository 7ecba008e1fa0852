"""A vector for each second of a recording, for the user's own code."""

import dataclasses
import functools
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.parts import part_at
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike
from vidlpro_jax.archive.batch import Batch, cases_of, check_output, run_cases
from vidlpro_jax.archive.models import SharedModel, share_model, shared_cache
from vidlpro_jax.archive.spreading import Progress, Work
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.sliding_windows import (
    MAX_WINDOW_SECONDS,
    Windows,
    embed_recording,
    plan_windows,
)
from vidlpro_jax.phases.backbone import Backbone, load_backbone
from vidlpro_jax.phases.features import features_folder
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.phases.recording_features import recording_features, step_edges
from vidlpro_jax.weights.kinds import OTHER_CHECKPOINT, model_kind

FORMAT_VERSION = 1
_LEAST_STEP_SECONDS = 0.01
_ROWS_AT_ONCE = 256
# How `vidlpro prepare` stores frames by default, so that a tower gives the features of `fit`.
_AS_PREPARED = {"short_side": 256, "crop": False, "folder_fps": 1.0}


@dataclasses.dataclass(frozen=True)
class _Tower:
    """A backbone alone, or that of a phase model. It sees one frame at a time."""

    backbone: Backbone
    preprocessing: dict[str, Any]
    fingerprint: str
    synthetic: bool

    @property
    def dtype(self) -> str | None:
        return self.backbone.dtype


def _as_encoder(model: Any) -> Any:
    if not isinstance(model, PhaseModel):
        return model
    backbone = model.bundle.backbone
    return _Tower(backbone, model.preprocessing, backbone.fingerprint, model.synthetic)


def _load(name: str, dtype: str = "auto") -> Any:
    if model_kind(name) not in ("", OTHER_CHECKPOINT):
        return _as_encoder(vidlpro_jax.load(name, dtype=dtype))
    backbone, provenance = load_backbone(name, dtype)
    return _Tower(backbone, _AS_PREPARED, backbone.fingerprint, provenance.synthetic)


def _windows(model: Embedder, step: float, window: float | None, frames: int | None) -> Windows:
    """Frames are read at the model's own rate, or faster where that lets a step be exact."""
    planned = plan_windows(model, window, step, frames)
    if math.isclose(planned.step * planned.tick_ms, 1000 * step):
        return planned
    ticks = math.ceil(1000 * step / planned.tick_ms)
    tick_ms = 1000 * step / ticks
    length = max(round(planned.length * planned.tick_ms / tick_ms), 1)
    return Windows(tick_ms, length, ticks, planned.frames)


def _settings(model: Any, step: float, window: float | None, frames: int | None) -> dict[str, Any]:
    if not _LEAST_STEP_SECONDS <= step <= MAX_WINDOW_SECONDS:
        raise UserError(
            f"The step is {step}. Give {_LEAST_STEP_SECONDS} to {MAX_WINDOW_SECONDS} seconds."
        )
    if isinstance(model, _Tower):
        if window or frames:
            raise UserError("This model sees one frame at a time. Leave out window and frames.")
        return {"step": float(step)}
    windows = _windows(model, step, window, frames)
    seconds = windows.length * windows.tick_ms / 1000
    return {"step": float(step), "window": seconds, "frames": windows.frames}


def _arrays(
    model: Any,
    case: Case,
    progress: Progress | None,
    *,
    step: float,
    window: float | None,
    frames: int | None,
    cache: bool | PathLike,
) -> dict[str, np.ndarray]:
    """A tower's `vectors` are float16, and mapped from a file."""
    recording = Recording(case, model.preprocessing.get("folder_fps", 1.0))
    times = step_edges(recording.info.duration_ms / 1000, step)[:-1]
    if isinstance(model, _Tower):
        with features_folder(cache) as folder:
            vectors, _ = recording_features(
                model.backbone, model.preprocessing, recording, times, folder, progress
            )
    else:
        windows = _windows(model, step, window, frames)
        embedded = embed_recording(model, case, windows, cache, progress)
        steps = np.unique(np.flatnonzero(~embedded.blank) // windows.step)
        within = steps < len(times)
        vectors = np.full((len(times), embedded.vectors.shape[1]), np.nan, np.float32)
        vectors[steps[within]] = embedded.vectors[within]
    times_ms = np.rint(1000 * times)
    parts = np.array([part_at(recording.spans, time) for time in times_ms])
    starts_ms = np.array([span.start_ms for span in recording.spans])
    return {
        "times": times_ms / 1000,
        "vectors": vectors,
        "files": np.array([str(part) for part in case.parts]),
        "file_index": parts,
        "file_times": (times_ms - starts_ms[parts]) / 1000,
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


def _start(shared: SharedModel, options: dict[str, Any]) -> Work:
    model = shared.on_this_device()

    def work(case: Case, draft: Path, progress: Progress) -> None:
        _write(draft, weights=model.fingerprint, **_arrays(model, case, progress, **options))

    return work


def embed_case(
    video: VideoSource,
    model: Any,
    *,
    step: float = 1.0,
    window: float | None = None,
    frames: int | None = None,
    cache: bool | PathLike = True,
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """The arrays that `vidlpro embed` writes for one recording. `model` is loaded, or a name."""
    encoder = share_model(_as_encoder(model), _load).loaded
    _settings(encoder, step, window, frames)
    options: dict[str, Any] = {"step": step, "window": window, "frames": frames, "cache": cache}
    arrays = _arrays(encoder, as_case(video), progress, **options)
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
    cache: bool | PathLike = True,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    dtype: str = "auto",
) -> Batch:
    """`vidlpro embed`, with its flags as keywords.

    Args:
        videos: A video, a folder, or the cases themselves.
        model: A path or a name. A model that is already loaded works on its own device only.
        dtype: For a model that is named. One that is loaded keeps its own.
    """
    found, skipped = cases_of(videos, cases)
    check_output(out, overwrite)
    shared = share_model(_as_encoder(model), _load, dtype)
    options = {"step": step, "window": window, "frames": frames, "cache": shared_cache(cache)}
    return run_cases(
        found,
        out,
        functools.partial(_start, shared, options),
        command="embed",
        settings=shared.settings() | _settings(shared.loaded, step, window, frames),
        skipped=skipped,
        suffix=".npz",
        overwrite=overwrite,
        **shared.spreading(workers, scheduler),
    )
