"""The image encoder: one vision transformer, with the options that its families differ in.

surgical_jax/weights/towers/families.py says which options make a ViT, a BEiT, a DINOv2 or a SigLIP.
"""

import dataclasses
from typing import NamedTuple

import einops
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from surgical_jax.errors import UserError
from surgical_jax.nn.attention import Attention, Bias
from surgical_jax.nn.layers import (
    Compute,
    Dropout,
    DropoutSeeds,
    Linear,
    by_batch,
    layer_norm,
    table_init,
)
from surgical_jax.nn.mlp import GatedMlp, Mlp
from surgical_jax.nn.remat import rematerialised

Tokens = Float[Array, "batch tokens width"]
# The tokens that are left after patch dropping, prefix tokens first. None keeps them all.
Kept = Int[Array, " tokens"] | None


@dataclasses.dataclass(frozen=True)
class VitConfig:
    """An image tower's architecture. The defaults are ViT-B/16's.

    Args:
        kind: The family, which says how its checkpoints are read and written.
        image_size: The side of a picture, in pixels. It is a multiple of `patch_size`.
        patch_size: The side of a patch, in pixels.
        width: The size of a token's vector. It is a multiple of `heads`.
        layers: The number of blocks.
        heads: The number of attention heads.
        mlp_width: The size of an MLP's hidden layer.
        activation: The name of the MLP's activation.
        norm_epsilon: What a layer norm adds to the variance.
        dropout: The share of activations that training drops.
        attention_dropout: The share of attention weights that training drops.
        drop_path: The chance that training skips a branch of the last block. It rises from 0 in the
            first.
        pixel_mean: Subtracted from red, green and blue, on a scale of 0 to 1.
        pixel_std: What they are then divided by.
        absolute_positions: Whether a learned vector is added at each position.
        layer_position_bias: Whether each block has a relative position bias.
        shared_position_bias: Whether all blocks share one.
        layer_scale: The first value of a learned scale on each branch. 0 leaves it out.
        mean_pooling: Whether the checkpoint's only final norm is on the mean of its patches.
        class_token: Whether there is a [CLS] token.
        registers: The number of learned tokens after [CLS], with no position (Darcet et al., 2024).
        attention_pooling: Whether a learned query pools the tokens, as in SigLIP.
        gated_mlp: Whether the MLP is gated, as in SwiGLU.
    """

    kind: str = "vit"
    image_size: int = 224
    patch_size: int = 16
    width: int = 768
    layers: int = 12
    heads: int = 12
    mlp_width: int = 3072
    activation: str = "gelu"
    norm_epsilon: float = 1e-12
    dropout: float = 0.0
    attention_dropout: float = 0.0
    drop_path: float = 0.0
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.5, 0.5, 0.5)
    absolute_positions: bool = True
    layer_position_bias: bool = False
    shared_position_bias: bool = False
    layer_scale: float = 0.0
    mean_pooling: bool = False
    class_token: bool = True
    registers: int = 0
    attention_pooling: bool = False
    gated_mlp: bool = False

    def __post_init__(self) -> None:
        if self.image_size < self.patch_size or self.image_size % self.patch_size:
            raise UserError(
                f"The image size {self.image_size} must be a multiple of the patch size "
                f"{self.patch_size}."
            )
        if self.width % self.heads:
            raise UserError(f"The width {self.width} must be a multiple of the {self.heads} heads.")

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

    @property
    def prefix_tokens(self) -> int:
        """How many tokens come before the patches: [CLS], then the registers."""
        return self.class_token + self.registers

    @property
    def tokens(self) -> int:
        return self.prefix_tokens + self.grid**2

    @property
    def key_bias(self) -> bool:
        """Not a field, because stored configs record BEiT's lack of one only through `kind`."""
        return self.kind != BEIT_BASE.kind


BEIT_BASE = VitConfig(
    kind="beit",
    drop_path=0.1,
    absolute_positions=False,
    layer_position_bias=True,
    layer_scale=0.1,
    mean_pooling=True,
)


class TowerFeatures(NamedTuple):
    """An image tower's outputs, after its final norm."""

    prefix: Float[Array, "batch prefix_tokens width"]  # [CLS], then registers. SigLIP has none.
    patches: Float[Array, "batch patches width"]  # Row by row.
    pooled: Float[Array, "batch width"]  # See `Vit.pooled`.


