"""Position tables for another resolution, interpolated as transformers does it."""

import math

import numpy as np


def _cubic(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    """The default `a` is PyTorch's. jax.image uses -0.5, which gives other tables."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)


def interpolation_matrix(old: int, new: int, cubic: bool = False) -> np.ndarray:
    """The [new, old] weights of torch's `interpolate` with align_corners=False."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + (np.arange(-1, 3) if cubic else np.arange(2))
    distance = np.abs(taps - centres[:, None])
    matrix = np.zeros((new, old), np.float32)
    where = (np.arange(new)[:, None], taps.astype(int).clip(0, old - 1))
    np.add.at(matrix, where, _cubic(distance) if cubic else 1 - distance)
    return matrix


def antialiased_cubic_matrix(old: int, new: int) -> np.ndarray:
    """The same with antialias=True, for which torch changes to Pillow's kernel."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    distance = np.abs(np.arange(old) - centres[:, None]) / max(old / new, 1)
    weights = np.where(distance < 2, _cubic(distance, -0.5), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def resize_grid(rows: np.ndarray, side: int, cubic: bool, antialias: bool = False) -> np.ndarray:
    """Resizes a square grid that is stored a row of the table for each cell."""
    old = math.isqrt(len(rows))
    grid = rows.reshape(old, old, rows.shape[1])
    if old == side:
        return rows
    if cubic and antialias:
        matrix = antialiased_cubic_matrix(old, side)
    else:
        matrix = interpolation_matrix(old, side, cubic)
    return np.einsum("yh,xw,hwd->yxd", matrix, matrix, grid, optimize=True).reshape(side**2, -1)
