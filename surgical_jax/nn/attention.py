"""Multi-head attention, and the one place that picks its kernel."""

import concurrent.futures
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float

from surgical_jax.errors import UserError
from surgical_jax.nn import precision
from surgical_jax.nn.fusion import for_each_row
from surgical_jax.nn.layers import Compute, Dropout, DropoutSeeds, Linear

log = logging.getLogger(__name__)

KERNELS = ("auto", "xla", "cudnn")
_FUSED_FROM_LENGTH = 64  # Shorter sequences leave a fused kernel's tiles mostly empty.
_HEADS_AXIS = "model"  # Of the mesh. Its other axes split the batch.
_ELEMENTWISE_UP_TO = 16  # Query-key pairs. Thousands of 4x4 matrix products are slow everywhere.

Heads = Float[Array, "batch heads length size"]
Bias = Float[Array, "heads queries keys"] | None
Mask = Bool[Array, "#batch #queries keys"] | None  # True where a query may look.


class KeysValues(NamedTuple):
    keys: Heads
    values: Heads

    def write(self, new: "KeysValues", slot: Array | int) -> "KeysValues":
        """This cache with `new` stored from position `slot` on."""
        store = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=slot, axis=2)
        return KeysValues(store(self.keys, new.keys), store(self.values, new.values))


