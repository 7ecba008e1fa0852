"""A phase model's causal step in PyTorch, to be traced for ONNX.

It follows `TowerSummary`, `causal_step` and `Stream.push` in vidlpro_jax/phases. Those work in
float64, which accelerators' runtimes lack, so this is arranged to stay accurate in float32.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from surgical_jax.export.shipped.layers import Vit
from vidlpro_jax.phases.backbone import LAST_BLOCKS
from vidlpro_jax.phases.hmm import STATES_PER_PHASE
from vidlpro_jax.phases.model import LONGEST_BLANK_SECONDS
from vidlpro_jax.phases.recogniser import (
    NEIGHBOUR_SECONDS,
    PRIOR_SECONDS,
    Stepper,
    evidence_weight,
)


def _tensor(array: np.ndarray) -> nn.Buffer:
    return nn.Buffer(torch.tensor(np.asarray(array), dtype=torch.float32))


class Recognition(nn.Module):
    """From features. A row of the state is `State`'s three fields and a count of blank frames.

    A row of zeros starts an operation, so that a caller need know nothing of what it holds.
    """

    def __init__(self, model: Stepper) -> None:
        super().__init__()
        recogniser, mode, self.step = model.recogniser, model.recogniser.causal, model.step_seconds
        self.weights = _tensor(recogniser.readout.weights)
        self.bias = _tensor(recogniser.readout.bias - recogniser.usual_scores)
        self.first = _tensor(recogniser.workflow.first)
        # At 25 frames a second the chance of staying in a state is so near 1 that rounding it would
        # change the phase's duration. Its difference from 1 rounds well.
        stays = np.diag(model.transitions) > 0.5
        self.stays, self.moves = _tensor(stays), _tensor(model.transitions - np.diag(stays))
        weight = evidence_weight(mode.confidence.evidence_seconds, self.step)
        self.offset_share = _tensor(mode.classifier.offset_share)
        self.evidence_weights = _tensor(weight * mode.classifier.weights)
        self.evidence_bias = _tensor(weight * mode.classifier.bias)
        self.floor, self.power = _tensor(mode.confidence.floor), _tensor(mode.confidence.power)
        self.shares = _tensor(recogniser.instrument_shares)
        self.cue_weights = _tensor(mode.cue_weights)
        self.lost_from = next(n for n in itertools.count() if n * self.step > LONGEST_BLANK_SECONDS)
        self.sizes = [len(self.first), len(self.bias) + 1, len(self.bias) + 1, 1]

    def _belief(self, expected: Tensor, evidence: Tensor) -> Tensor:
        """[batch, phases, states of a phase]."""
        expected = torch.where(expected.sum(1, keepdim=True) > 0, expected, self.first)
        evidence = (evidence - evidence.amax(1, keepdim=True)).clamp(min=-100)
        scores = expected.log().unflatten(1, (-1, STATES_PER_PHASE)) + evidence[:, :, None]
        return scores.flatten(1).softmax(1).reshape(scores.shape)

    def forward(self, features: Tensor, seen: Tensor, state: Tensor) -> dict[str, Tensor]:
        expected, total, recent, blanks = state.split(self.sizes, 1)
        present = seen[:, None].float()
        scores = present * (features @ self.weights + self.bias)
        row = torch.cat([scores, present], 1)
        total, recent = total + row, recent * math.exp(-self.step / NEIGHBOUR_SECONDS) + row
        offset = total[:, :-1] / (total[:, -1:] + PRIOR_SECONDS / self.step)
        own = scores - self.offset_share * offset
        evidence = present * (own @ self.evidence_weights + self.evidence_bias)
        belief = self._belief(expected, evidence)
        phases = (self.power * (belief.sum(2) + self.floor).log()).softmax(1)
        found = {"phases": phases}
        if len(self.cue_weights):  # Some runtimes refuse an output with no columns.
            nearby = recent[:, :-1] / recent[:, -1:].clamp(min=1e-9)
            cues = [part[:, phases.shape[1] :] for part in (scores, nearby, offset)]
            odds = (phases @ self.shares).log() - (phases @ (1 - self.shares)).log()
            stacked = torch.stack([*cues, odds, torch.ones_like(odds)], 2)
            found["instruments"] = present * (stacked * self.cue_weights).sum(2).sigmoid()
        belief, blanks = belief.flatten(1), (blanks + 1) * (1 - present)
        expected = belief * self.stays + belief @ self.moves
        state = torch.cat([expected, total, recent, blanks], 1)
        return found | {"signal": blanks[:, 0] < self.lost_from, "next_state": state}


class PhaseStep(nn.Module):
    """From uint8 frames, one for each operation in the batch."""

    def __init__(self, tower: Vit, recognition: Recognition) -> None:
        super().__init__()
        self.tower, self.recognition = tower, recognition

    def _features(self, frames: Tensor) -> Tensor:
        tower, parts = self.tower, []
        x, layers = tower.embed(frames), len(tower.layer)
        for index in range(layers):
            x = tower.block(index, x)
            if index >= layers - LAST_BLOCKS:
                patches = tower.finish(x)[:, tower.prefix_tokens :]
                mean = patches.mean(1)
                spread = (patches - mean[:, None]).square().mean(1).sqrt()
                parts += [tower.pooled(x), mean, patches.amax(1), patches.amin(1), spread]
        return torch.cat(parts, 1).half().float()  # As they were stored for fitting.

    def forward(self, frames: Tensor, seen: Tensor, state: Tensor) -> dict[str, Tensor]:
        return self.recognition(self._features(frames), seen, state)
