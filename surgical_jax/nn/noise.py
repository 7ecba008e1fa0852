"""Random bits as a hash of a seed and a position.

JAX's own generator becomes a loop at each use, which takes longer to compile than the layer around
it and cannot be fused with that layer. A hash is a few integer operations.
"""

import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from surgical_jax.nn.fusion import unfused

Seeds = Int[Array, " batch"]

_GOLDEN = np.uint32(0x9E3779B9)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: one-to-one, and every bit of the input reaches every bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def example_seeds(key: Array, examples: Int[Array, " batch"]) -> Seeds:
    """A dropout seed for each row, [batch].

    Args:
        key: The step's JAX random key.
        examples: Each row's number in the global batch, [batch].
    """
    first, second = jax.random.bits(key, (2,))
    return _mix(_mix(examples.astype(jnp.uint32) + first) ^ second)


def random_bits(seeds: Seeds, purpose: str, shape: tuple[int, ...]) -> Int[Array, "batch ..."]:
    """Uniform uint32s of `shape` for each seed. Each `purpose` draws independently."""
    salt = unfused(np.uint32(zlib.crc32(purpose.encode())))
    starts = unfused(_mix(seeds.astype(jnp.uint32) ^ salt))
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _mix(starts.reshape(-1, *(1,) * len(shape)) + places * _GOLDEN)


def split_seeds(seeds: Seeds, count: int) -> Int[Array, " batch*count"]:
    """`count` consecutive seeds for each one, such as for the frames of a clip."""
    return random_bits(seeds, "split", (count,)).ravel()
