"""VidLPRO: video-language pretraining for surgery."""

from typing import TYPE_CHECKING

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

if TYPE_CHECKING:
    from vidlpro_jax.inference import Model

__all__ = ["UserError", "load"]


def load(model: PathLike) -> "Model":
    """Loads a trained model from a bundle's folder, a finished run's workdir or a hub name."""
    from vidlpro_jax import inference  # Imports JAX, which the command line's help must not.

    return inference.load(model)
