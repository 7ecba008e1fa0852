"""Any number of clips or texts, through programs of fixed shapes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.compilation import tuned_jit
from surgical_jax.weights.trees import Params

_ACCELERATOR_FRAMES = 128  # In one call. A CPU gains nothing from more than one clip.
TEXT_ROWS = 4


def _apply(network: nn.Module, method: str, params: Params, *inputs: Any) -> Any:
    return network.apply({"params": params}, *inputs, method=method)


def run(network: nn.Module, method: str, params: Params, *inputs: Any) -> Any:
    return tuned_jit(_apply, (0, 1))(network, method, params, *inputs)


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.minimum(np.arange(count), len(rows) - 1)]


def embed_clips(
    network: nn.Module, params: Params, clips: Iterable[np.ndarray]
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


def padded_tokens(
    texts: Sequence[str], encode: Callable[[str], list[int]], limit: int, pad: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ids of [texts, limit], and each text's length. A text is refused, never cut short."""
    tokens = np.full((len(texts), limit), pad, np.int32)
    lengths = np.empty(len(texts), np.int32)
    for row, text in enumerate(texts):
        # Counting characters first spares the tokenizer a pasted book.
        if len(text) > 100 * limit or len(ids := encode(text)) > limit:
            raise UserError(
                f"The text {text[:40]!r}... is over the model's limit of {limit} tokens. "
                "Shorten it."
            )
        tokens[row, : len(ids)], lengths[row] = ids, len(ids)
    return tokens, lengths


def embed_tokens(network: nn.Module, params: Params, *inputs: np.ndarray) -> Iterator[np.ndarray]:
    """Batches of embeddings, in order. Each of `inputs` has a row for each text."""
    for start in range(0, len(inputs[0]), TEXT_ROWS):
        some = [rows[start : start + TEXT_ROWS] for rows in inputs]
        vectors = run(network, "embed_text", params, *(padded(rows, TEXT_ROWS) for rows in some))
        yield np.asarray(vectors)[: len(some[0])]
