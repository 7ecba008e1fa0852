"""The three pretraining losses, in float32, as a sum and a count for each clip."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Pairs = Bool[Array, "batch batch"]
Similarity = Float[Array, "clips captions"]


class Term(NamedTuple):
    sums: Float[Array, " batch"]
    counts: Float[Array, " batch"]

    def mean(self) -> Float[Array, ""]:
        return self.sums.sum() / jnp.maximum(self.counts.sum(), 1)


def possible_negatives(tokens: Int[Array, "batch length"], valid: Bool[Array, " batch"]) -> Pairs:
    """Identical captions are not negatives of each other."""
    return (tokens[:, None] != tokens[None]).any(axis=-1) & valid[:, None] & valid[None]


def contrastive(logits: Similarity, negatives: Pairs) -> Term:
    """VTC: the mean of the cross-entropies from clip to caption and from caption to clip."""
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
    """VTM: binary cross-entropy of the logits for a clip's own caption and for another."""
    return Term(jax.nn.softplus(-own) + has_other * jax.nn.softplus(other), 1.0 + has_other)


def masked_words(
    logits: Float[Array, "batch slots words"],
    targets: Int[Array, "batch slots"],
    used: Bool[Array, "batch slots"],
) -> Term:
    """MLM: cross-entropy at the chosen tokens."""
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    return Term(jnp.sum(entropy * used, axis=1), used.sum(axis=1, dtype=jnp.float32))
