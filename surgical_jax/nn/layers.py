"""The smallest parts: precision settings, linear maps, norms and dropout."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# One number for each row of a batch, from which that row's dropout is drawn. None turns it off.
Examples = Int[Array, " batch"] | None

# A deviation of 0.02 at width 768, as in BERT and ViT, and a suitable one for narrow models too.
kernel_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "normal")
table_init = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a model is run. It never changes which parameters exist, and those stay float32."""

    dtype: str = "float32"
    remat: bool = False
    attention: str = "auto"  # auto, xla or cudnn


def default_dtype() -> str:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


class Linear(nn.Dense):
    """A dense layer on tokens flattened to two axes, which XLA multiplies faster on a CPU."""

    kernel_init: Any = kernel_init

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        return super().__call__(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], self.features)


def layer_norm(epsilon: float, compute: Compute, name: str | None = None) -> nn.LayerNorm:
    # The one-pass variance loses digits on pretrained models' large activations.
    return nn.LayerNorm(epsilon, dtype=compute.dtype, use_fast_variance=False, name=name)


def rematerialised(module: type[nn.Module], compute: Compute) -> Any:
    """The module, with its activations recomputed in the backward pass if `compute` asks."""
    return nn.remat(module) if compute.remat else module


def by_batch(x: Float[Array, "batch ..."]) -> Float[Array, "batch ..."]:
    """Names the batch axis, so that a trainer can keep activations split along it."""
    return nn.with_logical_constraint(x, ("batch",) + (None,) * (x.ndim - 1))  # type: ignore[return-value]


def example_keys(key: Array, examples: Int[Array, " batch"]) -> Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, examples)


class Dropout(nn.Module):
    """Dropout drawn from each row's example number, so it is the same however a batch is split."""

    rate: float
    whole_rows: bool = False  # Stochastic depth.

    def __call__(self, x: Float[Array, "batch ..."], examples: Examples) -> Array:
        if examples is None or self.rate == 0:
            return x
        shape = (1,) * (x.ndim - 1) if self.whole_rows else x.shape[1:]
        keys = example_keys(self.make_rng("dropout"), examples)
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, shape))(keys)
        return jnp.where(kept, x / (1 - self.rate), 0)
