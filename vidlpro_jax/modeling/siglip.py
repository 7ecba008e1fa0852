"""SigLIP (Zhai et al., 2023): an image tower and a text tower made of the same blocks."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from surgical_jax.nn import precision
from surgical_jax.nn.layers import Compute, Linear, layer_norm, table_init
from surgical_jax.nn.vit import Vit, VitBlock, VitConfig
from vidlpro_jax.modeling.model import Embeddings, unit_length


@dataclasses.dataclass(frozen=True)
class SiglipConfig:
    """Only the settings of a block are read from `text`."""

    vision: VitConfig
    text: VitConfig
    vocabulary: int = 32_000
    text_length: int = 64


class SiglipText(nn.Module):
    config: SiglipConfig
    compute: Compute

    @nn.compact
    def __call__(self, tokens: Int[Array, "texts text_length"]) -> Float[Array, "texts width"]:
        """It was trained to attend to its padding too, and is read at the last position."""
        config, blocks = self.config, self.config.text
        words = self.param("words", table_init, (config.vocabulary, blocks.width))
        positions = self.param("positions", table_init, (config.text_length, blocks.width))
        x = (jnp.take(words, tokens, axis=0) + positions).astype(self.compute.stream_dtype)
        for index in range(blocks.layers):
            x = VitBlock(blocks, self.compute, 0.0, name=f"layer_{index}")(
                x, None, None, None, None
            )
        last = layer_norm(blocks.norm_epsilon, self.compute, "norm")(x[:, -1])
        return Linear(config.vision.width, name="head")(last)


class Siglip(nn.Module):
    config: SiglipConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        self.image = Vit(self.config.vision, self.compute)
        self.text = SiglipText(self.config, self.compute)
        self.logit_scale = self.param("logit_scale", nn.initializers.zeros, ())
        self.logit_bias = self.param("logit_bias", nn.initializers.zeros, ())

    def embed_image(self, images: UInt8[Array, "batch size size 3"]) -> Embeddings:
        return unit_length(self.image.features(images).pooled.astype(jnp.float32))

    def embed_video(self, clips: UInt8[Array, "batch frames size size 3"]) -> Embeddings:
        """The mean direction of the frames, whose order it cannot see."""
        frames = self.embed_image(clips.reshape(-1, *clips.shape[2:]))
        return unit_length(frames.reshape(*clips.shape[:2], -1).mean(axis=1))

    def embed_text(self, tokens: Int[Array, "texts text_length"]) -> Embeddings:
        return unit_length(self.text(tokens))

    def __call__(
        self, images: UInt8[Array, "batch size size 3"], tokens: Int[Array, "texts text_length"]
    ) -> Float[Array, "batch texts"]:
        """The logit that each text is each image's caption."""
        cosines = precision.matmul(self.embed_image(images), self.embed_text(tokens).T)
        return cosines * jnp.exp(self.logit_scale) + self.logit_bias
