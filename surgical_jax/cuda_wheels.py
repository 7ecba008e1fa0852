"""Finds NVIDIA libraries that pip has installed over each other.

The wheels for CUDA 12 and CUDA 13 have different names and hold the same files, so pip installs
both without a word, and the later one wins. PyTorch brings CUDA 13's.
"""

import importlib.metadata
import logging

log = logging.getLogger(__name__)

_SHARING_FILES = ("nvidia-cudnn", "nvidia-nccl", "nvidia-nvshmem")
_CUDA_VERSIONS = (12, 13)


def _installed(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))


def mixed_cuda_wheels() -> list[str]:
    """The wheels that are here for several versions of CUDA, if JAX has a GPU plugin to care."""
    if not any(_installed(f"jax-cuda{version}-plugin") for version in _CUDA_VERSIONS):
        return []
    rivals = ([f"{name}-cu{version}" for version in _CUDA_VERSIONS] for name in _SHARING_FILES)
    return [name for names in rivals if all(map(_installed, names)) for name in names]


def warn_of_mixed_cuda() -> None:
    if mixed := mixed_cuda_wheels():
        log.warning(
            "These packages have overwritten each other's files, so JAX may crash or miss the GPU: "
            '%s. Make a new environment with pip install ".[cuda13]", which can share one with '
            'PyTorch and the curation extra, or with ".[cuda]" and neither of them.',
            ", ".join(mixed),
        )
