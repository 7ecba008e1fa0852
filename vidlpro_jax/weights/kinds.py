"""What kind of model a name stands for, and how each kind is loaded."""

import pkgutil
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.bundle import locate_bundle
from surgical_jax.weights.named_models import EMBEDDER, find_named
from surgical_jax.weights.sources import open_tensors, read_config

SURGCLIP, SIGLIP, CLIP = "surgclip", "siglip", "clip"
PHASES = "phases"  # The kind of bundle that `vidlpro fit` writes.
OTHER_CHECKPOINT = "other checkpoint"  # Such as an image tower alone.
# Each is called with the name and the precision. They are text, so only the one in use is imported.
LOADERS = {
    "vidlpro": "vidlpro_jax.inference.model:load",
    SURGCLIP: "vidlpro_jax.inference.other_models:SurgClipModel",
    SIGLIP: "vidlpro_jax.inference.other_models:SiglipModel",
    CLIP: "vidlpro_jax.inference.other_models:ClipModel",
    PHASES: "vidlpro_jax.phases.model:load",
    OTHER_CHECKPOINT: "vidlpro_jax.phases.backbone:load_backbone",
}
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors")


def model_kind(model: PathLike) -> str:
    """SURGCLIP, SIGLIP, CLIP, OTHER_CHECKPOINT, or a bundle's `kind`, such as "vidlpro".

    No weights are downloaded. It is empty for a config.json that states neither a kind nor an
    architecture.
    """
    path = Path(model).expanduser()
    if path.is_file() and path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        if any("vision_encoder.model." in name for name in open_tensors(path)):
            return SURGCLIP
        if not path.with_name("config.json").is_file():  # If it is, the folder was meant.
            return OTHER_CHECKPOINT
    elif named := find_named(model):
        return named.name if EMBEDDER in named.uses else OTHER_CHECKPOINT
    config = read_config(locate_bundle(model))
    if not isinstance(config, dict):
        return ""
    if "model_type" in config:
        return config["model_type"] if config["model_type"] in (SIGLIP, CLIP) else OTHER_CHECKPOINT
    return str(config.get("kind", ""))


def is_phase_model(model: PathLike) -> bool:
    """The hub is asked only about a name with an owner, as anyone's uploaded bundle has."""
    could_be = "/" in str(model) or Path(model).expanduser().is_dir()
    return could_be and model_kind(model) == PHASES


def refuse_other_labs_model(model: PathLike) -> None:
    """For exports and `train.init_from`, which work on VidLPRO's own parameters."""
    kind = model_kind(model)
    if kind in (SURGCLIP, SIGLIP, CLIP):
        tower = " To train from its image tower, name it as model.vision_init." * (kind == SIGLIP)
        raise UserError(
            f"{model} is another lab's model. It serves phases, index, search and evaluate, but "
            f"only a VidLPRO model can be exported or be train.init_from.{tower}"
        )


def load_model(model: PathLike, dtype: str = "auto", towers: bool = False) -> Any:
    """Any model of `LOADERS`. An image tower alone is refused, unless `towers`."""
    kind = model_kind(model) or (OTHER_CHECKPOINT if towers else "")
    if kind == OTHER_CHECKPOINT and not towers:
        raise UserError(
            f"{model} is not one of the models that embed both clips and texts: VidLPRO (a bundle, "
            "a workdir or a hub name), SurgCLIP (surgclip or its .pth file), and SigLIP or CLIP "
            "(siglip, clip, a hub name or a folder). An image tower alone can start a run, as "
            "model.vision_init."
        )
    use_compilation_cache()
    # VidLPRO's own reader says what is wrong with a bundle of any other kind.
    return pkgutil.resolve_name(LOADERS.get(kind, LOADERS["vidlpro"]))(model, dtype)