class PositionBias(nn.Module):
    """A learned score for each offset between patches, and three for pairs with [CLS]."""

    config: VitConfig

    @nn.compact
    def __call__(self, kept: Kept) -> Float[Array, "heads tokens tokens"]:
        grid, span = self.config.grid, 2 * self.config.grid - 1
        table = self.param("table", nn.initializers.zeros, (span**2 + 3, self.config.heads))
        rows, columns = np.divmod(np.arange(grid**2), grid)
        index = np.empty((grid**2 + 1,) * 2, np.int32)
        index[1:, 1:] = (rows[:, None] - rows + grid - 1) * span
        index[1:, 1:] += columns[:, None] - columns + grid - 1
        index[0, :], index[:, 0], index[0, 0] = span**2, span**2 + 1, span**2 + 2
        places = index if kept is None else jnp.asarray(index)[kept][:, kept]
        return jnp.asarray(table)[places].transpose(2, 0, 1)


class VitBlock(nn.Module):
    config: VitConfig
    compute: Compute
    drop_path: float

    @nn.compact
    def __call__(
        self, x: Tokens, wanted: Tokens | None, bias: Bias, examples: DropoutSeeds, kept: Kept
    ) -> Tokens:
        """`wanted` is a prefix of `x`'s tokens, when the others' outputs are not needed."""
        config, compute = self.config, self.compute

        def branch(output: Tokens, name: str) -> Tokens:
            output = Dropout(config.dropout)(output, examples)
            if config.layer_scale:
                start = nn.initializers.constant(config.layer_scale)
                output = output * self.param(name, start, (config.width,)).astype(output.dtype)
            return Dropout(self.drop_path, whole_rows=True)(output, examples)

        if config.layer_position_bias:
            own = PositionBias(config, name="position_bias")(kept)
            bias = own if bias is None else own + bias
        attention = Attention(
            config.width,
            config.heads,
            compute,
            config.attention_dropout,
            key_bias=config.key_bias,
            name="attention",
        )
        normed = layer_norm(config.norm_epsilon, compute, "attention_norm")(x)
        x = x if wanted is None else wanted
        count = x.shape[1]
        attended = attention(
            normed[:, :count],
            attention.keys_values(normed),
            bias=None if bias is None else bias[:, :count],
            examples=examples,
        )
        x = x + branch(attended, "attention_gate")
        normed = layer_norm(config.norm_epsilon, compute, "mlp_norm")(x)
        if config.gated_mlp:
            mlp: nn.Module = GatedMlp(config.mlp_width, compute, name="mlp")
        else:
            mlp = Mlp(config.mlp_width, config.activation, compute, name="mlp")
        return by_batch(x + branch(mlp(normed), "mlp_gate"))


class AttentionPool(nn.Module):
    """SigLIP's stand-in for [CLS]: one learned query attends to the finished tokens."""

    config: VitConfig
    compute: Compute

    @nn.compact
    def __call__(self, tokens: Float[Array, "... tokens width"]) -> Float[Array, "... width"]:
        config, compute = self.config, self.compute
        images = tokens.reshape(-1, *tokens.shape[-2:])
        probe = self.param("probe", table_init, (config.width,)).astype(tokens.dtype)
        attention = Attention(config.width, config.heads, compute, name="attention")
        queries = jnp.broadcast_to(probe, (len(images), 1, config.width))
        x = attention(queries, attention.keys_values(images))
        normed = layer_norm(config.norm_epsilon, compute, "mlp_norm")(x)
        x = x + Mlp(config.mlp_width, config.activation, compute, name="mlp")(normed)
        return x.reshape(*tokens.shape[:-2], config.width)


