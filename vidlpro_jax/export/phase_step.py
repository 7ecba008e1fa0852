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
from vidlpro_jax.phases.backbone import LAST_BLOCKS, regions_of
from vidlpro_jax.phases.frame_scores import ATTENTION_SCALE
from vidlpro_jax.phases.hmm import STATES_PER_PHASE
from vidlpro_jax.phases.model import LONGEST_BLANK_SECONDS
from vidlpro_jax.phases.recogniser import (
    NEIGHBOUR_SECONDS,
    PRIOR_SECONDS,
    Stepper,
    evidence_weight,
    first_state,
)


def _tensor(array: np.ndarray) -> nn.Buffer:
    return nn.Buffer(torch.tensor(np.asarray(array), dtype=torch.float32))


class Scoring(nn.Module):
    """`usable_scores`. `earlier` has each frame's changing features, then 1 if it was seen."""

    def __init__(self, model: Stepper) -> None:
        super().__init__()
        recogniser, readout = model.recogniser, model.recogniser.causal.readout
        self.layout, self.back = recogniser.layout, int(model.frames_back)
        # Where frames are too far apart for motion, nothing changes.
        self.weights = _tensor(readout.weights[: None if self.back else self.layout.summary])
        self.bias, self.attention = _tensor(readout.bias), _tensor(readout.attention)
        (mean, scale, variances, axes), limit = recogniser.familiar
        self.mean, self.scale, self.axes = _tensor(mean), _tensor(scale), _tensor(axes)
        self.variances, self.most = _tensor(variances), min(float(limit) ** 2 * len(mean), 1e38)
        self.row_size = self.layout.last_block + 1

    def _is_familiar(self, features: Tensor) -> Tensor:
        standard = (features[:, self.layout.pooled] - self.mean) / self.scale
        along = standard @ self.axes.T
        across = (standard - along @ self.axes).square().sum(1) / self.variances[-1]
        return (along.square() / self.variances[:-1]).sum(1) + across <= self.most

    def forward(self, features: Tensor, seen: Tensor, earlier: Tensor) -> tuple[Tensor, ...]:
        """The scores, whether they are usable, and the next `earlier`."""
        inputs, own = features[:, : self.layout.summary], features[:, self.layout.changing]
        if self.back:
            then, was_seen = earlier[:, : self.row_size].split(self.row_size - 1, 1)
            inputs = torch.cat([inputs, (then - own) * was_seen], 1)
            earlier = torch.cat([earlier[:, self.row_size :], own, seen[:, None].float()], 1)
        scores = inputs @ self.weights + self.bias
        if count := self.attention.shape[1]:
            regions = features[:, self.layout.summary :].unflatten(1, (-1, self.layout.token))
            found = (regions @ self.attention).logsumexp(1) / ATTENTION_SCALE
            scores = torch.cat([scores[:, :-count], scores[:, -count:] + found], 1)
        return scores, seen & self._is_familiar(features), earlier


