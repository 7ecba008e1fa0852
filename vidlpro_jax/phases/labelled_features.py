"""What a phase model learns from, and is scored on: features with their labels."""

import dataclasses
from collections.abc import Callable

import numpy as np

UNKNOWN = -1


@dataclasses.dataclass(frozen=True, eq=False)
class LabelledFeatures:
    """The labelled frames of one video, or the scattered frames of one operation.

    Attributes:
        operation: Whatever shares it is held out together.
        features: Reads them, [frames, width], so that only one video's are in memory at a time. A
            blank frame's row is NaN.
        phases: [frames], as indices into the model's labels.
        instruments: [frames, instruments]: 1 in view, 0 not, or `UNKNOWN`.
        ticks: [frames], ascending: each frame's time in steps. None for scattered frames, which
            teach what phases look like but not how they follow each other.
    """

    name: str
    operation: str
    features: Callable[[], np.ndarray]
    phases: np.ndarray
    instruments: np.ndarray
    ticks: np.ndarray | None = None
    step_seconds: float = 1.0

    @property
    def scattered(self) -> bool:
        return self.ticks is None

    @property
    def seconds(self) -> np.ndarray:
        assert self.ticks is not None
        return self.ticks * self.step_seconds

    def targets(self, phase_count: int) -> np.ndarray:
        """[frames, phases + instruments]: 1, 0 or `UNKNOWN`."""
        phases = self.phases[:, None] == np.arange(phase_count)
        return np.column_stack([phases, self.instruments]).astype(np.int8)

    def on_every_tick(self, values: np.ndarray, missing: float) -> np.ndarray:
        """A row for each step from the start of the video, given one for each labelled frame."""
        assert self.ticks is not None
        rows = np.full((self.ticks[-1] + 1, *values.shape[1:]), missing, values.dtype)
        rows[self.ticks] = values
        return rows
