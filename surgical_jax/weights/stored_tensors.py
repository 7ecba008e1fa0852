"""A tensor that stays in its file until it is asked for."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgical_jax.errors import UserError

_ALIGNMENT = 64  # On a CPU, JAX takes an array that starts at such an address without a copy.


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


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
