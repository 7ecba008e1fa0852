"""A few vectors for each video, packed together, from which a search shortlists the videos.

They are made from the embeddings, so a video that has none is merely slower to search.
"""

import contextlib
import math
import os
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from surgical_jax.encoders.encoding import Encoded
from surgical_jax.storage.files import whole_file, writing_to
from surgical_jax.storage.permissions import protect

SECONDS_PER_LANDMARK, LEAST_LANDMARKS = 20, 32
# Choosing takes time in proportion to landmarks times vectors, so long videos go in pieces.
_PIECE_VECTORS = 2048
# A full pack is left alone, so a backup copies it once.
_PACK_BYTES = 4 << 20
_FOLDER = "landmarks-v1"
# A mark, the embeddings' key, the rows and columns of int8 that follow, and their scale.
_HEADER, _MARK = struct.Struct("<4s32sIIf"), b"LMK1"


class _Entry(NamedTuple):
    key: str
    rows: int
    columns: int
    scale: float
    start: int
    stop: int


def farthest_points(vectors: np.ndarray, count: int) -> np.ndarray:
    """The rows chosen by taking, again and again, the one furthest from all that were taken.

    A text's best match is an extreme of its video, and a short, unusual moment is taken early.
    """
    if len(vectors) <= count:
        return np.arange(len(vectors))
    centred = vectors - vectors.mean(axis=0)
    products = centred @ centred.T
    squares = products.diagonal()
    nearest, chosen = np.full(len(vectors), np.inf, products.dtype), [int(squares.argmax())]
    while len(chosen) < count:
        last = chosen[-1]
        np.minimum(nearest, squares + squares[last] - 2 * products[last], out=nearest)
        chosen.append(int(nearest.argmax()))
    return np.unique(chosen)


def _encoded(key: str, embedded: Encoded) -> bytes:
    vectors, windows = embedded.vectors.values[embedded.vectors.known], embedded.windows
    seconds = len(vectors) * windows.step * windows.tick_ms / 1000
    pieces = np.array_split(vectors, max(math.ceil(len(vectors) / _PIECE_VECTORS), 1))
    count = math.ceil(max(seconds / SECONDS_PER_LANDMARK, LEAST_LANDMARKS) / len(pieces))
    chosen = np.concatenate([piece[farthest_points(piece, count)] for piece in pieces])
    scale = float(np.abs(chosen).max(initial=1e-9)) / 127
    header = _HEADER.pack(_MARK, key.encode(), *chosen.shape, scale)
    return header + np.rint(chosen / scale).astype(np.int8).tobytes()


def _entries(file: BinaryIO) -> Iterator[_Entry]:
    """Up to the first that is not whole. At each, the file stands at the entry's rows."""
    size, start = os.fstat(file.fileno()).st_size, 0
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        mark, key, rows, columns, scale = _HEADER.unpack(header)
        stop = start + _HEADER.size + rows * columns
        if mark != _MARK or stop > size:
            return
        yield _Entry(key.rstrip(b"\0").decode(errors="replace"), rows, columns, scale, start, stop)
        start = file.seek(stop)


def _packs(index_folder: Path) -> list[Path]:
    return sorted((index_folder / _FOLDER).glob(f"{'[0-9]' * 6}.bin"))


def landmark_scores(index_folder: Path, query: np.ndarray) -> dict[str, float]:
    """Each key's best score among its landmarks. One video's are in memory at a time."""
    scores, query = {}, query.astype(np.float32)
    for pack in _packs(index_folder):
        # An indexer may remove a pack meanwhile.
        with contextlib.suppress(OSError), pack.open("rb", buffering=0) as file:
            for key, rows, columns, scale, *_ in _entries(file):
                if (
                    columns == len(query)
                    and len(data := file.read(rows * columns)) == rows * columns
                ):
                    vectors = np.frombuffer(data, np.int8).reshape(rows, columns)
                    scores[key] = scale * float(
                        (vectors.astype(np.float32) @ query).max(initial=-np.inf)
                    )
    return scores


class LandmarkWriter:
    """Adds to an index's packs. Use it only while holding the index's lock."""

    def __init__(self, index_folder: Path) -> None:
        self._folder = index_folder / _FOLDER
        self._packs: dict[Path, list[_Entry]] = {}
        for pack in _packs(index_folder):
            with pack.open("rb", buffering=0) as file:
                self._packs[pack] = list(_entries(file))
        self._keys = {entry.key for entries in self._packs.values() for entry in entries}

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def _end_of(self, pack: Path) -> int:
        return self._packs[pack][-1].stop if self._packs[pack] else 0

    def add(self, key: str, embedded: Encoded) -> None:
        """A later entry for a key replaces an earlier one."""
        pack, data = next(reversed(self._packs), None), _encoded(key, embedded)
        if pack is None or self._end_of(pack) >= _PACK_BYTES:
            pack = self._folder / f"{int(pack.stem) + 1 if pack else 0:06}.bin"
            self._packs[pack] = []
        start = self._end_of(pack)
        with writing_to(pack):
            self._folder.mkdir(parents=True, exist_ok=True)
            with pack.open("ab") as file:
                protect(pack)
                file.truncate(start)  # Of what a kill left unfinished.
                file.write(data)
        *_, rows, columns, scale = _HEADER.unpack_from(data)
        self._packs[pack].append(_Entry(key, rows, columns, scale, start, start + len(data)))
        self._keys.add(key)

    def keep_only(self, keys: Collection[str]) -> None:
        """Rewrites the packs that hold any other key. It is the last thing that a writer does."""
        for pack, entries in self._packs.items():
            kept = [entry for entry in entries if entry.key in keys]
            if not kept:
                pack.unlink()
            elif len(kept) < len(entries):
                data = pack.read_bytes()
                with whole_file(pack) as draft:
                    draft.write_bytes(b"".join(data[entry.start : entry.stop] for entry in kept))
