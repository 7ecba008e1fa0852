"""BERT's embeddings and layers, with optional cross-attention to pictures."""

import dataclasses
import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from surgical_jax.errors import UserError
from surgical_jax.nn.attention import Attention, KeysValues, Mask
from surgical_jax.nn.layers import Compute, Dropout, DropoutSeeds, by_batch, layer_norm, table_init
from surgical_jax.nn.mlp import Mlp

Hidden = Float[Array, "texts length width"]


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The defaults are BERT-base's."""

    vocabulary: int = 30522
    width: int = 768
    layers: int = 12
    heads: int = 12
    mlp_width: int = 3072
    max_positions: int = 512
    token_types: int = 2  # BLIP has none.
    activation: str = "gelu"
    norm_epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(f"The width {self.width} must be a multiple of the {self.heads} heads.")


class BertEmbeddings(nn.Module):
    config: BertConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        self.words = self.param("words", table_init, (config.vocabulary, config.width))
        self.positions = self.param("positions", table_init, (config.max_positions, config.width))
        if config.token_types:
            self.types = self.param("types", table_init, (config.token_types, config.width))
        self.norm = layer_norm(config.norm_epsilon, self.compute)
        self.drop = Dropout(config.dropout)

    def __call__(
        self,
        tokens: Int[Array, "texts length"],
        positions: Int[Array, "#texts length"] | None = None,
        examples: DropoutSeeds = None,
    ) -> Hidden:
        if positions is None:
            positions = jnp.arange(tokens.shape[1])
        x = jnp.take(self.words, tokens, axis=0) + jnp.take(self.positions, positions, axis=0)
        if self.config.token_types:
            x = x + self.types[0]
        return by_batch(self.drop(self.norm(x), examples))


class BertLayer(nn.Module):
    """Self-attention, cross-attention if given pictures, then the MLP, each followed by a norm."""

    config: BertConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config, compute = self.config, self.compute
        attention = functools.partial(
            Attention, config.width, config.heads, compute, config.attention_dropout
        )
        norm = functools.partial(layer_norm, config.norm_epsilon, compute)
        self.attention, self.attention_norm = attention(), norm()
        self.cross_attention, self.cross_attention_norm = attention(), norm()
        self.mlp, self.mlp_norm = Mlp(config.mlp_width, config.activation, compute), norm()
        self.drop = Dropout(config.dropout)

    def cross_attention_kv(
        self, picture_tokens: Float[Array, "pictures tokens any_width"]
    ) -> KeysValues:
        """This layer's keys and values of the pictures, to be computed once for all their texts."""
        return self.cross_attention.keys_values(picture_tokens)

    def __call__(
        self,
        x: Hidden,
        mask: Mask,
        pictures: KeysValues | None = None,
        examples: DropoutSeeds = None,
        cache: KeysValues | None = None,
        slot: Array | int = 0,
    ) -> tuple[Hidden, KeysValues]:
        """Returns the output, and the self-attention's keys and values.

        With several texts for each picture, a picture's texts are consecutive rows of `x`. With a
        KV `cache`, the new keys and values are written to it from `slot` on, and the mask's last
        axis runs over the whole cache.
        """
        seen = self.attention.keys_values(x)
        if cache is not None:
            seen = cache.write(seen, slot)
        attended = self.attention(x, seen, mask=mask, examples=examples)
        x = self.attention_norm(x + self.drop(attended, examples, "attention"))
        if pictures is not None:
            count = pictures.keys.shape[0]
            attended = self.cross_attention(
                x.reshape(count, -1, x.shape[-1]),
                pictures,
                examples=None if examples is None else examples.reshape(count, -1)[:, 0],
            )
            x = self.cross_attention_norm(
                x + self.drop(attended.reshape(x.shape), examples, "cross")
            )
        return by_batch(self.mlp_norm(x + self.drop(self.mlp(x), examples, "mlp"))), seen