class Recognition(nn.Module):
    """From features. A row of the state is all of `State`, with a count of unusable frames.

    A row of zeros starts an operation, so that a caller need know nothing of what it holds.
    """

    def __init__(self, model: Stepper) -> None:
        super().__init__()
        recogniser, mode, self.step = model.recogniser, model.recogniser.causal, model.step_seconds
        self.scoring = Scoring(model)
        self.first = _tensor(first_state(recogniser).expected.states)
        # At 25 frames a second the chance of staying in a state is so near 1 that rounding it would
        # change the phase's duration. Its difference from 1 rounds well.
        chances, to_phases = model.transitions
        stays = np.diag(chances) > 0.5
        self.stays, self.moves = _tensor(stays), _tensor(chances - np.diag(stays))
        self.to_phases = _tensor(to_phases.reshape(-1, STATES_PER_PHASE, to_phases.shape[1]))
        self.weight = float(evidence_weight(mode.confidence.evidence_seconds, self.step))
        self.offset_share, self.projection, self.look_bias = map(_tensor, mode.projection)
        self.means, self.offset_variance, _ = map(_tensor, mode.appearance)
        _, self.floor, self.power, self.excerpt_floor, self.fading = map(_tensor, mode.confidence)
        self.shares = _tensor(recogniser.instrument_shares)
        self.cue_weights = _tensor(mode.cue_weights)
        self.lost_from = next(n for n in itertools.count() if n * self.step > LONGEST_BLANK_SECONDS)
        sums, earlier = len(mode.readout.bias) + 1, self.scoring.back * self.scoring.row_size
        # The last is never empty, which some runtimes would refuse.
        self.sizes = [len(self.first), self.means.numel(), sums, sums, 1, max(earlier, 1)]

    def _observe(
        self, expected: Tensor, offsets: Tensor, look: Tensor, present: Tensor, frames: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The belief [batch, phases, states of a phase] and the offsets, after `frames` others."""
        expected = torch.where(expected.sum(1, keepdim=True) > 0, expected, self.first)
        doubt = self.offset_variance / (1 + self.offset_variance * self.weight * frames)
        precision = present * self.weight / (1 + self.weight * doubt)
        errors = look[:, None] - self.means - offsets
        logs = errors.square().sum(2) * (-precision / 2)
        logs = (logs - logs.amax(1, keepdim=True)).clamp(min=-100)
        scores = expected.log().unflatten(1, (-1, STATES_PER_PHASE)) + logs[:, :, None]
        belief = scores.flatten(1).softmax(1).reshape(scores.shape)
        return belief, offsets + (doubt * precision)[:, :, None] * errors

    def _advance(self, belief: Tensor, offsets: Tensor) -> list[Tensor]:
        flows = (belief[..., None] * self.to_phases).sum(2).transpose(1, 2).clamp(min=1e-37)
        states, offsets = belief.flatten(1), flows / flows.sum(2, keepdim=True) @ offsets
        return [states * self.stays + states @ self.moves, offsets.flatten(1)]

    def forward(self, features: Tensor, seen: Tensor, state: Tensor) -> dict[str, Tensor]:
        expected, offsets, total, recent, unusable, earlier = state.split(self.sizes, 1)
        scores, usable, earlier = self.scoring(features, seen, earlier)
        present, frames = usable[:, None].float(), total[:, -1:]
        scores = present * scores
        row = torch.cat([scores, present], 1)
        total, recent = total + row, recent * math.exp(-self.step / NEIGHBOUR_SECONDS) + row
        offset = total[:, :-1] / (total[:, -1:] + PRIOR_SECONDS / self.step)
        look = (scores - self.offset_share * offset) @ self.projection + self.look_bias
        offsets = offsets.unflatten(1, self.means.shape)
        belief, offsets = self._observe(expected, offsets, look, present, frames)
        floor = self.floor + self.excerpt_floor * (-total[:, -1:] * self.step / self.fading).exp()
        phases = (self.power * (belief.sum(2) + floor).log()).softmax(1)
        found = {"phases": phases}
        if len(self.cue_weights):  # Some runtimes refuse an output with no columns.
            nearby = recent[:, :-1] / recent[:, -1:].clamp(min=1e-9)
            cues = [part[:, phases.shape[1] :] for part in (scores, nearby, offset)]
            odds = (phases @ self.shares).log() - (phases @ (1 - self.shares)).log()
            stacked = torch.stack([*cues, odds, torch.ones_like(odds)], 2)
            found["instruments"] = present * (stacked * self.cue_weights).sum(2).sigmoid()
        unusable = (unusable + 1) * (1 - present)
        signal = (unusable[:, 0] < self.lost_from) & ~(seen & (total[:, -1] == 0))
        state = torch.cat([*self._advance(belief, offsets), total, recent, unusable, earlier], 1)
        return found | {"signal": signal, "next_state": state}


class PhaseStep(nn.Module):
    """From uint8 frames, one for each operation in the batch."""

    def __init__(self, tower: Vit, regions: int, recognition: Recognition) -> None:
        super().__init__()
        self.tower, self.regions, self.recognition = tower, regions, recognition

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
        if self.regions:
            parts.append(regions_of(patches, self.regions, torch).flatten(1))
        return torch.cat(parts, 1).half().float()  # As they were stored for fitting.

    def forward(self, frames: Tensor, seen: Tensor, state: Tensor) -> dict[str, Tensor]:
        return self.recognition(self._features(frames), seen, state)
