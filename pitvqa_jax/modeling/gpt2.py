"""GPT-2 on given input embeddings, with adapters on each block's combined projection."""

import dataclasses
import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pitvqa_jax.modeling.adapters import Adapter, AdapterConfig
from surgical_jax.errors import UserError
from surgical_jax.nn import precision
from surgical_jax.nn.attention import KeysValues, Mask, attend, join_heads, split_heads
from surgical_jax.nn.bert import Hidden
from surgical_jax.nn.layers import (
    Compute,
    Dropout,
    DropoutSeeds,
    Linear,
    by_batch,
    layer_norm,
    table_init,
)
from surgical_jax.nn.mlp import Mlp
from surgical_jax.nn.packed import packed_product
from surgical_jax.nn.remat import rematerialised

_FEW_ROWS = 8


@dataclasses.dataclass(frozen=True)
class Gpt2Config:
    """The defaults are those of the smallest GPT-2."""

    vocabulary: int = 50257
    width: int = 768
    layers: int = 12
    heads: int = 12
    mlp_width: int = 3072
    max_positions: int = 1024
    activation: str = "gelu_new"
    norm_epsilon: float = 1e-5
    dropout: float = 0.1  # On the embeddings, the attention weights and each branch.

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(f"The decoder's {self.heads} heads must divide its width {self.width}.")


class AdaptedAttention(nn.Module):
    config: Gpt2Config
    adapters: AdapterConfig
    layer: int
    compute: Compute

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        mask: Mask,
        examples: DropoutSeeds,
        cache: KeysValues | None,
        slot: Array | int,
    ) -> tuple[Hidden, KeysValues]:
        config, dtype = self.config, self.compute.dtype
        combined = Linear(3 * config.width, dtype=dtype, name="qkv")(x)
        if self.adapters.method != "full":
            adapter = Adapter(self.adapters, self.layer, 3 * config.width, name="adapter")
            combined += adapter(x, examples)
        queries, keys, values = (split_heads(y, config.heads) for y in jnp.split(combined, 3, -1))
        seen = KeysValues(keys, values)
        if cache is not None:
            seen = cache.write(seen, slot)
        drop = functools.partial(Dropout(config.dropout), examples=examples)
        attended = attend(
            queries, seen, mask=mask, drop=drop, kernel=self.compute.attention, layer=self.path
        )
        return Linear(config.width, dtype=dtype, name="out")(join_heads(attended)), seen


class Gpt2Block(nn.Module):
    config: Gpt2Config
    adapters: AdapterConfig
    layer: int
    compute: Compute

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        mask: Mask,
        examples: DropoutSeeds,
        cache: KeysValues | None,
        slot: Array | int,
    ) -> tuple[Hidden, KeysValues]:
        config, compute = self.config, self.compute
        attention = AdaptedAttention(config, self.adapters, self.layer, compute, name="attention")
        mlp = Mlp(config.mlp_width, config.activation, compute, name="mlp")
        norm, drop = functools.partial(layer_norm, config.norm_epsilon), Dropout(config.dropout)
        attended, seen = attention(norm(compute, "attention_norm")(x), mask, examples, cache, slot)
        x = x + drop(attended, examples, "attention")
        return by_batch(x + drop(mlp(norm(compute, "mlp_norm")(x)), examples, "mlp")), seen


class Gpt2(nn.Module):
    config: Gpt2Config
    adapters: AdapterConfig = AdapterConfig()
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        # The word table is also the output head, which is frozen and so cannot learn to be sure.
        # This deviation lets a narrow model reach logits as large as GPT-2's at width 768.
        words_init = nn.initializers.normal(0.02 * 768 / config.width)
        self.words = self.param("words", words_init, (config.vocabulary, config.width))
        self.positions = self.param("positions", table_init, (config.max_positions, config.width))
        self.drop = Dropout(config.dropout)
        block = rematerialised(Gpt2Block, self.compute)
        self.layer = [block(config, self.adapters, n, self.compute) for n in range(config.layers)]
        self.norm = layer_norm(config.norm_epsilon, self.compute)

    def embed(self, tokens: Int[Array, "texts length"]) -> Hidden:
        return jnp.take(self.words, tokens, axis=0).astype(self.compute.stream_dtype)

    def __call__(
        self,
        x: Hidden,
        positions: Int[Array, "texts length"],
        mask: Mask,
        examples: DropoutSeeds = None,
        caches: Sequence[KeysValues] | None = None,
        slot: Array | int = 0,
    ) -> tuple[Hidden, list[KeysValues]]:
        """Returns the last block's output, and each block's keys and values."""
        x = self.drop(x + jnp.take(self.positions, positions, axis=0).astype(x.dtype), examples)
        kept = []
        for index, block in enumerate(self.layer):
            x, seen = block(x, mask, examples, caches[index] if caches else None, slot)
            kept.append(seen)
        return x, kept

    def logits(self, x: Float[Array, "... width"]) -> Float[Array, "... vocabulary"]:
        normed = self.norm(x).reshape(-1, x.shape[-1])
        words = self.words.astype(normed.dtype)
        if self.has_variable("params", "packed_words"):
            logits = packed_product(normed, self.get_variable("params", "packed_words"))
        elif isinstance(normed.shape[0], int) and normed.shape[0] <= _FEW_ROWS:
            # Without the barriers, XLA transposes the whole word table for every token.
            rows = jax.lax.optimization_barrier(normed.T)
            logits = precision.matmul(words, rows, preferred_element_type=jnp.float32)
            logits = jax.lax.optimization_barrier(logits).T
        else:
            logits = precision.einsum(
                "td,vd->tv", normed, words, preferred_element_type=jnp.float32
            )
        return logits.reshape(*x.shape[:-1], -1)
