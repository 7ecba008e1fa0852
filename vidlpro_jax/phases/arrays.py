"""Features that the user has computed: a .npy or .npz file for each video."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.sources import walk
from surgical_jax.storage.files import PathLike
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.quantities import MAX_SECONDS

_SUFFIXES, _VECTOR_KEYS = (".npy", ".npz"), ("vectors", "features")
_ROUNDING_SECONDS = 1e-3


def is_array_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES


def array_files(folder: PathLike) -> list[Path]:
    """At any depth."""
    paths: Iterable[Path] = (top / name for top, names in walk(Path(folder)) for name in names)
    if found := sorted(x for x in paths if is_array_file(x) and not x.name.startswith(".")):
        return found
    raise UserError(f"{folder} is no folder of features. Name one with a NAME.npy for each video.")


class FeatureFile(NamedTuple):
    """Row i of `vectors` is of the frame at `times[i]` seconds, and usually `step` s of video."""

    vectors: np.ndarray
    times: np.ndarray
    step: float

    @property
    def seconds(self) -> float:
        return float(self.times[-1] + self.step)

    def at(self, seconds: np.ndarray) -> np.ndarray:
        """The latest row at each time. It is NaN in a gap, or if any number is not finite."""
        rows = np.searchsorted(self.times, seconds + _ROUNDING_SECONDS, "right") - 1
        found = self.vectors[rows].astype(np.float32)
        is_near = (rows >= 0) & (seconds - self.times[rows] < 1.5 * self.step)
        found[~(is_near & np.isfinite(found).all(axis=1))] = np.nan
        return found


def _load(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(stored, np.ndarray):
        return stored, None
    with stored:
        keys = [key for key in _VECTOR_KEYS if key in stored] or [*stored.keys() - {"times"}]
        if len(keys) != 1:
            raise UserError(f"{path} holds {sorted(stored)}. Name one array `features`.")
        return stored[keys[0]], stored["times"].astype(float).ravel() if "times" in stored else None


def read_features(path: Path, fps: float) -> FeatureFile:
    """Rows are `fps` a second from the start, unless the file has their `times`."""
    note_source(path)
    try:
        vectors, times = _load(path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} cannot be read as an array of numbers. Save it with numpy.save or "
            "numpy.savez: nothing is ever unpickled."
        ) from error
    # A batch of one, or a pooled map of 1 by 1, leaves axes of length 1.
    shape, vectors = vectors.shape, vectors.squeeze() if vectors.ndim > 2 else vectors
    if vectors.ndim != 2 or not vectors.size or vectors.dtype.kind not in "fiu":
        raise UserError(f"{path} is {vectors.dtype} {list(shape)}. It must be [frames, features].")
    if times is None:
        times = np.arange(len(vectors)) / fps
    elif len(times) != len(vectors) or not (np.diff(times, prepend=-1e-9) > 0).all():
        raise UserError(f"{path}: `times` must be ascending seconds, one for each of its rows.")
    if times[-1] > MAX_SECONDS:
        raise UserError(f"{path} lasts over {MAX_SECONDS // 3600} hours. Give times in seconds.")
    return FeatureFile(vectors, times, float(np.median(np.diff(times))) if times[1:].size else 1)
