"""A model's image tower as a folder that timm loads. Writing it needs neither timm nor torch."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import write_json
from surgical_jax.weights.bundle import Bundle, flat_params, save_tensors, write_description
from surgical_jax.weights.mapping import to_pytorch
from surgical_jax.weights.towers.timm_layout import NORM_EPSILON, timm_links

_USAGE = """## In timm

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


def _settings(config: VitConfig) -> dict[str, Any]:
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


def write_tower(folder: Path, config: VitConfig, params: dict[str, Any]) -> None:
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
    write_json(folder / "config.json", _settings(config))
    save_tensors(folder / "model.safetensors", tensors, format="pt")


def write_export(folder: Path, bundle: Bundle, dtype: str, config: VitConfig, prefix: str) -> None:
    """`config` and `prefix` say which of the bundle's parameters are the tower."""
    flat = flat_params(bundle, dtype)
    own = {name.removeprefix(prefix): x for name, x in flat.items() if name.startswith(prefix)}
    write_tower(folder / "vision", config, own)
    write_description(folder, bundle, flat, _USAGE, export="timm")