class Vit(nn.Module):
    """Call it on uint8 images for all their tokens, or use `features` to have them told apart.

    To work between the blocks, step through `embed`, `block` and `finish`.

    Args:
        config: The architecture.
        compute: The precision, and how attention and the backward pass are run.
    """

    config: VitConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        self.patches = Linear(config.width, dtype=self.compute.dtype)
        if config.class_token:
            self.cls = self.param("cls", table_init, (config.width,))
        if config.absolute_positions:
            shape = (config.class_token + config.grid**2, config.width)
            self.positions = self.param("positions", table_init, shape)
        if config.registers:
            self.registers = self.param("registers", table_init, (config.registers, config.width))
        if config.attention_pooling:
            self.pool = AttentionPool(config, self.compute)
        if config.shared_position_bias:
            self.position_bias = PositionBias(config)
        self.drop = Dropout(config.dropout)
        block = rematerialised(VitBlock, self.compute)
        rates = np.linspace(0, config.drop_path, config.layers).tolist()
        self.layer = [block(config, self.compute, rate) for rate in rates]
        self.norm = layer_norm(config.norm_epsilon, self.compute)
        self.pool_norm = layer_norm(config.norm_epsilon, self.compute)

    def embed(
        self, images: UInt8[Array, "batch size size 3"], examples: DropoutSeeds = None
    ) -> Tokens:
        config = self.config
        pixels = (images / 255 - jnp.array(config.pixel_mean)) / jnp.array(config.pixel_std)
        patches = einops.rearrange(
            pixels, "b (h p) (w q) c -> b (h w) (p q c)", p=config.patch_size, q=config.patch_size
        )
        x = self.patches(patches).astype(self.compute.stream_dtype)
        if config.class_token:
            cls = jnp.broadcast_to(self.cls.astype(x.dtype), (x.shape[0], 1, config.width))
            x = jnp.concatenate([cls, x], axis=1)
        if config.absolute_positions:
            x = x + self.positions.astype(x.dtype)
        if config.registers:
            shape = (x.shape[0], config.registers, config.width)
            before, after = jnp.split(x, [int(config.class_token)], axis=1)
            registers = jnp.broadcast_to(self.registers.astype(x.dtype), shape)
            x = jnp.concatenate([before, registers, after], axis=1)
        return by_batch(self.drop(x, examples))

    def block(
        self,
        index: int,
        x: Tokens,
        examples: DropoutSeeds = None,
        only_cls: bool = False,
        kept: Kept = None,
    ) -> Tokens:
        bias = self.position_bias(kept) if self.config.shared_position_bias else None
        return self.layer[index](x, x[:, :1] if only_cls else None, bias, examples, kept)

    def finish(self, x: Tokens) -> Tokens:
        if self.is_initializing():
            self.pooled(x)  # Exports need the pooler, whether or not it is used.
        return self.norm(x)

    def mean_of_patches(self, x: Float[Array, "... tokens width"]) -> Float[Array, "... width"]:
        """Pools the last block's output."""
        first = self.config.prefix_tokens
        if self.config.mean_pooling:
            return self.pool_norm(x[..., first:, :].mean(axis=-2))
        return self.norm(x)[..., first:, :].mean(axis=-2)

    def pooled(self, x: Float[Array, "... tokens width"]) -> Float[Array, "... width"]:
        """Pools the last block's output as the checkpoint does: by attention, mean or [CLS]."""
        if self.config.attention_pooling:
            return self.pool(self.norm(x))
        if self.config.mean_pooling or not self.config.class_token:
            return self.mean_of_patches(x)
        return self.norm(x[..., 0, :])

    def _last_block(
        self, images: UInt8[Array, "batch size size 3"], examples: DropoutSeeds
    ) -> Tokens:
        x = self.embed(images, examples)
        for index in range(self.config.layers):
            x = self.block(index, x, examples)
        return x

    def features(
        self, images: UInt8[Array, "batch size size 3"], examples: DropoutSeeds = None
    ) -> TowerFeatures:
        """The prefix tokens, the patch tokens and the pooled vector.

        Args:
            images: RGB as uint8, [batch, image_size, image_size, 3].
            examples: Dropout seeds from `example_seeds`, [batch]. None switches dropout off.
        """
        x = self._last_block(images, examples)
        prefix, patches = jnp.split(self.finish(x), [self.config.prefix_tokens], axis=1)
        return TowerFeatures(prefix, patches, self.pooled(x))

    def __call__(
        self, images: UInt8[Array, "batch size size 3"], examples: DropoutSeeds = None
    ) -> Tokens:
        """All tokens after the final norm, [batch, tokens, width].

        Args:
            images: RGB as uint8, [batch, image_size, image_size, 3].
            examples: Dropout seeds from `example_seeds`, [batch]. None switches dropout off.
        """
        return self.finish(self._last_block(images, examples))
