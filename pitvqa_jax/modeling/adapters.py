"""LoRA and MoRA beside a frozen projection: W x + B A x + f(M g(x)).

Equation numbers are the PitVQA++ paper's, where this is Eq. 14 and, layer by layer, Eq. 15.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surgical_jax.errors import UserError, unknown
from surgical_jax.nn import precision
from surgical_jax.nn.layers import Dropout, DropoutSeeds, kernel_init

METHODS = ("full", "lora", "mora", "molora", "vector_molora")
_ROTATION_BASE = 10_000


@dataclasses.dataclass(frozen=True)
class AdapterConfig:
    """Each layer's LoRA rank (Eq. 12) and the side of its MoRA matrix (Eq. 13).

    An empty vector leaves that kind of adapter out.
    """

    method: str = "full"
    lora_ranks: tuple[int, ...] = ()
    mora_sizes: tuple[int, ...] = ()
    dropout: float = 0.0


def choose_adapters(
    layers: int,
    width: int,
    *,
    method: str,
    lora_ranks: Sequence[int] = (),
    mora_ranks: Sequence[int] = (),
    lora_rank: int = 0,
    mora_rank: int = 0,
    mora_factor: int = 1,
    dropout: float = 0.0,
) -> AdapterConfig:
    """The ranks of each layer. Only the ranks that `method` uses are checked.

    Args:
        layers: The number of decoder layers.
        width: The decoder's width, which no rank may exceed.
        method: "full" for no adapters, "lora", "mora", "molora" or "vector_molora".
        lora_ranks: For "vector_molora", each layer's LoRA rank, [layers].
        mora_ranks: For "vector_molora", each layer's MoRA rank, [layers]. Each is even.
        lora_rank: For "lora" and "molora", the LoRA rank of all layers.
        mora_rank: For "mora" and "molora", the MoRA rank of all layers. It is even.
        mora_factor: The side of a MoRA matrix is its rank times this.
        dropout: The share of an adapter's input that is dropped, from 0 to under 1.
    """
    if method not in METHODS:
        raise unknown("adapters.method", method, METHODS)
    if not 0 <= dropout < 1:
        raise UserError(f"adapters.dropout is {dropout}. Give a share from 0 to under 1.")
    if mora_factor < 1:
        raise UserError(f"adapters.mora_factor is {mora_factor}. Give 1 or more.")
    lora: tuple[int, ...] = ()
    mora: tuple[int, ...] = ()
    if method == "vector_molora":
        lora = _checked("lora_ranks", lora_ranks, layers, width)
        mora = _checked("mora_ranks", mora_ranks, layers, width, mora_factor)
    if method in ("lora", "molora"):
        lora = _checked("lora_rank", [lora_rank] * layers, layers, width)
    if method in ("mora", "molora"):
        mora = _checked("mora_rank", [mora_rank] * layers, layers, width, mora_factor)
    return AdapterConfig(method, lora, mora, dropout)


def _checked(
    key: str, ranks: Sequence[int], layers: int, width: int, factor: int = 1
) -> tuple[int, ...]:
    if len(ranks) != layers:
        raise UserError(
            f"adapters.{key} has {len(ranks)} ranks, and the decoder has {layers} layers. "
            "Give one rank for each layer."
        )
    for rank in ranks:
        if not isinstance(rank, int) or rank < 1:
            raise UserError(f"adapters.{key} has the rank {rank!r}. Give whole numbers from 1.")
        if key.startswith("mora") and rank % 2:
            raise UserError(
                f"adapters.{key} has the odd rank {rank}. MoRA rotates elements in pairs, "
                f"so give an even one, such as {rank + 1}."
            )
        if rank * factor > width:
            scaled = f" ({rank * factor} after adapters.mora_factor)" if factor > 1 else ""
            raise UserError(
                f"adapters.{key} has the rank {rank}{scaled}, above the decoder's width of "
                f"{width}. Give a lower one."
            )
    return tuple(rank * factor for rank in ranks)


def _repeat_to(x: Array, width: int) -> Array:
    return jnp.tile(x, (1, -(-width // x.shape[1])))[:, :width]


def mora_update(
    x: Float[Array, "tokens inputs"], matrix: Float[Array, "size size"], outputs: int
) -> Float[Array, "tokens outputs"]:
    """MoRA's update f(M g(x)) (Eq. 2), for each token on its own.

    g cuts x into blocks (Eq. 4) and rotates block j as RoPE would at position j (Eq. 7 and 9).
    `matrix`, which is M itself and not its transpose, multiplies each block. f joins the blocks
    (Eq. 5) and repeats them up to the output's width.
    """
    size = len(matrix)
    count = -(-x.shape[1] // size)
    angles = np.arange(count)[:, None] * _ROTATION_BASE ** (-np.arange(0, size, 2) / size)
    cos, sin = jnp.asarray(np.cos(angles), x.dtype), jnp.asarray(np.sin(angles), x.dtype)
    first, second = jnp.split(_repeat_to(x, count * size).reshape(-1, count, size), 2, axis=-1)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    mixed = precision.matmul(rotated.reshape(-1, size), matrix.T)
    return _repeat_to(mixed.reshape(len(x), -1), outputs)


def adapter_update(
    x: Float[Array, "tokens inputs"], weights: Mapping[str, Array], outputs: int
) -> Float[Array, "tokens outputs"]:
    """LoRA's B A x (Eq. 1 and 11) plus MoRA's update, for whichever `weights` holds."""
    update = jnp.zeros((len(x), outputs), x.dtype)
    if "lora_a" in weights:
        narrow = precision.matmul(x, weights["lora_a"].astype(x.dtype))
        update += precision.matmul(narrow, weights["lora_b"].astype(x.dtype))
    if "mora" in weights:
        update += mora_update(x, weights["mora"].astype(x.dtype), outputs)
    return update


@jax.jit
def merged_kernel(
    kernel: Float[Array, "inputs outputs"], weights: Mapping[str, Array]
) -> Float[Array, "inputs outputs"]:
    """The frozen kernel with the adapters added in (Eq. 3).

    Both adapters are linear in x, so applying them to the identity gives their matrix.

    Args:
        kernel: The frozen projection, [inputs, outputs].
        weights: The parameters of its `Adapter`.
    """
    return kernel + adapter_update(jnp.eye(len(kernel)), weights, kernel.shape[1])


class Adapter(nn.Module):
    """One layer's adapters. B and M start at zero, so fresh ones add nothing.

    Args:
        config: The ranks of all layers, from `choose_adapters`.
        layer: Which layer this is, from 0.
        outputs: The width of the frozen projection's output.
    """

    config: AdapterConfig
    layer: int
    outputs: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length inputs"], examples: DropoutSeeds
    ) -> Float[Array, "batch length outputs"]:
        """What to add to the frozen projection's output, [batch, length, outputs].

        Args:
            x: The projection's input, [batch, length, inputs].
            examples: Dropout seeds from `example_seeds`, [batch]. None switches dropout off.
        """
        inputs, zeros, weights = x.shape[-1], nn.initializers.zeros, {}
        if self.config.lora_ranks:
            rank = self.config.lora_ranks[self.layer]
            weights["lora_a"] = self.param("lora_a", kernel_init, (inputs, rank))
            weights["lora_b"] = self.param("lora_b", zeros, (rank, self.outputs))
        if self.config.mora_sizes:
            weights["mora"] = self.param("mora", zeros, (self.config.mora_sizes[self.layer],) * 2)
        tokens = Dropout(self.config.dropout)(x, examples).reshape(-1, inputs)
        return adapter_update(tokens, weights, self.outputs).reshape(*x.shape[:-1], self.outputs)
