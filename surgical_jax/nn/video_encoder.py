"""Divided space-time attention: an image model on each frame, with attention across frames."""

import einops
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from surgical_jax.nn import precision
from surgical_jax.nn.attention import Attention
from surgical_jax.nn.layers import Compute, DropoutSeeds, by_batch, layer_norm
from surgical_jax.nn.noise import split_seeds
from surgical_jax.nn.remat import rematerialised
from surgical_jax.nn.resizing import interpolation_matrix
from surgical_jax.nn.vit import Kept, Vit, VitConfig

Clips = UInt8[Array, "batch frames size size 3"]
ClipTokens = Float[Array, "batch frames tokens width"]


def focus_bias(heads: int, frames: int) -> Float[Array, "heads frames frames"]:
    """Draws each head to its own moment of the clip, so that together they see the frames' order.

    The moments crowd towards the clip's ends, which differ most. A frame scores minus its distance
    from the moment, as a share of the clip.
    """
    moments = (1 - jnp.cos(jnp.linspace(0, jnp.pi, heads))) / 2
    distances = jnp.abs(moments[:, None, None] - jnp.linspace(0, 1, frames))
    return jnp.broadcast_to(-distances, (heads, frames, frames))


class TimeAttention(nn.Module):
    """Temporal attention: each token attends to the tokens at its position in the other frames.

    Its output is multiplied by a gate that starts at zero, so at first it changes nothing.
    """

    config: VitConfig
    compute: Compute
    focus: float = 0.0  # The factor on `focus_bias`.

    @nn.compact
    def __call__(self, x: ClipTokens) -> ClipTokens:
        config = self.config
        normed = layer_norm(config.norm_epsilon, self.compute, "norm")(x)
        tracks = einops.rearrange(normed, "b f t d -> (b t) f d")
        attention = Attention(config.width, config.heads, self.compute, name="attention")
        bias = self.focus * focus_bias(config.heads, x.shape[1]) if self.focus else None
        attended = attention(tracks, attention.keys_values(tracks), bias=bias)
        gate = self.param("gate", nn.initializers.zeros, (config.width,)).astype(x.dtype)
        return by_batch(x + gate * einops.rearrange(attended, "(b t) f d -> b f t d", b=x.shape[0]))


class VideoEncoder(nn.Module):
    """On one frame, and on every frame before training, it equals its image model."""

    config: VitConfig
    frames: int
    # Nothing new is added below this layer, so frozen layers there need no backward pass.
    first_time_layer: int = 0
    compute: Compute = Compute()
    frame_embedding_layer: int | None = None  # By default, `first_time_layer`.
    time_focus: float = 0.0

    def setup(self) -> None:
        self.image = Vit(self.config, self.compute)
        block = rematerialised(TimeAttention, self.compute)
        layers = range(self.config.layers)
        self.time = [block(self.config, self.compute, self.time_focus) for _ in layers]
        shape = (self.frames, self.config.width)
        self.frame_embedding = self.param("frame_embedding", nn.initializers.zeros, shape)

    def _last_block(
        self, clips: Clips, examples: DropoutSeeds, only_cls: bool, kept: Kept
    ) -> ClipTokens:
        batch, frames = clips.shape[:2]
        if examples is not None:
            examples = split_seeds(examples, frames)
        x = self.image.embed(einops.rearrange(clips, "b f h w c -> (b f) h w c"), examples)
        x = x if kept is None else x[:, kept]
        embedding_layer = self.frame_embedding_layer or self.first_time_layer
        for index in range(self.config.layers):
            if frames > 1 and index == embedding_layer:
                resampling = interpolation_matrix(self.frames, frames)
                times = precision.matmul(resampling, self.frame_embedding)
                x = x + einops.repeat(times.astype(x.dtype), "f d -> (b f) 1 d", b=batch)
            last = index == self.config.layers - 1
            x = self.image.block(index, x, examples, only_cls and last, kept)
            if frames > 1 and index >= self.first_time_layer:
                x = self.time[index](x.reshape(batch, frames, *x.shape[1:])).reshape(x.shape)
        return x.reshape(batch, frames, *x.shape[1:])

    def __call__(
        self,
        clips: Clips,
        pooling: str,
        examples: DropoutSeeds = None,
        only_summaries: bool = False,
        kept: Kept = None,
    ) -> tuple[ClipTokens, Float[Array, "batch frames width"]]:
        """All tokens, and a summary of each frame. `only_summaries` may leave out patch tokens.

        For a tower with no [CLS], such as SigLIP's, "cls" pooling means the tower's own.
        """
        by_cls = pooling == "cls" and self.config.class_token
        x = self._last_block(clips, examples, only_summaries and by_cls, kept)
        tokens = self.image.finish(x)
        if by_cls:
            return tokens, tokens[:, :, 0]
        return tokens, self.image.pooled(x) if pooling == "cls" else self.image.mean_of_patches(x)
