"""Opens what `torch.save` wrote, without PyTorch, and reads its tensors one at a time.

Since PyTorch 1.6 such a file is a zip of one pickle and the raw storages. Before, it was five
pickles in a row and then the storages, each after its length.
"""

import functools
import os
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.weights.stored_tensors import StoredTensor, read_aligned
from surgical_jax.weights.torch_unpickler import CarriesCodeError, TensorView, unpickle

_OLDER_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_ENTRIES = 1_000_000  # The largest real checkpoints have a tenth as many.

Extents = dict[str, tuple[int, int]]  # Each storage's first byte in the file, and its size.


def _first_byte(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    """PyTorch pads each member's own header, and the zip's directory does not say by how much."""
    file.seek(member.header_offset + 26)
    name_size, padding = struct.unpack("<HH", file.read(4))
    return file.tell() + name_size + padding


def _read_zip(file: IO[bytes]) -> tuple[Any, Extents]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in members:
            raise CarriesCodeError("a TorchScript program")
        if "data.pkl" not in members or any(m.compress_type for m in members.values()):
            raise ValueError("it is a zip, but not as torch.save writes them")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("its numbers are big-endian")
        with archive.open(members["data.pkl"]) as pickled:
            saved, storages = unpickle(pickled)
    stored = {key: members[f"data/{key}"] for key in storages}
    return saved, {key: (_first_byte(file, m), m.file_size) for key, m in stored.items()}


def _read_older_format(file: IO[bytes]) -> tuple[Any, Extents]:
    if unpickle(file)[0] != _OLDER_FORMAT_MAGIC:
        raise ValueError("it is a pickle, but torch.save did not write it")
    unpickle(file)  # The format's version, which never changed.
    unpickle(file)  # Notes on the machine that saved it.
    saved, storages = unpickle(file)
    extents = {}
    for key in unpickle(file)[0]:
        (length,) = struct.unpack("<q", file.read(8))
        if length != storages[key].length:
            raise ValueError(f"storage {key} has the wrong length")
        extents[key] = file.tell(), length * storages[key].dtype.itemsize
        file.seek(extents[key][1], os.SEEK_CUR)
    return saved, extents


def _named_views(saved: Any) -> Iterator[tuple[str, TensorView]]:
    """The tensors in nested dictionaries. An optimizer numbers its own, so they are left out."""
    waiting = [("", saved)] if isinstance(saved, dict) else []
    entries = 0
    for prefix, dictionary in waiting:
        entries += len(dictionary)
        if entries > _MAX_ENTRIES or prefix.count(".") > 100:
            raise ValueError(f"it has over {_MAX_ENTRIES:,} entries, or 100 levels of them")
        for key, value in dictionary.items():
            if isinstance(key, str) and isinstance(value, TensorView):
                yield prefix + key, value
            elif isinstance(key, str) and isinstance(value, dict):
                waiting.append((f"{prefix}{key}.", value))


def _span(view: TensorView) -> int:
    """How many numbers lie from the tensor's first to its last, those that it skips included."""
    steps = zip(view.shape, view.strides, strict=True)
    return 0 if 0 in view.shape else 1 + sum((size - 1) * stride for size, stride in steps)


def _read(path: Path, first_byte: int, view: TensorView) -> np.ndarray:
    dtype = view.storage.dtype
    numbers = read_aligned(path, first_byte, [_span(view)], dtype)
    strides = [stride * dtype.itemsize for stride in view.strides]
    return np.asarray(np.ndarray(view.shape, dtype, numbers.view(np.uint8), 0, strides), order="C")


def _located(path: Path, name: str, view: TensorView, extents: Extents) -> StoredTensor:
    counts = (view.offset, view.storage.start, *view.shape, *view.strides)
    if not all(type(count) is int and count >= 0 for count in counts):
        raise ValueError(f"{name} has an impossible shape")
    first_byte, size = extents[view.storage.key]
    itemsize = view.storage.dtype.itemsize
    skipped = (view.storage.start + view.offset) * itemsize
    if _span(view) and skipped + _span(view) * itemsize > size:
        raise ValueError(f"{name} reaches past its storage")
    return StoredTensor(view.shape, functools.partial(_read, path, first_byte + skipped, view))


def _open(path: Path, file: IO[bytes]) -> dict[str, StoredTensor]:
    start = file.read(64)
    file.seek(0)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is only a Git LFS pointer to the weights. Run: git lfs pull")
    if not start.startswith((b"PK", b"\x80")):
        raise ValueError("it does not start like a PyTorch file")
    saved, extents = _read_zip(file) if start.startswith(b"PK") else _read_older_format(file)
    if max(map(sum, extents.values()), default=0) > path.stat().st_size:
        raise ValueError("its last tensors are missing")
    return {name: _located(path, name, view, extents) for name, view in _named_views(saved)}


def open_torch_file(path: Path) -> dict[str, StoredTensor]:
    """The tensors of a `.bin`, `.pth`, `.pt` or `.ckpt` file, each in the type it was saved in.

    Those in nested dictionaries get dotted names, such as `model.cls_token`. Whatever else the
    file holds is passed over.
    """
    with path.open("rb") as file:
        try:
            tensors = _open(path, file)
        except UserError:
            raise
        except CarriesCodeError as error:
            raise UserError(
                f"{path} holds more than tensors ({error}), and loading it could run code, so it "
                "was refused. Ask its author for a safetensors file."
            ) from error
        except Exception as error:  # A damaged pickle can raise an error of almost any class.
            raise UserError(
                f"{path} is cut short, damaged or not a file of PyTorch weights ({error}). "
                "Copy it again, or ask its author for a safetensors file."
            ) from error
    if not tensors:
        raise UserError(
            f"{path} holds no dictionary of tensors. If it is a whole pickled model, ask its "
            "author to save model.state_dict() instead."
        )
    return tensors
