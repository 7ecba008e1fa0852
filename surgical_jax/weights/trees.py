"""Parameters as nested dictionaries, or flat with names such as `vision/layer_0/mlp/up/kernel`."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

Params = dict[str, Any]


def flatten(params: Mapping[str, Any], prefix: str = "") -> Params:
    flat = {}
    for key, value in params.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}/"))
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> Params:
    params: Params = {}
    for name, value in flat.items():
        *parents, leaf = name.split("/")
        branch = params
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return params


def fingerprint(params: Mapping[str, Any]) -> str:
    """A hash of every name, shape and value."""
    digest = hashlib.sha256()
    for name, value in sorted(flatten(params).items()):
        array = np.ascontiguousarray(value)
        digest.update(f"{name}{array.shape}{array.dtype}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
