"""A phase model in ONNX Runtime. Start at the class `Stream`, at the end.

For research only. This is not a medical device.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.export.shipped.sessions import open_session
from surgical_jax.media.crop import is_blank
from surgical_jax.media.images import resize_square
from vidlpro_jax.export.shipped.inputs import RgbFrame, as_rgb
from vidlpro_jax.phases.features import as_stored, without_border


def prepare_frame(frame: RgbFrame | None, config: Mapping[str, Any]) -> tuple[np.ndarray, bool]:
    """A row of the graph's `frames` and of its `seen`, from an RGB frame of any size."""
    size, settings = config["image_size"], config["preprocessing"]
    reading = settings["short_side"], settings["crop"]
    stored = None if frame is None else as_stored(as_rgb(frame), *reading)
    if stored is None or is_blank(stored):
        return np.zeros((size, size, 3), np.uint8), False
    return resize_square(without_border(stored), size), True


class Stream:
    """One operation, live. Call `push` every `config["step_seconds"]`."""

    def __init__(
        self, folder: str | Path = Path(__file__).parent, providers: Sequence[str] | None = None
    ) -> None:
        self.config = json.loads(Path(folder, "config.json").read_bytes())
        self.session = open_session(Path(folder, "step.onnx"), providers)
        self.reset()

    def reset(self) -> None:
        """Starts another operation."""
        self.state = np.zeros((1, self.config["state_size"]), np.float32)

    def push(self, frame: RgbFrame | None) -> tuple[dict[str, float], dict[str, float]]:
        """The probabilities of the phases and of the instruments. Both are empty without a signal.

        `frame` is an RGB array or Pillow image, or None for one that was lost.
        """
        pixels, seen = prepare_frame(frame, self.config)
        inputs = {"frames": pixels[None], "seen": np.array([seen]), "state": self.state}
        phases, *instruments, signal, self.state = self.session.run(None, inputs)
        if not signal[0]:
            return {}, {}
        return (
            dict(zip(self.config["labels"], phases[0].tolist(), strict=True)),
            dict(zip(self.config["instruments"], np.ravel(instruments).tolist(), strict=True)),
        )
