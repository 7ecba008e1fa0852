"""Other labs' models that have a short name here, and what is known about each."""

import dataclasses
import functools
import logging
import re
from collections.abc import Container
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.sources import WEIGHT_FILES, require_file

log = logging.getLogger(__name__)

TOWER, EMBEDDER = "tower", "embedder"
PAPER_BEIT = "microsoft/beit-base-patch16-224-pt22k-ft22k"
_USUAL_FILE = "pytorch_model.bin"
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar", ".safetensors")


@dataclasses.dataclass(frozen=True)
class NamedModel:
    """One row of `vidlpro models`.

    Attributes:
        name: The short name.
        architecture: In a few words.
        uses: TOWER if it can be `model.vision_init`, and EMBEDDER if it can be `--model`.
        million_parameters: Its size.
        licence, training_data: As its authors state them.
        repository: Its name on the Hugging Face hub.
        file: The one file that holds it, or "" for a repository in transformers' layout.
        datasets: Public surgical datasets in its training data, on which it cannot be tested.
        tried: Whether the real weights have been run here, and not only random ones like them.
        pixels: The mean and deviation, where the file does not say and they are not ImageNet's.
        cholec80_videos: The numbers of those in its training data, if it had only some of them.
        page: Where its file is to be had, if that is not on the hub.
    """

    name: str
    architecture: str
    uses: tuple[str, ...]
    million_parameters: int
    licence: str
    training_data: str
    repository: str
    file: str = ""
    datasets: tuple[str, ...] = ()
    tried: bool = False
    pixels: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    cholec80_videos: tuple[int, ...] = ()
    page: str = ""

    @property
    def origin(self) -> str:
        return self.repository or self.page


def _dinov2(size: str, architecture: str, parameters: int) -> NamedModel:
    name, data = f"dinov2-{size}", "LVD-142M: general pictures"
    return NamedModel(
        name, architecture, (TOWER,), parameters, "Apache-2.0", data, f"facebook/{name}", tried=True
    )


def _surgenet(name: str, architecture: str, parameters: int, file: str) -> NamedModel:
    return NamedModel(
        f"surgenet-{name}",
        architecture,
        (TOWER,),
        parameters,
        "CC BY-NC-SA",
        "SurgeNetXL: 4.7 million surgical frames",
        "rlpddejong/SurgeNetXL_DINOv1-v3",
        f"{file}_SurgeNetXL.pth",
        datasets=("Cholec80", "DSAD", "ESAD", "HeiChole", "MultiBypass140", "PSI-AVA"),
    )


_ENDOVIT = NamedModel(
    "endovit",
    "MAE ViT-B/16",
    (TOWER,),
    86,
    "Apache-2.0; Cholec80 is CC BY-NC-SA",
    "Endo700k: frames of nine public datasets",
    "egeozsoy/EndoViT",
    _USUAL_FILE,
    datasets=("Cholec80", "DSAD", "ESAD", "HeiCo", "PSI-AVA"),
    pixels=((0.3464, 0.2280, 0.2228), (0.2520, 0.2128, 0.2093)),
)


def _endovit_for(task: str, left_out: Container[int]) -> NamedModel:
    """EndoViT as it was trained for one task, without that task's held-out Cholec80 videos."""
    return dataclasses.replace(
        _ENDOVIT,
        name=f"endovit-{task.lower()}",
        licence="Not stated; Cholec80 is CC BY-NC-SA",
        repository="",
        file=f"endovit_{task}.pth",
        datasets=tuple(name for name in _ENDOVIT.datasets if name != "Cholec80"),
        cholec80_videos=tuple(n for n in range(1, 81) if n not in left_out),
        page="https://github.com/DominikBatic/EndoViT",
    )


