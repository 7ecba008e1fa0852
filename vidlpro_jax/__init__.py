"""VidLPRO: video-language pretraining for surgery."""

from typing import TYPE_CHECKING

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike

if TYPE_CHECKING:
    from vidlpro_jax.inference.embedding_model import EmbeddingModel
    from vidlpro_jax.phases.model import PhaseModel

__all__ = ["UserError", "load"]


def load(model: PathLike, *, dtype: str = "auto") -> "EmbeddingModel | PhaseModel":
    """Loads a trained model from a bundle's folder, a finished run's workdir or a hub name.

    `dtype` is the precision to predict in: auto, float32, bfloat16 or, on a CPU, int8.
    """
    # These import JAX, which the command line's help must not.
    from vidlpro_jax.inference.loading import load_embedder
    from vidlpro_jax.weights.kinds import is_phase_model

    if is_phase_model(model):
        from vidlpro_jax.phases.model import load as load_phase_model

        return load_phase_model(model, dtype)
    return load_embedder(model, dtype)
