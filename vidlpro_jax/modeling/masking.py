"""What training hides: the words that must be recovered, and optionally some patches."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


@dataclasses.dataclass(frozen=True)
class MaskingConfig:
    """The defaults are the paper's rate and the ids of BERT's uncased vocabulary."""

    rate: float = 0.5
    vocabulary: int = 30522
    mask_id: int = 103
    special_ids: tuple[int, ...] = (0, 100, 101, 102, 103)  # Ascending.


class Masked(NamedTuple):
    """A text with some tokens hidden, and what the model must predict for them.

    The hidden tokens fill a fixed number of slots, so that word logits are computed only there.
    `used` is False for the slots that a short text leaves empty.
    """

    tokens: Int[Array, "... length"]
    positions: Int[Array, "... slots"]
    targets: Int[Array, "... slots"]
    used: Bool[Array, "... slots"]


def mask_tokens(key: Array, tokens: Int[Array, " length"], config: MaskingConfig) -> Masked:
    """Chooses `rate` of one text's ordinary tokens: 80% are masked, 10% replaced, 10% kept."""
    order_key, rounding_key, action_key, word_key = jax.random.split(key, 4)
    slots = max(math.ceil(config.rate * (len(tokens) - 2)), 1)  # [CLS] and [SEP] are never chosen.
    ordinary = ~jnp.isin(tokens, jnp.array(config.special_ids))
    count = jnp.floor(config.rate * ordinary.sum() + jax.random.uniform(rounding_key))
    order = jnp.where(ordinary, jax.random.uniform(order_key, tokens.shape), 2)
    positions = jnp.argsort(order)[:slots]
    used = (jnp.arange(slots) < count) & ordinary[positions]
    targets = tokens[positions]

    words = jax.random.randint(word_key, (slots,), 0, config.vocabulary - len(config.special_ids))
    for special in config.special_ids:
        words += words >= special
    action = jax.random.uniform(action_key, (slots,))
    shown = jnp.where(action < 0.8, config.mask_id, jnp.where(action < 0.9, words, targets))
    corrupted = tokens.at[positions].set(jnp.where(used, shown, targets))
    return Masked(corrupted, positions, targets, used)


def keep_patches(
    key: Array, patches: int, dropped_share: float, prefix_tokens: int = 1
) -> Int[Array, " kept"]:
    """Token numbers in order. The prefix tokens, such as [CLS], are always kept.

    One draw serves a whole batch. Attention across frames then finds each patch in every frame,
    and BEiT's position bias stays one table.
    """
    count = max(round(patches * (1 - dropped_share)), 1)
    chosen = jnp.sort(jax.random.permutation(key, patches)[:count])
    return jnp.concatenate([jnp.arange(prefix_tokens), prefix_tokens + chosen])
