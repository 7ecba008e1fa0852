"""A phase model's further tracks, such as steps and actions, and how they fit its phases.

Each has a recogniser of its own, on the same features. An exclusive track's labels are that
recogniser's phases, and an overlapping track's are its instruments.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from surgical_jax.timeline.track import INSTRUMENTS, PHASES, Track
from vidlpro_jax.phases.elapsed_time import ElapsedTimeBaseline
from vidlpro_jax.phases.recogniser import Probabilities, Recogniser

_JUST_BELOW = 0.999


class Nesting(NamedTuple):
    """`holds` [phases, labels] is 1 where a phase holds a label of an exclusive track.

    Where the two recognisers disagree, the track's is believed with the chance `trust`.
    """

    holds: np.ndarray
    trust: np.ndarray


class TrackModel(NamedTuple):
    """Only an exclusive track has a `nesting`."""

    labels: list[str]
    recogniser: Recogniser
    baseline: ElapsedTimeBaseline
    nesting: Nesting | None

    @property
    def exclusive(self) -> bool:
        return self.nesting is not None


TrackModels = Mapping[str, TrackModel]


def _likeliest_among(chances: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Lowers what is not allowed to just below the best that is. NaN if nothing is allowed."""
    best = np.where(allowed.any(-1), (chances * allowed).max(-1), np.nan)[..., None]
    lowered = np.where(allowed, chances, np.minimum(chances, _JUST_BELOW * best))
    return lowered / lowered.sum(-1, keepdims=True)


def _reconciled(
    phases: np.ndarray, steps: np.ndarray, nesting: Nesting
) -> tuple[np.ndarray, np.ndarray]:
    """Either the step is right, and the phase is one that holds it, or the other way round.

    Multiplying the two would count the same pictures twice. A phase that holds no step keeps its
    probability, since the steps' recogniser has never seen it.
    """
    (holds, trust), (phases, steps) = nesting, (phases + 1e-12, steps + 1e-12)
    has_steps = holds.any(axis=1)
    share = (phases * has_steps).sum(-1, keepdims=True)
    by_step = trust * share * steps / np.maximum(phases @ holds, 1e-30)
    by_phase = (1 - trust) * phases / np.maximum(steps @ holds.T, 1e-30)
    joint_phases = phases * (by_step @ holds.T + np.where(has_steps, 1 - trust, 1))
    joint_steps = by_step * (phases @ holds) + steps * (by_phase @ holds)
    allowed = (holds.T[joint_steps.argmax(-1)] > 0) | ~has_steps
    return _likeliest_among(joint_phases, allowed), joint_steps


def together(
    main: Probabilities, further: Mapping[str, Probabilities], models: TrackModels
) -> dict[str, np.ndarray]:
    """Every track's values, from what each recogniser found at one tick or at many.

    The likeliest step is one that the likeliest phase holds. If that holds none, the steps are NaN.
    """
    values = {PHASES: main.phases, INSTRUMENTS: main.instruments}
    values |= {name: found.instruments for name, found in further.items()}
    nested = {name: model.nesting for name, model in models.items() if model.nesting}
    for name, nesting in nested.items():
        values[PHASES], values[name] = _reconciled(values[PHASES], further[name].phases, nesting)
    for name, nesting in nested.items():
        values[name] = _likeliest_among(values[name], nesting.holds[values[PHASES].argmax(-1)] > 0)
    return values


def as_tracks(
    values: Mapping[str, np.ndarray],
    labels: list[str],
    instruments: list[str],
    models: TrackModels,
    edges: np.ndarray,
) -> dict[str, Track]:
    """From the result of `together`."""
    main = Probabilities(values[PHASES], values[INSTRUMENTS]).tracks(labels, instruments, edges)
    return main | {k: Track(x.labels, edges, values[k], x.exclusive) for k, x in models.items()}
