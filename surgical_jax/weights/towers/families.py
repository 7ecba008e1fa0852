"""The table of image towers. A new family needs a row here and its links, and nothing else."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.bert import TRANSFORMER_KEYS
from surgical_jax.weights.mapping import Link
from surgical_jax.weights.towers import links

IMAGENET_PIXELS: dict[str, Any] = {
    "pixel_mean": (0.485, 0.456, 0.406),
    "pixel_std": (0.229, 0.224, 0.225),
}
VIT_KEYS = {
    **TRANSFORMER_KEYS,
    "kind": "model_type",
    "image_size": "image_size",
    "patch_size": "patch_size",
}
# With transformers' defaults, for configs that leave them out.
BEIT_KEYS = {
    "drop_path": ("drop_path_rate", 0.1),
    "absolute_positions": ("use_absolute_position_embeddings", False),
    "layer_position_bias": ("use_relative_position_bias", False),
    "shared_position_bias": ("use_shared_relative_position_bias", False),
    "layer_scale": ("layer_scale_init_value", 0.1),
    "mean_pooling": ("use_mean_pooling", True),
}
# Since transformers 5, a model in memory names its tensors otherwise than `save_pretrained` does.
_LIVE_ATTENTION = (
    (r"attention\.q_proj", "attention.attention.query"),
    (r"attention\.k_proj", "attention.attention.key"),
    (r"attention\.v_proj", "attention.attention.value"),
    (r"attention\.o_proj", "attention.output.dense"),
)
_LIVE_VIT = (
    *_LIVE_ATTENTION,
    (r"^layers\.(\d+)\.(relative_position_bias)", r"layers.\1.attention.attention.\2"),
    (r"^layers\.", "encoder.layer."),
    (r"^shared_position_bias", "encoder.relative_position_bias"),
    (r"mlp\.fc1", "intermediate.dense"),
    (r"mlp\.fc2", "output.dense"),
)


def _nothing(_: Any) -> dict[str, Any]:
    return {}


@dataclasses.dataclass(frozen=True)
class Family:
    """One kind of image tower, as transformers stores it.

    Attributes:
        name: What people call it.
        model_class: The class of transformers that loads our export.
        image_processor: The class that prepares its pixels.
        defaults: What a config.json means by the settings that it leaves out. This also gives
            the family's prefix tokens and its pooling.
        keys: Fields of `VitConfig`, with their names in config.json.
        links: Its tensors, for loading and for export.
        prefixes: What a model with a task head puts before those tensors' names.
        other_types: Further values of `model_type` whose checkpoints hold this tower.
        live_names: Patterns for the names in a `state_dict()`, each with its saved form.
        read: Fields that config.json gives only indirectly.
        write: The inverse of `read`.
    """

    name: str
    model_class: str
    image_processor: str
    defaults: VitConfig
    keys: Mapping[str, str]
    links: Callable[[VitConfig], list[Link]]
    prefixes: tuple[str, ...]
    other_types: tuple[str, ...] = ()
    live_names: tuple[tuple[str, str], ...] = ()
    read: Callable[[Mapping[str, Any]], dict[str, Any]] = _nothing
    write: Callable[[VitConfig], dict[str, Any]] = _nothing


def _dinov2_mlp_width(width: int, ratio: float, gated: bool) -> int:
    """A gated MLP has three matrices, so it is narrowed by a third, to a multiple of 8."""
    plain = int(width * ratio)
    return (int(plain * 2 / 3) + 7) // 8 * 8 if gated else plain


def _read_dinov2(stored: Mapping[str, Any]) -> dict[str, Any]:
    sizes = stored.get("hidden_size", 768), stored.get("mlp_ratio", 4)
    return {
        "mlp_width": _dinov2_mlp_width(*sizes, stored.get("use_swiglu_ffn", False)),
        # Only a starting value, but 0 would tell `Vit` that there is no layer scale.
        "layer_scale": stored.get("layerscale_value") or 1.0,
    }


def _write_dinov2(config: VitConfig) -> dict[str, Any]:
    ratio = config.mlp_width / config.width * (1.5 if config.gated_mlp else 1)
    whole = _dinov2_mlp_width(config.width, round(ratio), config.gated_mlp) == config.mlp_width
    return {"mlp_ratio": round(ratio) if whole else ratio}


def _keys_without(*fields: str) -> dict[str, str]:
    return {ours: theirs for ours, theirs in VIT_KEYS.items() if ours not in fields}


_BEIT_DEFAULTS: dict[str, Any] = {ours: value for ours, (_, value) in BEIT_KEYS.items()}
_DINOV2 = Family(
    "DINOv2",
    "Dinov2Model",
    "BitImageProcessor",
    VitConfig("dinov2", patch_size=14, norm_epsilon=1e-6, layer_scale=1.0, **IMAGENET_PIXELS),
    _keys_without("mlp_width")
    | {
        "drop_path": "drop_path_rate",
        "layer_scale": "layerscale_value",
        "gated_mlp": "use_swiglu_ffn",
    },
    links.dinov2,
    prefixes=("dinov2.",),
    live_names=(*_LIVE_ATTENTION, (r"mlp\.down_proj", "mlp.weights_out")),
    read=_read_dinov2,
    write=_write_dinov2,
)
# By `VitConfig.kind`, which is also the `model_type` of our exports.
FAMILIES = {
    "vit": Family(
        "ViT",
        "ViTModel",
        "ViTImageProcessor",
        VitConfig(),
        VIT_KEYS,
        links.vit_and_beit,
        prefixes=("vit.",),
        other_types=("vit_mae",),
        live_names=_LIVE_VIT,
    ),
    "beit": Family(
        "BEiT",
        "BeitModel",
        "BeitImageProcessor",
        VitConfig("beit", **_BEIT_DEFAULTS),
        VIT_KEYS | {ours: theirs for ours, (theirs, _) in BEIT_KEYS.items()},
        links.vit_and_beit,
        prefixes=("beit.",),
        live_names=_LIVE_VIT,
    ),
    "dinov2": _DINOV2,
    "dinov2_with_registers": dataclasses.replace(
        _DINOV2,
        name="DINOv2 with registers",
        model_class="Dinov2WithRegistersModel",
        defaults=dataclasses.replace(
            _DINOV2.defaults, kind="dinov2_with_registers", patch_size=16, registers=4
        ),
        keys={**_DINOV2.keys, "registers": "num_register_tokens"},
        prefixes=("dinov2_with_registers.",),
    ),
    "siglip_vision_model": Family(
        "SigLIP",
        "SiglipVisionModel",
        "SiglipImageProcessor",
        VitConfig(
            "siglip_vision_model",
            activation="gelu_pytorch_tanh",
            norm_epsilon=1e-6,
            class_token=False,
            attention_pooling=True,
        ),
        _keys_without("dropout")
        | {"attention_dropout": "attention_dropout", "attention_pooling": "vision_use_head"},
        links.siglip,
        prefixes=("vision_model.",),
        other_types=("siglip",),
    ),
}


def unsupported(source: PathLike, found: str) -> UserError:
    names = ", ".join(family.name for family in FAMILIES.values())
    return UserError(
        f"{source} holds {found}. The image encoder must be one of: {names}, or a plain ViT or "
        "DINOv2 with timm's tensor names. `vidlpro models` lists some."
    )


def family_of(stored: Mapping[str, Any]) -> Family | None:
    """The family that a config.json names, by its `model_type` or else by its class."""
    for kind, family in FAMILIES.items():
        if stored.get("model_type") in (kind, *family.other_types):
            return family
    if "model_type" not in stored:
        for family in FAMILIES.values():
            stem = family.model_class.removesuffix("Model")
            classes = stored.get("architectures") or ()
            if any(name.startswith((f"{stem}Model", f"{stem}For")) for name in classes):
                return family
    return None
