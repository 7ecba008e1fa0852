"""Any number of clips, through programs of fixed shapes."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from surgical_jax.compilation import tuned_jit
from surgical_jax.weights.trees import Params
from vidlpro_jax.modeling.model import VidLPRO

_ACCELERATOR_FRAMES = 128  # In one call. A CPU gains nothing from more than one clip.


def _apply(network: VidLPRO, method: str, params: Params, *inputs: Any) -> Any:
    return network.apply({"params": params}, *inputs, method=method)


def run(network: VidLPRO, method: str, params: Params, *inputs: Any) -> Any:
    return tuned_jit(_apply, (0, 1))(network, method, params, *inputs)


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.minimum(np.arange(count), len(rows) - 1)]


def embed_clips(
    network: VidLPRO, params: Params, clips: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    """Batches of embeddings, in order. The next clips are read while the device works."""
    budget = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_FRAMES
    running, count = None, 0
    for frames, alike in itertools.groupby(clips, len):
        rows = max(budget // frames, 1)
        while some := list(itertools.islice(alike, rows)):
            if running is not None:
                yield np.array(running)[:count]
            running = run(network, "embed_video", params, padded(np.stack(some), rows))
            count = len(some)
    if running is not None:
        yield np.array(running)[:count]
