"""Greedy generation with a KV cache. All three steps are pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pitvqa_jax.modeling.model import Caches, PitVqa, Text, attention_masks
from surgical_jax.nn.attention import KeysValues
from surgical_jax.nn.vit import Tokens
from surgical_jax.weights.trees import Params

Logits = Float[Array, "texts vocabulary"]
# Padded on the left with NO_TOKEN, so that every answer starts in the same slot of the caches.
Prompts = Int[Array, "frames questions length"]
NO_TOKEN = -1
# The step and the token at which "It is not in view." parts from every other answer, or (). A model
# denies too readily on new operations, so that token needs this probability. Short of it the model
# answers as if the thing were there, with the small probability that is left, and is referred.
Denial = tuple[int, ...]
SURE_OF_ABSENCE = 0.99


class DecodeState(NamedTuple):
    """`filled` marks the cache slots that hold a token, and `slot` is the next one to write."""

    caches: Caches
    filled: Bool[Array, "texts slots"]
    slot: Int[Array, ""]


class Generated(NamedTuple):
    """Tokens are NO_TOKEN after the end token. Entropies are in nats and include the end token.

    `probability` is the whole answer's. Template words are near certain, so it is the key fact's.
    """

    tokens: Int[Array, "frames questions steps"]
    mean_entropy: Float[Array, "frames questions"]
    max_entropy: Float[Array, "frames questions"]
    probability: Float[Array, "frames questions"]


def entropy_of(logits: Logits) -> Float[Array, " texts"]:
    log_odds = jax.nn.log_softmax(logits)
    return -jnp.sum(jnp.exp(log_odds) * log_odds, -1)


def next_tokens(logits: Logits, steps: Array, denial: Denial) -> tuple[Array, Array]:
    """The greedy choice at these steps of an answer, and its probability."""
    chances = jax.nn.softmax(logits)
    allowed = chances
    if denial:
        step, token = denial
        doubted = (steps == step) & (chances[:, token] < SURE_OF_ABSENCE)
        allowed = chances.at[:, token].multiply(~doubted)
    return allowed.argmax(-1), allowed.max(-1)


def prefill(
    model: PitVqa, params: Params, features: Tokens, prompts: Prompts, steps: int
) -> tuple[Logits, Sequence[KeysValues], DecodeState]:
    """Fills the KV caches from the pictures and prompts, with room for `steps` more tokens."""
    tokens = prompts.reshape(-1, prompts.shape[-1])
    real = tokens != NO_TOKEN
    text = Text(jnp.maximum(tokens, 0), jnp.maximum(real.cumsum(1) - 1, 0), real.astype(int), real)
    pictures = model.run("cross_attention_kv", params, features)
    masks = attention_masks(text)
    hidden, caches = model.run("read", params, text.tokens, text.positions, masks, pictures)
    caches = jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (0, 0), (0, steps), (0, 0))), caches)
    state = DecodeState(caches, jnp.pad(real, ((0, 0), (0, steps))), jnp.int32(tokens.shape[1]))
    return model.run("logits", params, hidden[:, -1]), pictures, state


def decode(
    model: PitVqa,
    params: Params,
    pictures: Sequence[KeysValues],
    state: DecodeState,
    tokens: Int[Array, " texts"],
) -> tuple[Logits, DecodeState]:
    """Adds one token of each text to the KV caches, and gives the next token's logits."""
    positions = state.filled.sum(1, keepdims=True)
    filled = state.filled.at[:, state.slot].set(True)
    masks = (filled[:, None],) * 2
    hidden, caches = model.run(
        "read", params, tokens[:, None], positions, masks, pictures, None, state.caches, state.slot
    )
    return model.run("logits", params, hidden[:, 0]), DecodeState(caches, filled, state.slot + 1)


def generate(
    model: PitVqa,
    params: Params,
    features: Tokens,
    prompts: Prompts,
    steps: int,
    end_token: int,
    denial: Denial = (),
) -> Generated:
    """Greedy decoding with a KV cache.

    Args:
        model: The network.
        params: Its parameters.
        features: From `PitVqa.encode_images`, [frames, image tokens, width].
        prompts: Token ids, [frames, questions, length], padded on the left with NO_TOKEN. An empty
            prompt gets no answer.
        steps: The most tokens in an answer. It is static under `jax.jit`.
        end_token: The id that ends an answer. The loop stops once every row has reached it.
        denial: A bundle's `preprocessing.denial`, which is static too.
    """

    def choose(logits: Logits, step: Array | int, running: Array, chosen: tuple) -> tuple:
        token, chance = next_tokens(logits, jnp.asarray(step), denial)
        token = jnp.where(running, token, NO_TOKEN)
        entropy = jnp.where(running, entropy_of(logits), 0)
        probability = chosen[2] * jnp.where(running, chance, 1)
        chosen = chosen[0].at[:, step].set(token), chosen[1].at[:, step].set(entropy), probability
        return step + 1, running & (token != end_token), chosen

    def advance(carry: tuple) -> tuple:
        state, step, running, chosen = carry
        last = jnp.maximum(chosen[0][:, step - 1], 0)
        logits, state = decode(model, params, pictures, state, last)
        return state, *choose(logits, step, running, chosen)

    logits, pictures, state = prefill(model, params, features, prompts, steps - 1 or 1)
    texts = len(logits)
    blank = jnp.full((texts, steps), NO_TOKEN), jnp.zeros((texts, steps)), jnp.ones(texts)
    start: tuple = state, *choose(logits, 0, prompts[..., -1].ravel() != NO_TOKEN, blank)
    *_, chosen = jax.lax.while_loop(lambda c: (c[1] < steps) & c[2].any(), advance, start)
    tokens, entropies, probability = (x.reshape(*prompts.shape[:2], -1) for x in chosen)
    lengths = jnp.maximum((tokens != NO_TOKEN).sum(-1), 1)
    return Generated(tokens, entropies.sum(-1) / lengths, entropies.max(-1), probability[..., 0])
