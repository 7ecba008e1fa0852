"""The smallest parts: precision settings, linear maps, norms and dropout."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surgical_jax.nn.fusion import dense_product, unfused
from surgical_jax.nn.noise import Seeds, random_bits
from surgical_jax.nn.packed import Packed, packed_product

# A seed for each row of a batch, from which that row's dropout is drawn. None turns it off.
DropoutSeeds = Seeds | None

# A deviation of 0.02 at width 768, as in BERT and ViT, and a suitable one for narrow models too.
kernel_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "normal")
table_init = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a model is run. It never changes which parameters exist, and those stay float32.

    Args:
        dtype: The precision of the activations, such as "float32" or "bfloat16".
        remat: Whether the backward pass computes each block again, to save memory.
        attention: The kernel: "auto", "xla" or "cudnn".
        wide_stream: Whether the residual stream and the norms stay in float32, so that only the
            products are in `dtype`.
    """

    dtype: str = "float32"
    remat: bool = False
    attention: str = "auto"
    wide_stream: bool = False

    @property
    def stream_dtype(self) -> str:
        return "float32" if self.wide_stream else self.dtype


def default_dtype() -> str:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


class Linear(nn.Dense):
    """A dense layer on tokens flattened to two axes, which XLA multiplies faster on a CPU.

    In prediction its parameters may hold a `packed` matrix in place of the kernel.
    """

    kernel_init: Any = kernel_init
    dot_general: Any = dense_product

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        tokens = x.reshape(-1, x.shape[-1])
        if self.has_variable("params", "packed"):
            packed: Packed = self.get_variable("params", "packed")
            y = packed_product(tokens, packed) + self.get_variable("params", "bias", 0)
        else:
            y = super().__call__(tokens)
            y = y.astype(self.dtype or y.dtype)
        return y.reshape(*x.shape[:-1], self.features)


def layer_norm(epsilon: float, compute: Compute, name: str | None = None) -> nn.LayerNorm:
    # The one-pass variance loses digits on pretrained models' large activations.
    return nn.LayerNorm(epsilon, dtype=compute.stream_dtype, use_fast_variance=False, name=name)


def by_batch(x: Float[Array, "batch ..."]) -> Float[Array, "batch ..."]:
    """Ends a block. It names the batch axis, so that a trainer can keep activations split by it."""
    return nn.with_logical_constraint(unfused(x), ("batch",) + (None,) * (x.ndim - 1))  # type: ignore[return-value]


class Dropout(nn.Module):
    """Dropout drawn from each row's seed, so it is the same however a batch is split."""

    rate: float
    whole_rows: bool = False  # Stochastic depth.

    def __call__(
        self, x: Float[Array, "batch ..."], examples: DropoutSeeds, use: str = ""
    ) -> Array:
        """`use` tells apart the calls of one module."""
        if examples is None or self.rate == 0:
            return x
        shape = (1,) * (x.ndim - 1) if self.whole_rows else x.shape[1:]
        bits = random_bits(examples, "/".join((*self.path, use)), shape)
        kept = bits >= np.uint32(self.rate * 2**32)
        if self.whole_rows:  # Its rate differs in every layer.
            return x * unfused(kept / (1 - self.rate)).astype(x.dtype)
        return jnp.where(kept, x / (1 - self.rate), 0)
