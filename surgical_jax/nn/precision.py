"""Matrix products in which float32 means float32.

Unless told otherwise, a GPU rounds float32 factors to 10 bits and a TPU to 7. These functions ask
for all 23 when either factor is float32, and leave bfloat16 products at their full speed.
"""

from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array


def _precision(*factors: ArrayLike) -> str | None:
    return "highest" if jnp.result_type(*factors) == jnp.float32 else None


def matmul(a: ArrayLike, b: ArrayLike, **options: Any) -> Array:
    return jnp.matmul(a, b, precision=_precision(a, b), **options)


def einsum(subscripts: str, a: ArrayLike, b: ArrayLike, **options: Any) -> Array:
    return jnp.einsum(subscripts, a, b, precision=_precision(a, b), **options)
