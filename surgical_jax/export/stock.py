"""Folders that the stock classes of transformers and timm load. Writing them needs no torch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import write_json
from surgical_jax.weights.bundle import Bundle, flat_params, save_tensors, write_description
from surgical_jax.weights.mapping import Link, norm, to_pytorch, within
from surgical_jax.weights.tokenizer import Tokenizer
from surgical_jax.weights.towers.families import FAMILIES
from surgical_jax.weights.towers.timm_layout import NORM_EPSILON, timm_links
from surgical_jax.weights.vit import FINAL_NORM_FILE

_BICUBIC = 3


def settings_of(config: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    """A config's fields under their names in transformers."""
    return {theirs: getattr(config, ours) for ours, theirs in keys.items()}


def _take(remaining: dict[str, Any], links: Sequence[Link]) -> dict[str, np.ndarray]:
    return to_pytorch({link.ours: remaining.pop(link.ours) for link in links}, links)


def write_model(
    folder: Path, settings: Mapping[str, Any], remaining: dict[str, Any], links: Sequence[Link]
) -> None:
    """Moves the linked parameters out of `remaining` and into a checkpoint."""
    tensors = _take(remaining, links)
    write_json(folder / "config.json", {**settings, "dtype": str(tensors[links[0].theirs].dtype)})
    save_tensors(folder / "model.safetensors", tensors, format="pt")


def write_tokenizer(folder: Path, tokenizer: Tokenizer, **special_tokens: str) -> None:
    tokenizer.save(folder)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **special_tokens}
    write_json(folder / "tokenizer_config.json", settings)


def write_image_tower(
    folder: Path, config: VitConfig, remaining: dict[str, Any], prefix: str
) -> None:
    family = FAMILIES[config.kind]
    settings = settings_of(config, family.keys) | family.write(config)
    settings["architectures"] = [family.model_class]
    write_model(folder, settings, remaining, within(prefix, "", family.links(config)))
    if config.mean_pooling:
        final_norm = _take(remaining, norm(f"{prefix}norm", "norm"))
        save_tensors(folder / FINAL_NORM_FILE, final_norm, format="pt")
    preparation = {
        "image_processor_type": family.image_processor,
        "size": {"height": config.image_size, "width": config.image_size},
        "resample": _BICUBIC,
        "do_center_crop": False,
        "image_mean": config.pixel_mean,
        "image_std": config.pixel_std,
    }
    write_json(folder / "preprocessor_config.json", preparation)


def write_extras(folder: Path, remaining: Mapping[str, Any]) -> str:
    """Saves what no stock class holds, in PyTorch's layout, and returns a Markdown list of it."""
    tensors = {}
    for name, value in remaining.items():
        module, _, leaf = name.replace("/", ".").rpartition(".")
        renamed = "weight" if leaf in ("kernel", "scale") else leaf
        tensors[f"{module}.{renamed}"] = np.transpose(value) if leaf == "kernel" else value
    if not tensors:
        return "The stock classes hold every parameter."
    save_tensors(folder / "extras.safetensors", tensors, format="pt")
    listed = "\n".join(f"- `{name}` {list(value.shape)}" for name, value in sorted(tensors.items()))
    return f"extras.safetensors holds what has no stock counterpart:\n\n{listed}"


_TIMM_USAGE = """## In timm

vision/ is the image tower alone. Its config.json gives the size and the pixel statistics.

```python
import timm

tower = timm.create_model("local-dir:FOLDER/vision", pretrained=True).eval()
```

Code that builds its own ViT can load vision/model.safetensors as a state dict.
"""


def _fits_timm(config: VitConfig) -> bool:
    plain = config.class_token and config.absolute_positions
    biased = config.layer_position_bias or config.shared_position_bias
    usual = config.activation == "gelu" and config.norm_epsilon == NORM_EPSILON
    return plain and usual and not biased


def _timm_settings(config: VitConfig) -> dict[str, Any]:
    """timm starts from a named architecture, and `model_args` then replaces its sizes."""
    first_layer = config.mlp_width * (2 if config.gated_mlp else 1)
    return {
        "architecture": "vit_giant_patch14_dinov2" if config.gated_mlp else "vit_base_patch16_224",
        "num_classes": 0,
        "model_args": {
            "img_size": config.image_size,
            "patch_size": config.patch_size,
            "embed_dim": config.width,
            "depth": config.layers,
            "num_heads": config.heads,
            # timm multiplies this by the width and rounds down.
            "mlp_ratio": math.nextafter(first_layer / config.width, math.inf),
            "init_values": config.layer_scale or None,
            "reg_tokens": config.registers,
            "no_embed_class": config.registers > 0,
            "global_pool": "avg" if config.mean_pooling else "token",
        },
        "pretrained_cfg": {
            "input_size": [3, config.image_size, config.image_size],
            "fixed_input_size": True,
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": config.pixel_mean,
            "std": config.pixel_std,
            "num_classes": 0,
        },
    }


def write_timm_tower(folder: Path, config: VitConfig, params: dict[str, Any]) -> None:
    """`params` are a `Vit`'s, flat."""
    if not _fits_timm(config):
        raise UserError(
            "timm's ViT cannot compute this image tower exactly. It takes those that started from "
            "a DINOv2 or a timm-style checkpoint. Use --format transformers."
        )
    # timm's fused layer has a key bias even where the tower has none.
    zeros = np.zeros_like(params["cls"])
    absent = {f"layer_{n}/attention/key/bias": zeros for n in range(config.layers)}
    tensors = to_pytorch(absent | params, timm_links(config, key_bias=True))
    if config.registers:  # timm then keeps positions for the patches only.
        first, tensors["pos_embed"] = np.split(tensors["pos_embed"], [1], axis=1)
        tensors["cls_token"] = tensors["cls_token"] + first
        tensors["reg_token"] = tensors.pop("register_tokens")
    write_json(folder / "config.json", _timm_settings(config))
    save_tensors(folder / "model.safetensors", tensors, format="pt")


def write_timm_export(
    folder: Path, bundle: Bundle, dtype: str, config: VitConfig, prefix: str
) -> None:
    """`config` and `prefix` say which of the bundle's parameters are the tower."""
    flat = flat_params(bundle, dtype)
    own = {name.removeprefix(prefix): x for name, x in flat.items() if name.startswith(prefix)}
    write_timm_tower(folder / "vision", config, own)
    write_description(folder, bundle, flat, _TIMM_USAGE, export="timm")
