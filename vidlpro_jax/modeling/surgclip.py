"""SurgCLIP (Perez et al., "SurgLaVi"): divided space-time attention for video, and BERT.

The released weights were trained with a video encoder that departs from TimeSformer in two ways,
which are marked below. Both must be kept for those weights to give their published results.
"""

import dataclasses

import einops
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from surgical_jax.nn import precision
from surgical_jax.nn.attention import Attention
from surgical_jax.nn.bert import BertConfig, BertEmbeddings, BertLayer
from surgical_jax.nn.layers import Compute, Linear, layer_norm, table_init
from surgical_jax.nn.mlp import Mlp
from surgical_jax.nn.video_encoder import Clips, ClipTokens
from surgical_jax.nn.vit import VitConfig
from vidlpro_jax.modeling.model import Embeddings, unit_length
from vidlpro_jax.modeling.text_encoder import Lengths


@dataclasses.dataclass(frozen=True)
class SurgClipConfig:
    """The defaults are the released model's."""

    vision: VitConfig = dataclasses.field(default_factory=lambda: VitConfig(norm_epsilon=1e-6))
    text: BertConfig = dataclasses.field(default_factory=BertConfig)
    frames: int = 16
    embedding_size: int = 256


def nearest_rows(stored: int, wanted: int) -> np.ndarray:
    """Which of `stored` time embeddings each frame gets. PyTorch works this out in float32."""
    return (np.arange(wanted, dtype=np.float32) * np.float32(stored / wanted)).astype(int)


class SpaceTimeBlock(nn.Module):
    config: VitConfig
    compute: Compute

    def _self_attention(self, x: Float[Array, "rows tokens width"], name: str) -> Array:
        normed = layer_norm(self.config.norm_epsilon, self.compute, f"{name}_norm")(x)
        attention = Attention(self.config.width, self.config.heads, self.compute, name=name)
        return attention(normed, attention.keys_values(normed))

    @nn.compact
    def __call__(self, patches: Float[Array, "batch frames patches width"]) -> ClipTokens:
        """Returns each frame's patches behind one leading token."""
        config, compute, batch = self.config, self.compute, len(patches)
        # First departure: there is no [CLS]. Each frame's top-left patch takes its place.
        leading = patches[:, :, :1]
        tracks = einops.rearrange(patches, "b f p d -> (b p) f d")
        attended = self._self_attention(tracks, "time_attention")
        attended = Linear(config.width, dtype=compute.dtype, name="time_projection")(attended)
        patches = patches + einops.rearrange(attended, "(b p) f d -> b f p d", b=batch)

        frames, _ = einops.pack([leading, patches], "b f * d")
        frames = einops.rearrange(frames, "b f t d -> (b f) t d")
        attended = self._self_attention(frames, "attention")
        # The leading token's residual is its own attention output, which so counts twice.
        x = jnp.concatenate([attended[:, :1], frames[:, 1:]], axis=1) + attended
        normed = layer_norm(config.norm_epsilon, compute, "mlp_norm")(x)
        x = x + Mlp(config.mlp_width, config.activation, compute, name="mlp")(normed)
        return einops.rearrange(x, "(b f) t d -> b f t d", b=batch)


class SurgClipVideo(nn.Module):
    config: VitConfig
    frames: int
    compute: Compute

    @nn.compact
    def __call__(self, clips: Clips) -> Float[Array, "batch frames width"]:
        """As many summaries as there are frames."""
        config, compute, frames = self.config, self.compute, clips.shape[1]
        pixels = (clips / 255 - jnp.array(config.pixel_mean)) / jnp.array(config.pixel_std)
        side = config.patch_size
        patches = einops.rearrange(pixels, "b f (h p) (w q) c -> b f (h w) (p q c)", p=side, q=side)
        patches = Linear(config.width, dtype=compute.dtype, name="patches")(patches)
        positions = self.param("positions", table_init, (config.grid**2, config.width))
        times = self.param("times", table_init, (self.frames, config.width))
        patches = patches + positions.astype(compute.stream_dtype)
        if frames > 1:
            patches = patches + times[nearest_rows(self.frames, frames), None].astype(patches.dtype)
        for index in range(config.layers):
            tokens = SpaceTimeBlock(config, compute, name=f"layer_{index}")(patches)
            patches = tokens[:, :, 1:]
        tokens = layer_norm(config.norm_epsilon, compute, "norm")(tokens)
        # Second departure: the tokens are listed position by position and then cut into runs of
        # a frame's length. So a summary covers a band of the picture over all the frames.
        runs = einops.rearrange(tokens, "b f t d -> b t f d").reshape(tokens.shape)
        return layer_norm(config.norm_epsilon, compute, "pool_norm")(runs[:, :, 1:].mean(axis=2))


class SurgClipText(nn.Module):
    config: BertConfig
    compute: Compute

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "texts length"], lengths: Lengths
    ) -> Float[Array, "texts width"]:
        """The last layer's [CLS]."""
        mask = jnp.arange(tokens.shape[1]) < lengths[:, None, None]
        x = BertEmbeddings(self.config, self.compute, name="embeddings")(tokens)
        for index in range(self.config.layers):
            x, _ = BertLayer(self.config, self.compute, name=f"layer_{index}")(x, mask)
        return x[:, 0]


class SurgClip(nn.Module):
    """A similarity is the dot product of the two embeddings, divided by `temperature`."""

    config: SurgClipConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        self.video = SurgClipVideo(config.vision, config.frames, self.compute)
        self.text = SurgClipText(config.text, self.compute)
        self.video_projection = Linear(config.embedding_size)
        self.text_projection = Linear(config.embedding_size)
        self.temperature = self.param("temperature", nn.initializers.constant(0.07), ())

    def embed_video(self, clips: Clips) -> Embeddings:
        """A mean of unit vectors, which is not scaled back to length 1."""
        return unit_length(self.video_projection(self.video(clips))).mean(axis=1)

    def embed_text(self, tokens: Int[Array, "texts length"], lengths: Lengths) -> Embeddings:
        """`tokens` are [CLS] and the text's pieces, with no [SEP]."""
        return unit_length(self.text_projection(self.text(tokens, lengths)))

    def __call__(
        self, clips: Clips, tokens: Int[Array, "texts length"], lengths: Lengths
    ) -> Float[Array, "batch texts"]:
        videos, texts = self.embed_video(clips), self.embed_text(tokens, lengths)
        return precision.matmul(videos, texts.T) / self.temperature