def empty_cache(batch: int, length: int, heads: int, width: int, dtype: Any) -> KeysValues:
    zeros = jnp.zeros((batch, heads, length, width // heads), dtype)
    return KeysValues(zeros, zeros)


def split_heads(x: Float[Array, "batch length width"], heads: int) -> Heads:
    return einops.rearrange(x, "b t (h d) -> b h t d", h=heads)


def join_heads(x: Heads) -> Float[Array, "batch length width"]:
    return einops.rearrange(x, "b h t d -> b t (h d)")


def plain_attention(
    queries: Heads,
    source: KeysValues,
    bias: Bias = None,
    mask: Mask = None,
    drop: Callable[[Array], Array] | None = None,
) -> Heads:
    keys, values = source
    queries = queries * queries.shape[-1] ** -0.5
    elementwise = queries.shape[2] * keys.shape[2] <= _ELEMENTWISE_UP_TO
    if elementwise:
        # A key at a time, or a CPU would write out the products of all pairs before it sums them.
        each = jnp.unstack(keys[:, :, None], axis=3)
        scores = jnp.stack([jnp.sum(queries * key, -1, dtype=jnp.float32) for key in each], -1)
    else:
        scores = precision.einsum(
            "bhqd,bhkd->bhqk", queries, keys, preferred_element_type=jnp.float32
        )
    if bias is not None:
        scores = scores + for_each_row(bias, scores.shape[0])
    if mask is not None:
        scores = jnp.where(mask[:, None], scores, jnp.finfo(jnp.float32).min)
    weights = jax.nn.softmax(scores).astype(values.dtype)
    if drop is not None:
        weights = drop(weights)
    if elementwise:
        shares = jnp.unstack(weights[..., None].astype(jnp.float32), axis=3)
        each = jnp.unstack(values[:, :, None], axis=3)
        return jnp.asarray(sum(map(jnp.multiply, shares, each)), values.dtype)
    return precision.einsum("bhqk,bhkd->bhqd", weights, values)


def _fused_on_one_device(
    queries: Heads, source: KeysValues, bias: Bias, implementation: Any
) -> Heads:
    """JAX lets cuDNN train only at even lengths, and 14 x 14 patches with [CLS] make 197."""
    batch, _, length, _ = queries.shape
    keys = source.keys.shape[2]
    q, k, v = (
        jnp.pad(x.swapaxes(1, 2), ((0, 0), (0, x.shape[2] % 2), (0, 0), (0, 0)))
        for x in (queries, *source)
    )
    # A bias can hide the extra key at no cost. Without one, cuDNN is told how many keys are real.
    hiding: dict[str, Any] = {}
    if bias is not None:
        bias = jnp.pad(bias, ((0, 0), (0, length % 2), (0, 0)))
        bias = jnp.pad(bias, ((0, 0), (0, 0), (0, keys % 2)), constant_values=-1e4)
        hiding["bias"] = bias[None].astype(q.dtype)
    elif keys % 2:
        hiding["query_seq_lengths"] = jnp.full(batch, q.shape[1], jnp.int32)
        hiding["key_value_seq_lengths"] = jnp.full(batch, keys, jnp.int32)
    output = jax.nn.dot_product_attention(q, k, v, implementation=implementation, **hiding)
    return output[:, :length].swapaxes(1, 2)


def fused_attention(
    queries: Heads, source: KeysValues, bias: Bias = None, implementation: Any = "cudnn"
) -> Heads:
    """On a mesh, each device runs the kernel on its own rows and heads.

    JAX could split the kernel by itself, but it then writes a memory address into the program, so
    the compilation cache never hits. It would also split the heads and leave their bias whole.
    """
    kernel = functools.partial(_fused_on_one_device, implementation=implementation)
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return kernel(queries, source, bias)

    def if_it_divides(size: int, axes: tuple[str, ...]) -> tuple[str, ...] | None:
        return axes if axes and size % math.prod(mesh.shape[a] for a in axes) == 0 else None

    rows = if_it_divides(queries.shape[0], tuple(a for a in mesh.shape if a != _HEADS_AXIS))
    heads = if_it_divides(queries.shape[1], tuple(a for a in mesh.shape if a == _HEADS_AXIS))
    split = PartitionSpec(rows, heads)
    return jax.shard_map(
        kernel, in_specs=(split, split, PartitionSpec(heads)), out_specs=split, check_vma=False
    )(queries, source, bias)


@functools.cache
def fused_agrees(
    heads: int, lengths: tuple[int, int], size: int, biased: bool, implementation: str = "cudnn"
) -> bool:
    """Whether the fused kernel runs here and gives float32's outputs and gradients.

    What cuDNN supports depends on its version and the card, and it has no fallback of its own.
    """

    def outputs_and_gradients(kernel: Callable[..., Array], dtype: Any) -> list[np.ndarray]:
        draw = np.random.default_rng(0).standard_normal
        q, k, v, weights = (
            jnp.asarray(draw((2, heads, lengths[side], size)), dtype) for side in (0, 1, 1, 0)
        )
        bias = jnp.asarray(draw((heads, *lengths)), jnp.float32) if biased else None
        output, pull_back = jax.vjp(jax.jit(kernel), q, KeysValues(k, v), bias)
        return [np.asarray(x, np.float32) for x in jax.tree.leaves((output, pull_back(weights)))]

    def compare() -> bool:
        fused = functools.partial(fused_attention, implementation=implementation)
        found = outputs_and_gradients(fused, jnp.bfloat16)
        expected = outputs_and_gradients(plain_attention, jnp.float32)
        norm = np.linalg.norm
        return all(norm(a - b) < 0.05 * norm(b) for a, b in zip(found, expected, strict=True))

    try:
        # Another thread is outside the caller's trace and mesh, so this really runs.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            if thread.submit(compare).result():
                return True
        reason = "its results differ from float32's"
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
    log.warning("Using XLA's attention in place of cuDNN's: %s", reason)
    return False


def _why_not_fused(
    queries: Heads, keys: int, biased: bool, masked: bool, dropping: bool, kernel: str
) -> str | None:
    _, heads, length, size = queries.shape
    obstacles = {
        "train.attention is xla": kernel == "xla",
        f"it is in {queries.dtype}": queries.dtype != jnp.bfloat16,
        "it has a mask": masked,
        "it has dropout": dropping,
        f"it has under {_FUSED_FROM_LENGTH} tokens": min(length, keys) < _FUSED_FROM_LENGTH,
        "there is no GPU": kernel == "auto" and jax.default_backend() != "gpu",
    }
    reason = next((reason for reason, applies in obstacles.items() if applies), None)
    if not reason and kernel == "auto" and not fused_agrees(heads, (length, keys), size, biased):
        return "cuDNN failed its check"
    return reason


def attend(
    queries: Heads,
    source: KeysValues,
    *,
    bias: Bias = None,
    mask: Mask = None,
    drop: Callable[[Array], Array] | None = None,
    kernel: str = "auto",
    layer: Sequence[str] = (),
) -> Heads:
    """Scaled dot-product attention, by cuDNN where that is possible and worthwhile.

    The choice goes to the debug log, under the path of the `layer`.
    """
    reason = _why_not_fused(
        queries, source.keys.shape[2], bias is not None, mask is not None, drop is not None, kernel
    )
    log.debug("%s: %s", "/".join(layer), f"xla, since {reason}" if reason else "cudnn")
    if reason:
        return plain_attention(queries, source, bias, mask, drop)
    try:
        return fused_attention(queries, source, bias)
    except RuntimeError as error:
        raise UserError(
            f"cuDNN's attention cannot run here ({error}). Set train.attention to auto or xla."
        ) from error


class Attention(nn.Module):
    """Multi-head attention with its four projections.

    `keys_values` is a step of its own, so that its result can go into a KV cache.
    """

    width: int
    heads: int
    compute: Compute
    dropout: float = 0.0
    key_bias: bool = True

    def setup(self) -> None:
        linear = functools.partial(Linear, self.width, dtype=self.compute.dtype)
        self.query, self.value, self.out = linear(), linear(), linear()
        self.key = linear(use_bias=self.key_bias)
        self.drop = Dropout(self.dropout)

    def keys_values(self, source: Float[Array, "batch keys any_width"]) -> KeysValues:
        return KeysValues(
            split_heads(self.key(source), self.heads), split_heads(self.value(source), self.heads)
        )

    def __call__(
        self,
        x: Float[Array, "batch queries width"],
        source: KeysValues,
        *,
        bias: Bias = None,
        mask: Mask = None,
        examples: DropoutSeeds = None,
    ) -> Float[Array, "batch queries width"]:
        dropping = examples is not None and self.dropout > 0
        attended = attend(
            split_heads(self.query(x), self.heads),
            source,
            bias=bias,
            mask=mask,
            drop=functools.partial(self.drop, examples=examples) if dropping else None,
            kernel=self.compute.attention,
            layer=self.path,
        )
        return self.out(join_heads(attended))
