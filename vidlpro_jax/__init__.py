"""VidLPRO: video-language pretraining for surgery."""

from typing import TYPE_CHECKING

from surgical_jax.compatibility import follow_moves
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

if TYPE_CHECKING:
    from vidlpro_jax.inference.embedding_model import EmbeddingModel

__all__ = ["UserError", "load"]

follow_moves(__file__)


def load(model: PathLike) -> "EmbeddingModel":
    """Loads a bundle's folder, a finished run's workdir, a hub name, "siglip" or "surgclip"."""
    # This imports JAX, which the command line's help must not.
    from vidlpro_jax.inference.loading import load_embedder

    return load_embedder(model)
