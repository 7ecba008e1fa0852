"""JAX's persistent compilation cache, which makes a second start take seconds."""

import jax

from surgical_jax.files import cache_folder


def use_compilation_cache() -> None:
    """JAX_COMPILATION_CACHE_DIR moves it, and JAX_ENABLE_COMPILATION_CACHE=false turns it off."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
