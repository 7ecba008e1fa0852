"""A TeCNO-style baseline: two stages of dilated convolutions over an operation's features."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

Labelled = tuple[np.ndarray, np.ndarray]  # Features [frames, width], and phases [frames].

STAGES, LAYERS, CHANNELS = 2, 9, 32
EPOCHS, LEAST_STEPS, CHECK_EVERY = 30, 400, 50


class Stage(nn.Module):
    """Its nine layers see 1,023 frames."""

    def __init__(self, width: int, classes: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.enter, self.leave = nn.Conv1d(width, CHANNELS, 1), nn.Conv1d(CHANNELS, classes, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(CHANNELS, CHANNELS, 3, dilation=2**depth),
                nn.ReLU(),
                nn.Conv1d(CHANNELS, CHANNELS, 1),
                nn.Dropout(0.5),
            )
            for depth in range(LAYERS)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.enter(x)
        for depth, layer in enumerate(self.layers):
            reach = 2**depth
            x = x + layer(nn.functional.pad(x, (2 * reach, 0) if self.causal else (reach, reach)))
        return self.leave(x)


def train_tcn(
    training: Sequence[Labelled], validation: Sequence[Labelled], classes: int, causal: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """One operation a step, with Adam. It keeps the weights that do best on `validation`."""
    torch.manual_seed(0)
    widths = [training[0][0].shape[1], *[classes] * (STAGES - 1)]
    stages = nn.ModuleList(Stage(width, classes, causal) for width in widths)

    def logits(features: np.ndarray) -> list[torch.Tensor]:
        found = [stages[0](torch.from_numpy(features.T[None]).float())]
        for stage in stages[1:]:
            found.append(stage(found[-1].softmax(1)))
        return found

    def predict(features: np.ndarray) -> np.ndarray:
        stages.eval()
        with torch.no_grad():
            return logits(features)[-1][0].argmax(0).numpy()

    counts = np.bincount(np.concatenate([phases for _, phases in training]), minlength=classes)
    weights = torch.tensor(np.median(counts) / np.maximum(counts, 1), dtype=torch.float32)
    optimizer, rng = torch.optim.Adam(stages.parameters(), 2e-3), np.random.default_rng(0)
    steps = max(EPOCHS * len(training), LEAST_STEPS)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    best, kept = -1.0, stages.state_dict()
    for step in range(1, steps + 1):
        features, phases = training[int(rng.integers(len(training)))]
        stages.train()
        optimizer.zero_grad()
        target = torch.from_numpy(phases[None])
        losses = [nn.functional.cross_entropy(each, target, weights) for each in logits(features)]
        torch.stack(losses).sum().backward()
        optimizer.step()
        schedule.step()
        if step % CHECK_EVERY == 0:
            accuracy = float(np.mean([np.mean(predict(x) == y) for x, y in validation]))
            if accuracy > best:
                best, kept = accuracy, copy.deepcopy(stages.state_dict())
    stages.load_state_dict(kept)
    return predict
