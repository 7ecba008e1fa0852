"""This machine, without importing JAX: its precisions, cores, memory pages and CUDA libraries."""

import importlib.metadata
import logging
import os
import platform
import sys
from collections.abc import Mapping

DTYPES = ("auto", "float32", "bfloat16", "int8")
DTYPE_HELP = "the precision to predict in (default: float32 on a CPU, bfloat16 on a GPU or TPU)"


def usable_cores() -> int:
    """The cores that this process may run on, which under SLURM are fewer than the node's."""
    if hasattr(os, "sched_getaffinity"):  # macOS lacks it.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


_VARIABLE, _TUNABLE = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def huge_page_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment`. It is empty without glibc, or if the user has chosen."""
    chosen = environment.get(_VARIABLE, "")
    if platform.libc_ver()[0] != "glibc" or _TUNABLE in chosen:
        return {}
    return {_VARIABLE: f"{chosen}:{_TUNABLE}=1".lstrip(":")}


def _is_the_whole_program() -> bool:
    """False under a notebook, a debugger or a profiler, which must not be started a second time."""
    interpreter = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if len(interpreter) == 2 and interpreter[0] == "-m":
        return sys.argv[0].endswith(f"/{interpreter[1].replace('.', '/')}/__main__.py")
    return interpreter == sys.argv[:1]


def restart_with_huge_pages() -> None:
    """Call it before any work. The process keeps its id, arguments and open files.

    XLA takes gigabytes of working memory anew for every step on a CPU. Pages of 2 MB need 512 times
    fewer faults than those of 4 kB, and glibc grants them only to a process at its start.
    """
    if (variables := huge_page_variables(os.environ)) and _is_the_whole_program():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)


log = logging.getLogger(__name__)

_SHARING_FILES = ("nvidia-cudnn", "nvidia-nccl", "nvidia-nvshmem")
_CUDA_VERSIONS = (12, 13)


def _installed(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))


def mixed_cuda_wheels() -> list[str]:
    """The wheels that are here for several versions of CUDA, if JAX has a GPU plugin to care.

    Those for CUDA 12 and 13 have different names and hold the same files, so pip installs both
    without a word, and the later one wins. PyTorch brings CUDA 13's.
    """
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
