"""Tensors that stay in their file until they are asked for, and safetensors files of them."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from surgical_jax.errors import UserError

_ALIGNMENT = 64  # On a CPU, JAX takes an array that starts at such an address without a copy.
_FLOATS: dict[str, Any] = {"F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]

    def as_float32(self) -> np.ndarray:
        return self.read().astype(np.float32, copy=False)


def read_aligned(path: Path, offset: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """The array whose bytes start at `offset` in the file."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _ALIGNMENT :][:size]
    with path.open("rb") as file:
        file.seek(offset)
        if file.readinto(data.data) != size:
            raise UserError(f"{path} was cut short while it was being read. Copy it again.")
    return data.view(dtype).reshape(shape)


def bytes_to_alignment(path: Path) -> int:
    """How much longer a safetensors file's header must be, for JAX to use a mapping of it."""
    return int(-(8 + np.fromfile(path, "<i8", 1)[0]) % _ALIGNMENT)


def open_safetensors(path: Path, mapped: bool = False) -> dict[str, StoredTensor]:
    """`mapped` tensors are not copied, so the file must not change while they are in use."""

    def read(name: str) -> np.ndarray:
        entry = header[name]
        if dtype := _FLOATS.get(entry["dtype"]):
            offset = start + entry["data_offsets"][0]
            if mapping is not None:
                return np.ndarray(entry["shape"], dtype, mapping, offset)
            return read_aligned(path, offset, entry["shape"], np.dtype(dtype))
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)

    try:
        # The library checks the header against the file.
        with safetensors.safe_open(path, "numpy") as checked, path.open("rb") as file:
            names = checked.keys()
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Copy it again.") from error
    mapping = np.memmap(path, mode="r") if mapped else None
    return {
        name: StoredTensor(tuple(header[name]["shape"]), functools.partial(read, name))
        for name in names
    }
