"""What a timeline needs of screening, which is built on this package and so is handed to it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike
from vidlpro_jax.inference.sliding_windows import Progress

Stretches = Sequence[tuple[float, float]]
"""Each one's start and end in seconds."""


class Screen(Protocol):
    """As `vidlpro_jax.screening.finding.Screener`."""

    settings: dict[str, Any]

    def outside(
        self, video: Recording, cache: bool | PathLike, progress: Progress | None
    ) -> Stretches: ...


def screen_first(
    screen: Screen | None, recording: Recording, cache: bool | PathLike, progress: Progress | None
) -> tuple[Stretches, Progress | None]:
    """The stretches outside the body, and what the work after them tells its progress to."""
    if not screen:
        return (), progress
    if not hasattr(screen, "outside"):
        raise UserError(f"screen is {screen!r}. Pass a vidlpro_jax.screening.finding.Screener.")
    found = screen.outside(recording, cache, progress and (lambda share: progress(share / 2)))
    return found, progress and (lambda share: progress((1 + share) / 2))


def cut_rows(edges: np.ndarray, stretches: Stretches) -> tuple[np.ndarray, np.ndarray]:
    """The edges with the stretches' ends among them, and the old row that each new one is in."""
    ends = np.clip(np.ravel(stretches), edges[0], edges[-1])
    finer = np.union1d(edges, ends)
    return finer, np.searchsorted(edges, finer[:-1], "right") - 1


def within(seconds: np.ndarray, stretches: Stretches) -> np.ndarray:
    """Which of some ascending times lie in a stretch. Its end is not part of it."""
    found = np.zeros(len(seconds), bool)
    for first, stop in np.searchsorted(seconds, np.reshape(stretches, (-1, 2))):
        found[first:stop] = True
    return found
