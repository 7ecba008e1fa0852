"""BLIP's image-grounded text encoder: BERT with cross-attention to the picture in each layer."""

from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array, Int

from surgical_jax.nn.attention import KeysValues, Mask
from surgical_jax.nn.bert import BertConfig, BertEmbeddings, BertLayer, Hidden
from surgical_jax.nn.layers import Compute, DropoutSeeds
from surgical_jax.nn.remat import rematerialised
from surgical_jax.nn.vit import Tokens


class GroundedEncoder(nn.Module):
    config: BertConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        self.embeddings = BertEmbeddings(self.config, self.compute)
        layer = rematerialised(BertLayer, self.compute)
        self.layer = [layer(self.config, self.compute) for _ in range(self.config.layers)]

    def cross_attention_kv(self, features: Tokens) -> list[KeysValues]:
        """Each layer's keys and values of the pictures, computed once for all their questions."""
        return [layer.cross_attention_kv(features) for layer in self.layer]

    def __call__(
        self,
        tokens: Int[Array, "texts length"],
        positions: Int[Array, "texts length"],
        mask: Mask,
        pictures: Sequence[KeysValues],
        examples: DropoutSeeds = None,
        caches: Sequence[KeysValues] | None = None,
        slot: Array | int = 0,
    ) -> tuple[Hidden, list[KeysValues]]:
        """Returns the output, and each layer's self-attention keys and values."""
        x, kept = self.embeddings(tokens, positions, examples), []
        for index, layer in enumerate(self.layer):
            x, seen = layer(x, mask, pictures[index], examples, caches and caches[index], slot)
            kept.append(seen)
        return x, kept
