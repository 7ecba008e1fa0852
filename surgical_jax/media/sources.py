"""Finding the user's videos, and telling whether one has changed."""

import hashlib
import os
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".ogv", ".3gp", ".mxf", ".vob", ".asf"),
)
_HASHED_BLOCKS, _BLOCK_BYTES = 64, 1 << 16


def find_videos(source: PathLike) -> list[Path]:
    """The file itself, or every video under a folder, as sorted absolute paths. None is hidden."""
    source = Path(source).absolute()
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a video or a folder of videos.")
    if not source.is_dir():
        return [source]
    videos, seen = [], set()
    for folder, subfolders, names in os.walk(source, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # A link may lead back up.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        videos += [
            Path(folder, name)
            for name in names
            if name.lower().endswith(VIDEO_SUFFIXES) and not name.startswith(".")
        ]
    if not videos:
        raise UserError(f"{source} holds no videos ({', '.join(VIDEO_SUFFIXES[:6])} and others).")
    return sorted(videos)


def check_name(video: PathLike) -> None:
    """A name that is not text cannot be written to a table or an index."""
    if (readable := str(video).encode(errors="replace").decode()) != str(video):
        raise UserError(f"The name of {readable} is not valid UTF-8. Rename it.")


def file_stamp(path: PathLike) -> tuple[int, int]:
    """Size and time of change, of a file or of a folder's files together. Zeros if it is absent."""
    try:
        stats = [e.stat() for e in os.scandir(path)] if Path(path).is_dir() else [Path(path).stat()]
    except OSError:
        return 0, 0
    return sum(stat.st_size for stat in stats), max((stat.st_mtime_ns for stat in stats), default=0)


def sampled_hash(path: PathLike) -> str:
    """Recognises a video wherever it is moved, from its size and 4 MB spread over it.

    A folder of frames is recognised by its place and its `file_stamp`.
    """
    path = Path(path)
    if not path.is_file():
        return hashlib.sha256(repr((path.resolve(), file_stamp(path))).encode()).hexdigest()
    size = path.stat().st_size
    digest, last = hashlib.sha256(str(size).encode()), max(size - _BLOCK_BYTES, 0)
    try:
        with path.open("rb") as file:
            for block in range(_HASHED_BLOCKS):
                file.seek(last * block // (_HASHED_BLOCKS - 1))
                digest.update(file.read(_BLOCK_BYTES))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return digest.hexdigest()
