"""The features of whole operations, computed once and kept on disk.

Each frame is prepared from its own pixels alone, so a feature never depends on later video.
"""

import collections
import contextlib
import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.media.crop import crop_of_frames, is_blank
from surgical_jax.media.images import cut_out, decode_jpeg, encode_jpeg, resize_short_side
from surgical_jax.nn.prediction import unusual_dtype
from surgical_jax.storage.files import PathLike, cache_folder, whole_file
from vidlpro_jax.phases.backbone import Backbone

logger = logging.getLogger(__name__)

# Part of every cache key. It rises when frames are read or summarised in another way.
FORMAT_VERSION = 1
# A narrower lit patch is a dark scene, and not the endoscope's whole picture.
_LEAST_SIDE = 0.4

Frame = np.ndarray | None
"""uint8 [height, width, 3], or None for one that was lost."""


def without_border(frame: np.ndarray) -> np.ndarray:
    """Cuts off the black around the endoscope's picture, which differs between cameras."""
    box = crop_of_frames([frame])
    wide_enough = box and min(box[2] - box[0], box[3] - box[1]) >= _LEAST_SIDE
    return cut_out(frame, box if wide_enough else None)


def as_stored(frame: Frame, preprocessing: Mapping[str, Any]) -> Frame:
    """A new frame as the training records would hold it, JPEG's losses included."""
    if frame is None:
        return None
    picture = without_border(frame) if preprocessing["crop"] else frame
    return decode_jpeg(encode_jpeg(resize_short_side(picture, preprocessing["short_side"])))


def _picture(frame: Frame) -> Frame:
    return None if frame is None or is_blank(frame) else without_border(frame)


def _no_features(backbone: Backbone) -> np.ndarray:
    return np.full(backbone.width, np.nan, np.float16)


def live_features(backbone: Backbone, frame: Frame) -> np.ndarray:
    """float16 [width], which is NaN for a frame that is blank or lost."""
    picture = _picture(frame)
    if picture is None:
        return _no_features(backbone)
    return backbone.embed_one(picture).astype(np.float16)


def frame_features(backbone: Backbone, frames: Iterable[Frame]) -> Iterator[np.ndarray]:
    """The `live_features` of each frame, computed in batches."""
    waiting = collections.deque[bool]()  # For each frame read ahead, whether it has a picture.

    def pictures() -> Iterator[np.ndarray]:
        for picture in map(_picture, frames):
            waiting.append(picture is not None)
            if picture is not None:
                yield picture

    for vector in backbone.embed(pictures()):
        while not waiting.popleft():
            yield _no_features(backbone)
        yield vector.astype(np.float16)
    yield from (_no_features(backbone) for _ in waiting)


@contextlib.contextmanager
def features_folder(cache: bool | PathLike) -> Iterator[Path]:
    """`cache`, the user's cache folder for True, or for False a folder that lasts for the block."""
    if cache:
        folder = cache_folder() / "features" if cache is True else Path(cache).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            logger.warning("The features cannot be kept in %s: %s.", folder, error.strerror)
        else:
            yield folder
            return
    with tempfile.TemporaryDirectory(prefix="surgical-jax-") as temporary:
        yield Path(temporary)


def features_path(folder: Path, backbone: Backbone, content: Iterable[bytes]) -> Path:
    """Where the features of the frames that `content` identifies belong."""
    digest = hashlib.sha256(f"{FORMAT_VERSION}/{backbone.fingerprint}/".encode())
    digest.update("".join(unusual_dtype(backbone).values()).encode())
    for part in content:
        digest.update(part)
    return folder / f"{digest.hexdigest()[:32]}.npy"


def read_features(path: Path) -> np.ndarray:
    """float16 [frames, width], mapped from the file."""
    return np.asarray(np.load(path, mmap_mode="r"))


def is_kept(path: Path, shape: tuple[int, int]) -> bool:
    """False for a file that is missing or cut short."""
    try:
        return read_features(path).shape == shape
    except (OSError, ValueError, EOFError):
        return False


def write_features(path: Path, shape: tuple[int, int], rows: Iterable[np.ndarray]) -> None:
    """A row at a time, so that memory does not grow with the video."""
    with whole_file(path) as draft, draft.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(row.astype("<f2").tobytes() for row in rows)
