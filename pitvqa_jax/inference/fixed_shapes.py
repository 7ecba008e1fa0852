"""Any number of questions about one frame, through a few programs of fixed shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from pitvqa_jax.modeling.generate import generate
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.text import MAX_PROMPT_TOKENS, pad_prompts
from surgical_jax.compilation import tuned_jit
from surgical_jax.weights.trees import Params

_SLOTS = 8
_PROMPT_LENGTHS = (24, MAX_PROMPT_TOKENS)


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


def answer(
    model: PitVqa,
    params: Params,
    pixels: np.ndarray,
    prompts: Sequence[Sequence[int]],
    steps: int,
    end_token: int,
) -> Iterator[tuple[np.ndarray, float, float]]:
    """Each prompt's generated tokens, with their mean and their largest entropy."""
    run, generate_answers = programs()
    features = run(model, "encode_images", params, pixels[None])
    for start in range(0, len(prompts), _SLOTS):
        group = prompts[start : start + _SLOTS]
        length = next(length for length in _PROMPT_LENGTHS if length >= max(map(len, group)))
        padded = pad_prompts(group, _SLOTS if len(group) > 1 else 1, length)
        generated = generate_answers(model, params, features, padded[None], steps, end_token)
        yield from zip(*(np.asarray(x)[0, : len(group)] for x in generated), strict=True)
