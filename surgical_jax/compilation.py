"""JAX's persistent compilation cache, which makes a second start take seconds."""

import os
from pathlib import Path

import jax


def cache_folder() -> Path:
    """Where surgical-jax keeps what it can compute again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surgical-jax"


def use_compilation_cache() -> None:
    """JAX_COMPILATION_CACHE_DIR moves it, and JAX_ENABLE_COMPILATION_CACHE=false turns it off."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
