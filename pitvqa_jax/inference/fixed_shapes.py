"""Any number of questions about any frames, through a few programs of fixed shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from pitvqa_jax.modeling.generate import generate
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.text import MAX_PROMPT_TOKENS, pad_prompts
from surgical_jax.compilation import tuned_jit
from surgical_jax.weights.trees import Params

FRAMES_A_BATCH = 32
_PICTURES = 8
_SLOTS = 8
_PROMPT_LENGTHS = (24, MAX_PROMPT_TOKENS)
Prompt = Sequence[int]
Slot = tuple[np.ndarray, float, float]


def programs() -> tuple[Any, Any]:
    return tuned_jit(PitVqa.run, (0, 1)), tuned_jit(generate, (0, 4, 5), few_rows=True)


def ready_to_answer(model: PitVqa, params: Params) -> Params:
    """On the device, with matrices in the type that they are multiplied in.

    Each generated token reads every weight, so halving their size halves its time.
    """
    dtype = model.compute.dtype
    return jax.tree.map(
        lambda x: jax.device_put(x.astype(dtype, copy=False) if x.ndim > 1 else x), params
    )


def encode(model: PitVqa, params: Params, pixels: Sequence[np.ndarray]) -> np.ndarray:
    """The image encoder's features of each picture."""
    run, _ = programs()
    size, parts = (_PICTURES if len(pixels) > 1 else 1), []
    for start in range(0, len(pixels), size):
        group = [pixels[min(start + row, len(pixels) - 1)] for row in range(size)]
        parts.append(run(model, "encode_images", params, np.stack(group)))
    return np.concatenate(parts)[: len(pixels)]


def _batch_shape(counts: Sequence[int]) -> tuple[int, int]:
    """Rows, and slots for questions beside each row's picture, given each frame's questions."""
    if len(counts) == 1:
        return 1, _SLOTS if counts[0] > 1 else 1
    # A row's cross-attention keys and values cost about half as much as a question.
    slots = min((1, 2, 4, _SLOTS), key=lambda s: sum(-(-n // s) for n in counts) * (s + 0.5))
    return FRAMES_A_BATCH // slots, slots


def answer_frames(
    model: PitVqa,
    params: Params,
    features: np.ndarray,
    prompts: Sequence[Sequence[Prompt]],
    steps: int,
    end_token: int,
) -> Iterator[Slot]:
    """For each prompt of each frame in turn: its tokens, and their mean and largest entropy."""
    size, slots = _batch_shape([len(asked) for asked in prompts])
    generate_answers = programs()[1] if size == 1 else tuned_jit(generate, (0, 4, 5))
    rows = [
        (frame, asked[start : start + slots])
        for frame, asked in enumerate(prompts)
        for start in range(0, len(asked), slots)
    ]
    for start in range(0, len(rows), size):
        frames, groups = zip(*(rows[start : start + size] + [(0, [])] * size)[:size], strict=True)
        longest = max(len(prompt) for group in groups for prompt in group)
        length = next(length for length in _PROMPT_LENGTHS if length >= longest)
        padded = np.stack([pad_prompts(group, slots, length) for group in groups])
        generated = jax.device_get(
            generate_answers(model, params, features[list(frames)], padded, steps, end_token)
        )
        for row, group in enumerate(groups):
            yield from zip(*(x[row, : len(group)] for x in generated), strict=True)


def answer(
    model: PitVqa,
    params: Params,
    pixels: np.ndarray,
    prompts: Sequence[Prompt],
    steps: int,
    end_token: int,
) -> Iterator[Slot]:
    """`answer_frames` for one picture."""
    features = encode(model, params, [pixels])
    return answer_frames(model, params, features, [prompts], steps, end_token)
