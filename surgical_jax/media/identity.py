"""Which video this is. A moved or copied file is the same, and a changed one is not."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.media.sources import VideoSource, parts_of, playlist_parts
from surgical_jax.storage.cache import Cache, digest
from surgical_jax.storage.permissions import note_source

_SAMPLED_BLOCKS, _BLOCK_BYTES = 64, 1 << 16
# A smaller file is hashed in a moment.
_KEEP_HASH_FROM_BYTES = 50_000_000
_REMEMBERED_FILES = 1 << 16


def _stats(path: Path) -> list[os.stat_result]:
    try:
        files = list(os.scandir(path)) if path.is_dir() else [path, *playlist_parts(path)]
        frames = (file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES))
        for file in itertools.islice(frames, 1) if path.is_dir() else files:
            note_source(file)
        return [file.stat() for file in files]
    except OSError:
        return []


def stamp(video: VideoSource) -> list[int]:
    """The size of a video's files together, and their latest mtime and ctime. Zeros if absent.

    An editor can put a file's date back, but not its ctime.
    """
    stats = [stat for part in parts_of(video) for stat in _stats(part)]
    return [
        sum(stat.st_size for stat in stats),
        max((stat.st_mtime_ns for stat in stats), default=0),
        max((stat.st_ctime_ns for stat in stats), default=0),
    ]


def file_stamp(video: VideoSource) -> tuple[int, int]:
    """Its size and date, which a copy can keep."""
    size, date, _ = stamp(video)
    return size, date


def is_untouched(video: VideoSource, earlier: Sequence[int]) -> bool:
    """Whether it still has a `stamp` or `file_stamp` that it had at the same place."""
    return bool(earlier) and list(earlier) == stamp(video)[: len(earlier)]


# Each `_stamp` argument only makes a changed file miss the memory.
@functools.lru_cache(_REMEMBERED_FILES)
def _sampled_bytes(path: Path, *_stamp: int) -> str:
    size = path.stat().st_size
    hashed, last = hashlib.sha256(str(size).encode()), max(size - _BLOCK_BYTES, 0)
    with path.open("rb") as file:
        for block in range(_SAMPLED_BLOCKS):
            file.seek(last * block // (_SAMPLED_BLOCKS - 1))
            hashed.update(file.read(_BLOCK_BYTES))
    return hashed.hexdigest()


@functools.lru_cache(_REMEMBERED_FILES)
def _all_bytes(cache: Cache, path: Path, *its_stamp: int) -> str:
    key = digest(str(path), *its_stamp)
    if not (hashed := cache.get("hashes", key)):
        with path.open("rb") as file:
            hashed = hashlib.file_digest(file, "sha256").hexdigest()
        if its_stamp[0] >= _KEEP_HASH_FROM_BYTES:
            with contextlib.suppress(OSError):
                cache.put("hashes", key, hashed)
    return hashed


def _hash(video: VideoSource, hash_file: Callable[..., str]) -> str:
    """A playlist's also covers the files that it plays. A folder is known by place and stamp."""
    path, *others = parts_of(video)
    if others:
        text = " ".join(_hash(part, hash_file) for part in (path, *others))
    elif not path.is_file():
        text = repr((path.resolve(), file_stamp(path)))
    else:
        files = [path, *filter(Path.is_file, playlist_parts(path))]
        try:
            text = "".join(hash_file(file.absolute(), *stamp(file)) for file in files)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        if len(files) == 1:
            return text
    return hashlib.sha256(text.encode()).hexdigest()


def sampled_hash(video: VideoSource) -> str:
    """Of its size and 4 MB spread over it. That finds a video quickly, and can miss an edit."""
    return _hash(video, _sampled_bytes)


def whole_hash(video: VideoSource, cache: Cache | None = None) -> str:
    """Of every byte. A large file is read again only when its path or `stamp` changes."""
    return _hash(video, functools.partial(_all_bytes, cache or Cache()))


@dataclasses.dataclass(frozen=True)
class VideoId:
    """What a result keeps of the video that it was made from.

    `whole` is empty in what earlier releases stored, and then `sample` decides.
    """

    sample: str
    whole: str = ""
    stamp: Sequence[int] = ()

    @classmethod
    def of(cls, video: VideoSource) -> "VideoId":
        # Stamped first, so that a video that is still being copied counts as changed next time.
        its_stamp = stamp(video)
        return cls(sampled_hash(video), whole_hash(video), its_stamp)

    def matches(self, video: VideoSource, same_place: bool = True) -> bool:
        """Whether `video` holds the same bytes. It reads no more of it than it has to."""
        if same_place and is_untouched(video, self.stamp):
            return True
        return self.sample == sampled_hash(video) and (
            not self.whole or self.whole == whole_hash(video)
        )


def is_replaced(video: VideoSource, sample: str) -> bool:
    """Whether other files now lie where those with this `sampled_hash` did, if that is known.

    Labels outlast a repair that is small enough to escape the sample.
    """
    return (
        bool(sample) and all(map(Path.is_file, parts_of(video))) and sampled_hash(video) != sample
    )
