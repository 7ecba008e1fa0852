"""Readies trained weights to predict, at the precision that the user asks for."""

from collections.abc import Sequence
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from surgical_jax.errors import UserError, unknown
from surgical_jax.host import DTYPES
from surgical_jax.nn.layers import Compute, default_dtype
from surgical_jax.nn.packed import pack

# Nearly all the work is in these. Patch embeddings and heads are cheap, and stay in float32.
_BLOCK_PARTS = {"attention", "cross_attention", "mlp"}


def packs() -> bool:
    """Whether this machine predicts with packed matrices."""
    return jax.default_backend() == "cpu"


def resolve_dtype(dtype: str) -> str:
    if dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    if dtype == "int8" and not packs():
        raise UserError("The dtype int8 is for CPUs. On a GPU or TPU, use bfloat16.")
    return default_dtype() if dtype == "auto" else dtype


def unusual_dtype(model: object) -> dict[str, str]:
    """What joins a cache's key or a result's settings: the precision used, unless it is float32.

    "auto" differs between machines that may share a cache, so it is never left unnamed.
    """
    dtype = getattr(model, "dtype", None)
    return {} if dtype in (None, "float32") else {"dtype": str(dtype)}


def compute_for(dtype: str) -> Compute:
    """Only products are narrow. On a CPU the packed weights make them so."""
    narrow = not packs() and resolve_dtype(dtype) != "float32"
    return Compute("bfloat16", wide_stream=True) if narrow else Compute()


def ready_to_predict(
    params: dict[str, Any], dtype: str, few_tokens: Sequence[str] = ()
) -> dict[str, Any]:
    """On the device, for a model that runs with `compute_for(dtype)`.

    `few_tokens` names the top-level parts that gain from packing in float32 too.
    """
    dtype, ready = resolve_dtype(dtype), {}
    for (*layer, leaf), values in flatten_dict(params).items():
        in_block = leaf == "kernel" and _BLOCK_PARTS.intersection(layer)
        if packs() and in_block and (dtype != "float32" or layer[0] in few_tokens):
            ready[*layer, "packed"] = pack(values, dtype, transposed=True)
        else:
            ready[*layer, leaf] = jax.device_put(values)
    return unflatten_dict(ready)
