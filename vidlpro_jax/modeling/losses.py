"""The three pretraining losses, in float32. Equation numbers are the VidLPRO paper's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Pairs = Bool[Array, "batch batch"]
Similarity = Float[Array, "clips captions"]


class Term(NamedTuple):
    """A loss as a sum and a count for each clip, so that padded clips can be left out of it."""

    sums: Float[Array, " batch"]
    counts: Float[Array, " batch"]

    def mean(self) -> Float[Array, ""]:
        return self.sums.sum() / jnp.maximum(self.counts.sum(), 1)


def possible_negatives(tokens: Int[Array, "batch length"], valid: Bool[Array, " batch"]) -> Pairs:
    """Which captions are wrong for which clips. Identical captions are not wrong for each other."""
    return (tokens[:, None] != tokens[None]).any(axis=-1) & valid[:, None] & valid[None]


def contrastive(logits: Similarity, negatives: Pairs) -> Term:
    """Video-text contrastive loss (VTC, Eq. 5).

    It is the mean of the cross-entropies from clip to caption (Eq. 6) and back (Eq. 7).

    Args:
        logits: Cosine similarities divided by the temperature, [clips, captions]. Each clip's own
            caption is on the diagonal.
        negatives: Which captions count as wrong for which clips, [clips, captions].
    """
    logits = jnp.where(negatives | jnp.eye(len(logits), dtype=bool), logits, -jnp.inf)
    totals = jax.nn.logsumexp(logits, axis=1) + jax.nn.logsumexp(logits, axis=0)
    return Term(totals / 2 - jnp.diagonal(logits), jnp.ones(len(logits)))


def draw_negatives(
    keys: Array, negatives: Pairs, logits: Similarity | None
) -> Int[Array, " batch"]:
    """Another caption for each clip: uniformly, or by softmax of `logits` for hard negatives."""
    weights = jnp.where(negatives, 0.0 if logits is None else logits, -jnp.inf)
    return jax.vmap(jax.random.categorical)(keys, jax.lax.stop_gradient(weights))


def matching(
    own: Float[Array, " batch"], other: Float[Array, " batch"], has_other: Bool[Array, " batch"]
) -> Term:
    """Video-text matching loss (VTM, Eq. 8 and 9): the sum of two binary cross-entropies.

    Args:
        own: The matching head's logit for each clip's own caption, [batch].
        other: Its logit for another caption, [batch].
        has_other: Whether there is such a caption, [batch]. If not, `other` adds nothing.
    """
    return Term(jax.nn.softplus(-own) + has_other * jax.nn.softplus(other), jnp.ones(len(own)))


def masked_words(
    logits: Float[Array, "batch slots words"],
    targets: Int[Array, "batch slots"],
    used: Bool[Array, "batch slots"],
) -> Term:
    """Masked language modelling loss (MLM, Eq. 10 and 11).

    A caption's loss is the mean cross-entropy at its chosen tokens, so long ones weigh no more.

    Args:
        logits: At each caption's chosen tokens, [batch, slots, vocabulary].
        targets: The ids that were hidden there, [batch, slots].
        used: Which slots hold a chosen token, [batch, slots].
    """
    entropy, chosen = optax.softmax_cross_entropy_with_integer_labels(logits, targets), used.sum(1)
    return Term(jnp.sum(entropy * used, axis=1) / jnp.maximum(chosen, 1), 1.0 * (chosen > 0))
