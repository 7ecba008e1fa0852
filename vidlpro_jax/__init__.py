"""VidLPRO: video-language pretraining for surgery."""

from typing import TYPE_CHECKING

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike

if TYPE_CHECKING:
    from vidlpro_jax.inference.embedding_model import EmbeddingModel
    from vidlpro_jax.phases.model import PhaseModel

__all__ = ["UserError", "load"]


def load(model: PathLike, *, dtype: str = "auto") -> "EmbeddingModel | PhaseModel":
    """Loads a model that embeds clips and texts, or a phase model.

    Args:
        model: A bundle's folder, a finished run's workdir, a gs:// address, a hub name, or one of
            `vidlpro models`.
        dtype: The precision to predict in: auto, float32, bfloat16 or, on a CPU, int8.
    """
    from vidlpro_jax.weights.kinds import load_model  # It imports JAX, which --help must not.

    return load_model(model, dtype)
