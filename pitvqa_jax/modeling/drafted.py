"""Greedy generation for one question, which checks a guess of several tokens in each pass.

A pass reads every weight, and for a few tokens that takes nearly all its time. The guess is kept
only as far as the model would have chosen the same tokens (Leviathan et al., 2023).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pitvqa_jax.modeling.generate import Denial, entropy_of, next_tokens
from pitvqa_jax.modeling.model import Caches, PitVqa
from surgical_jax.nn.attention import KeysValues, empty_cache
from surgical_jax.weights.trees import Params

CHOICES = 16  # In each pass: after the last certain token, and after each of 15 guessed ones.


class Choices(NamedTuple):
    tokens: Int[Array, " choices"]
    entropies: Float[Array, " choices"]
    probabilities: Float[Array, " choices"]


def empty_caches(model: PitVqa, slots: int) -> Caches:
    parts, dtype = (model.config.grounded, model.config.decoder), model.compute.dtype
    return Caches(*([empty_cache(1, slots, x.heads, x.width, dtype)] * x.layers for x in parts))


def check_draft(
    model: PitVqa,
    denial: Denial,
    params: Params,
    pictures: Sequence[KeysValues],
    caches: Caches,
    tokens: Int[Array, " length"],
    start: Int[Array, ""],
    prompt_length: Int[Array, ""],
) -> tuple[Choices, Caches]:
    """Reads `tokens` into the caches from slot `start`: 0 for the prompt, or a slot after it.

    The choices begin after the prompt's last token, or else after the first of `tokens`. No token
    sees a later one outside the prompt, so padding and the slots of wrong guesses do no harm.
    """
    places, slots = start + jnp.arange(len(tokens)), jnp.arange(caches.decoder[0].keys.shape[2])
    earlier = slots <= places[None, :, None]
    masks = earlier | (slots < prompt_length), earlier
    positions = jnp.minimum(places, model.config.max_positions - 1)
    hidden, caches = model.run(
        "read", params, tokens[None], positions[None], masks, pictures, None, caches, start
    )
    first = jnp.maximum(prompt_length - 1 - start, 0)
    logits = model.run("logits", params, jax.lax.dynamic_slice_in_dim(hidden[0], first, CHOICES))
    steps = start + first + 1 - prompt_length + jnp.arange(CHOICES)
    chosen, probabilities = next_tokens(logits, steps, denial)
    return Choices(chosen, entropy_of(logits), probabilities), caches
