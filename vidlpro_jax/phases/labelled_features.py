"""What a phase model learns from, and is scored on: features with their labels."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

UNKNOWN = -1
_RARE_SHARE = 0.02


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
        tracks: Each further track's [frames, labels], as `instruments`.
        rare: Flags the frames that a sample must not miss, such as those of a brief event.
    """

    name: str
    operation: str
    features: Callable[[], np.ndarray]
    phases: np.ndarray
    instruments: np.ndarray
    ticks: np.ndarray | None = None
    step_seconds: float = 1.0
    tracks: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    rare: np.ndarray | bool = False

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

    def of_track(self, name: str, exclusive: bool) -> "LabelledFeatures":
        """As that track's recogniser sees it: with the track as its phases or its instruments."""
        shown = self.tracks[name] == 1
        if not exclusive:
            rare = shown[:, shown.mean(axis=0) < _RARE_SHARE].any(axis=1)
            return dataclasses.replace(self, instruments=self.tracks[name], rare=rare)
        rows = np.flatnonzero(shown.any(axis=1))
        return dataclasses.replace(
            self,
            features=lambda: self.features()[rows],
            phases=shown[rows].argmax(axis=1),
            instruments=self.instruments[rows, :0],
            ticks=None if self.ticks is None else self.ticks[rows],
        )

    def on_every_tick(self, values: np.ndarray, missing: float) -> np.ndarray:
        """A row for each step from the start of the video, given one for each labelled frame."""
        assert self.ticks is not None
        rows = np.full((self.ticks[-1] + 1, *values.shape[1:]), missing, values.dtype)
        rows[self.ticks] = values
        return rows