_ROWS = (
    NamedModel(
        "surgclip",
        "TimeSformer-B/16 and BERT",
        (EMBEDDER,),
        231,
        "Not stated; its data is CC BY-NC-SA",
        "SurgLaVi: narrated surgical videos",
        "aleperez24/SurgCLIP",
        "surgclip_beta.pth",
    ),
    NamedModel(
        "siglip",
        "SigLIP B/16 and its text tower",
        (EMBEDDER, TOWER),
        203,
        "Apache-2.0",
        "WebLI: general pictures with captions",
        "google/siglip-base-patch16-224",
        tried=True,
    ),
    NamedModel(
        "clip",
        "CLIP ViT-B/16 and its text tower",
        (EMBEDDER,),
        150,
        "MIT",
        "General pictures with captions",
        "openai/clip-vit-base-patch16",
    ),
    _dinov2("small", "DINOv2 ViT-S/14", 22),
    _dinov2("base", "DINOv2 ViT-B/14", 87),
    _surgenet("dinov1-small", "DINO ViT-S/16", 22, "DINOv1_ViTs16_size224"),
    _surgenet("dinov1-base", "DINO ViT-B/16", 86, "DINOv1_ViTb16_size224"),
    _surgenet("dinov2-small", "DINOv2 ViT-S/14", 22, "DINOv2_ViTs14_size336"),
    _surgenet("dinov2-base", "DINOv2 ViT-B/14", 86, "DINOv2_ViTb14_size336"),
    _surgenet("dinov2-large", "DINOv2 ViT-L/14", 304, "DINOv2_ViTl14_size336"),
    NamedModel(
        "pl-stitch",
        "ViT-B/16",
        (TOWER,),
        86,
        "MIT",
        "LEMON: surgical videos from YouTube",
        "visurg/PL-Stitch",
        "pl_lemon.pth",
    ),
    _ENDOVIT,
    _endovit_for("SPR", range(41, 81)),
    _endovit_for("ATD", (1, 4, 13, 35, 43, 56, 62, 74, 78)),
    _endovit_for("seg", (12, 17, 27, 52)),
)
NAMED_MODELS = {model.name: model for model in _ROWS}


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def is_a_place(source: PathLike) -> bool:
    """As opposed to a name. A folder that has a model's short name counts if it holds a model."""
    path = Path(source).expanduser()
    if str(source).casefold() in NAMED_MODELS and path.is_dir():  # Perhaps that of `--out siglip`.
        return any((path / name).exists() for name in ("config.json", *WEIGHT_FILES))
    return buckets.is_bucket(source) or path.exists()


def _is_copy(path: str, model: NamedModel) -> bool:
    """Whether a file keeps the name that the model was released under, or its short name."""
    file = Path(path)
    if _letters(file.stem) == _letters(model.name):
        return True
    if model.file == _USUAL_FILE:  # Only its folder, or the hub cache's for it, tells it apart.
        folders = [parent.name for parent in file.parents]
        cached = f"models--{model.repository.replace('/', '--')}" in folders
        return file.name == model.file and (cached or _letters(folders[0]) == _letters(model.name))
    return file.stem == Path(model.file).stem


def find_named(source: PathLike) -> NamedModel | None:
    """The model behind a short name, a hub name or a downloaded copy, if it is in the table."""
    path = Path(source).expanduser()
    if is_a_place(source):
        file = path.absolute() / _USUAL_FILE if path.is_dir() else path.absolute()
        if path.is_dir() and not file.is_file():
            return None
        return next((m for m in NAMED_MODELS.values() if m.file and _is_copy(str(file), m)), None)
    name = str(source).casefold()
    found = [m for m in NAMED_MODELS.values() if name in (m.name, m.origin.casefold())]
    if len(found) > 1:
        raise UserError(
            f"{source} holds several models. Name one of: {', '.join(m.name for m in found)}."
        )
    return found[0] if found else None


@functools.cache
def _announce(model: NamedModel) -> None:
    untried = "" if model.tried else " Its reader has been tested only on random weights."
    log.info("%s is %s. Licence: %s.%s", model.name, model.origin, model.licence, untried)


def fetch(source: PathLike) -> PathLike:
    """Makes a single-file checkpoint local, and turns any other short name into its hub name.

    A named model's licence is logged. Folders and hub names are returned as they are.
    """
    model = find_named(source)
    if model:
        _announce(model)
    if Path(source).suffix in _FILE_SUFFIXES:
        if buckets.is_bucket(source):
            return require_file(*str(source).rsplit("/", 1))
        if not Path(source).expanduser().exists():  # It must not be taken for a hub name.
            raise UserError(f"The file {source} does not exist.")
    if model is None or is_a_place(source):
        return source
    if not model.file:
        return model.repository
    if model.page:
        raise UserError(f"Download {model.file} from {model.page}, and give that file's path.")
    try:
        return require_file(model.repository, model.file)
    except UserError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"{model.name} could not be downloaded ({reason}). Try again, or save "
            f"https://huggingface.co/{model.repository}/resolve/main/{model.file} as "
            f"{model.name}{Path(model.file).suffix} and give that file's path in place of {source}."
        ) from error
