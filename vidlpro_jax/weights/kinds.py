"""Tells what kind of model a name stands for, without reading its weights."""

from surgical_jax.files import PathLike
from surgical_jax.weights.bundle import locate_bundle
from surgical_jax.weights.sources import read_config


def model_kind(model: PathLike) -> str:
    """A bundle's `kind`, such as "vidlpro". It is empty for a model that states none."""
    config = read_config(locate_bundle(model))
    return str(config.get("kind", "")) if isinstance(config, dict) else ""
