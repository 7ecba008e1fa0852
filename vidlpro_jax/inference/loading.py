"""Loads any model that embeds clips and texts."""

from collections.abc import Callable

from surgical_jax.errors import UserError
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.storage.files import PathLike
from vidlpro_jax.inference import model as vidlpro
from vidlpro_jax.inference.embedding_model import EmbeddingModel
from vidlpro_jax.inference.other_models import ClipModel, SiglipModel, SurgClipModel
from vidlpro_jax.weights.kinds import CLIP, OTHER_CHECKPOINT, SIGLIP, SURGCLIP, model_kind

_OTHER_MODELS: dict[str, Callable[[PathLike, str], EmbeddingModel]] = {
    SURGCLIP: SurgClipModel,
    SIGLIP: SiglipModel,
    CLIP: ClipModel,
}


def load_embedder(model: PathLike, dtype: str = "auto") -> EmbeddingModel:
    kind = model_kind(model)
    if kind == OTHER_CHECKPOINT:
        raise UserError(
            f"{model} is not one of the models that embed both clips and texts: VidLPRO (a bundle, "
            "a workdir or a hub name), SurgCLIP (surgclip or its .pth file), and SigLIP or CLIP "
            "(siglip, clip, a hub name or a folder). An image tower alone can start a run, as "
            "model.vision_init."
        )
    if kind in _OTHER_MODELS:
        use_compilation_cache()
        return _OTHER_MODELS[kind](model, dtype)
    return vidlpro.load(model, dtype)
