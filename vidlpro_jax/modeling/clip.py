"""CLIP (Radford et al., 2021) with a vision transformer, the first row of VidLPRO's Table 3."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from surgical_jax.nn.layers import Compute, Linear, layer_norm, table_init
from surgical_jax.nn.vit import Vit, VitBlock, VitConfig
from vidlpro_jax.modeling.model import Embeddings, unit_length
from vidlpro_jax.modeling.text_encoder import Lengths


@dataclasses.dataclass(frozen=True)
class ClipConfig:
    """Only the settings of a block are read from `text`."""

    vision: VitConfig
    text: VitConfig
    vocabulary: int = 49_408
    text_length: int = 77
    embedding_size: int = 512


class ClipText(nn.Module):
    config: ClipConfig
    compute: Compute

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "texts text_length"], lengths: Lengths
    ) -> Float[Array, "texts width"]:
        """A token sees only those before it, and a text is read at its end token."""
        config, blocks = self.config, self.config.text
        words = self.param("words", table_init, (config.vocabulary, blocks.width))
        positions = self.param("positions", table_init, (config.text_length, blocks.width))
        x = (jnp.take(words, tokens, axis=0) + positions).astype(self.compute.stream_dtype)
        hides_later = jnp.triu(jnp.full((blocks.heads, *(config.text_length,) * 2), -1e4), 1)
        for index in range(blocks.layers):
            block = VitBlock(blocks, self.compute, 0.0, name=f"layer_{index}")
            x = block(x, None, hides_later, None, None)
        ends = x[jnp.arange(len(x)), lengths - 1]
        return layer_norm(blocks.norm_epsilon, self.compute, "norm")(ends)


class Clip(nn.Module):
    config: ClipConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        self.image = Vit(config.vision, self.compute)
        self.first_norm = layer_norm(config.vision.norm_epsilon, self.compute)
        self.text = ClipText(config, self.compute)
        self.image_projection = Linear(config.embedding_size, use_bias=False)
        self.text_projection = Linear(config.embedding_size, use_bias=False)
        self.logit_scale = self.param("logit_scale", nn.initializers.zeros, ())

    def embed_video(self, clips: UInt8[Array, "batch frames size size 3"]) -> Embeddings:
        """The mean direction of the frames, whose order it cannot see."""
        x = self.first_norm(self.image.embed(clips.reshape(-1, *clips.shape[2:])))
        for index in range(self.config.vision.layers):
            x = self.image.block(index, x)
        frames = unit_length(self.image_projection(self.image.pooled(x)))
        return unit_length(frames.reshape(*clips.shape[:2], -1).mean(axis=1))

    def embed_text(self, tokens: Int[Array, "texts text_length"], lengths: Lengths) -> Embeddings:
        return unit_length(self.text_projection(self.text(tokens, lengths)))

    def __call__(
        self,
        clips: UInt8[Array, "batch frames size size 3"],
        tokens: Int[Array, "texts text_length"],
        lengths: Lengths,
    ) -> tuple[Embeddings, Embeddings]:
        return self.embed_video(clips), self.embed_text(tokens, lengths)
