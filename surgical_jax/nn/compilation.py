"""How programs are compiled, and the cache that makes a second start take seconds."""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import jax

from surgical_jax.storage.cache import cache_folder

_LONG_COMPILATION_SECONDS = 5


def use_compilation_cache() -> None:
    """JAX_COMPILATION_CACHE_DIR moves it, and JAX_ENABLE_COMPILATION_CACHE=false turns it off."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
        # JAX's own second would leave out the several programs that merge the adapters.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


@functools.cache
def release_memory_after_compiling() -> None:
    """Compiling a full-size step frees a gigabyte, which glibc returns only when asked."""

    def release(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration") and duration_secs > _LONG_COMPILATION_SECONDS:
            ctypes.CDLL(None).malloc_trim(0)

    if platform.libc_ver()[0] == "glibc":
        jax.monitoring.register_event_duration_secs_listener(release)


@functools.cache
def _known(name: str, value: Any) -> bool:
    """XLA's options come and go between versions, and an unknown one is an error."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(few_rows: bool = False, training: bool = False) -> dict[str, Any]:
    """What has measured fastest on a CPU.

    YNNPACK takes single products and reductions, and XLA fuses the rest as far as `unfused` lets
    it. YNNPACK repacks a Flax kernel for every product, which `few_rows` cannot pay for. In
    `training`, operations run in the order that needs the least memory.
    """
    if jax.default_backend() != "cpu":
        return {}
    library = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    options = {
        "xla_cpu_experimental_ynn_fusion_type": "" if few_rows else library,
        "xla_disable_hlo_passes": "cse_barrier_expander",
    }
    if training:
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return {name: value for name, value in options.items() if _known(name, value)}


@functools.cache
def tuned_jit(function: Callable[..., Any], static: tuple[int, ...], few_rows: bool = False) -> Any:
    """`jax.jit` with `compiler_options`.

    It starts the JAX backend, so it must not run on import, before the hosts have joined.
    """
    return jax.jit(function, static_argnums=static, compiler_options=compiler_options(few_rows))
