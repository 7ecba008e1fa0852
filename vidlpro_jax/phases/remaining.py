"""How long an operation has still to go, from the HMM's belief about where it stands."""

from typing import NamedTuple

import numpy as np

from vidlpro_jax.phases import hmm

# Times are found in hundredths of the usual operation's length, up to ten times that length.
_POINTS, _POINTS_IN_AN_OPERATION = 1000, 100


class Survival(NamedTuple):
    """The chance [points, states] that an operation goes on for more than each of `seconds`."""

    seconds: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, workflow: hmm.PhaseHmm) -> "Survival":
        spacing = hmm.time_in_states(workflow).sum() / _POINTS_IN_AN_OPERATION
        step = hmm.transitions(workflow, spacing).to_states
        chances = np.ones((_POINTS, len(step)))
        for point in range(1, _POINTS):
            chances[point] = step @ chances[point - 1]
        return cls(spacing * np.arange(_POINTS), chances)

    def remaining(self, states: np.ndarray, phases: np.ndarray) -> list[float]:
        """The median of the seconds that remain, and the ends of their 90% interval.

        The HMM is too sure of the phase. So the calibrated `phases` say which it is, and the
        `states` only how far it has come.
        """
        belief = states * np.repeat(phases / hmm.by_phase(states), hmm.STATES_PER_PHASE)
        return np.interp([0.5, 0.05, 0.95], 1 - self.chances @ belief, self.seconds).tolist()
