"""BERT, cut in two: the lower layers read the text and the upper ones fuse it with the video."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from surgical_jax.nn import precision
from surgical_jax.nn.bert import BertConfig, BertEmbeddings, BertLayer, Hidden
from surgical_jax.nn.layers import Compute, DropoutSeeds, Linear, layer_norm
from surgical_jax.nn.mlp import ACTIVATIONS
from surgical_jax.nn.remat import rematerialised

Lengths = Int[Array, " texts"]


def _padding_mask(lengths: Lengths, padded: int) -> Array:
    return jnp.arange(padded) < lengths[:, None, None]


class WordHead(nn.Module):
    """BERT's masked-word head, tied to the word table."""

    config: BertConfig
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "... width"], words: Array) -> Float[Array, "... words"]:
        config = self.config
        x = Linear(config.width, dtype=self.compute.dtype, name="transform")(x)
        x = layer_norm(config.norm_epsilon, self.compute, "norm")(ACTIVATIONS[config.activation](x))
        logits = precision.einsum(
            "nd,vd->nv",
            x.reshape(-1, config.width),
            words.astype(x.dtype),
            preferred_element_type=jnp.float32,
        )
        bias = self.param("bias", nn.initializers.zeros, (config.vocabulary,))
        return (logits + bias).reshape(*x.shape[:-1], -1)


class TextEncoder(nn.Module):
    config: BertConfig
    fusion_layers: int
    compute: Compute = Compute()

    def setup(self) -> None:
        self.embeddings = BertEmbeddings(self.config, self.compute)
        layer = rematerialised(BertLayer, self.compute)
        self.layer = [layer(self.config, self.compute) for _ in range(self.config.layers)]
        self.word_head = WordHead(self.config, self.compute)

    def __call__(
        self, tokens: Int[Array, "texts length"], lengths: Lengths, examples: DropoutSeeds = None
    ) -> Hidden:
        """The text alone, through the layers below the fusion layers (Eq. 3)."""
        x, mask = self.embeddings(tokens, None, examples), _padding_mask(lengths, tokens.shape[1])
        for layer in self.layer[: self.config.layers - self.fusion_layers]:
            x, _ = layer(x, mask, None, examples)
        return x

    def fuse(
        self,
        x: Hidden,
        lengths: Lengths,
        video: Float[Array, "clips tokens any_width"] | None,
        examples: DropoutSeeds = None,
    ) -> Hidden:
        """The fusion layers (Eq. 4), in which the text cross-attends to the video's tokens.

        With several texts for each clip, a clip's texts are consecutive rows of `x`. With no video,
        these are plain BERT layers.
        """
        mask = _padding_mask(lengths, x.shape[1])
        for layer in self.layer[self.config.layers - self.fusion_layers :]:
            x, _ = layer(
                x, mask, None if video is None else layer.cross_attention_kv(video), examples
            )
        return x

    def word_logits(self, x: Float[Array, "... width"]) -> Float[Array, "... words"]:
        return self.word_head(x, self.embeddings.words)
