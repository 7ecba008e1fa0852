"""ViT and BEiT checkpoints."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike, read_json
from surgical_jax.nn.vit import BEIT_BASE, VitConfig
from surgical_jax.weights.bert import TRANSFORMER_KEYS, config_fields
from surgical_jax.weights.mapping import (
    LazyParams,
    Link,
    converted,
    from_pytorch,
    linear,
    norm,
    within,
)
from surgical_jax.weights.resizing import resize_grid
from surgical_jax.weights.sources import find_file, open_safetensors, read_config

PAPER_BEIT = "microsoft/beit-base-patch16-224-pt22k-ft22k"
# Our exports put here the norm that a mean-pooling BEiT has no place for.
FINAL_NORM_FILE = "final_norm.safetensors"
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
# Task heads, and buffers that older versions saved.
_UNUSED = (
    r"(classifier|lm_head|pooler\.dense)\.(weight|bias)",
    r"embeddings\.mask_token",
    r".*relative_position_index",
)


def read_vit_config(source: PathLike, image_size: int | None = None) -> VitConfig:
    """The checkpoint's architecture, at its own resolution or at `image_size`."""
    if source == PAPER_BEIT:  # Known, so that the paper's run can be planned with no download.
        return dataclasses.replace(BEIT_BASE, image_size=image_size or BEIT_BASE.image_size)
    stored = read_config(source)
    if stored.get("kind") == "vidlpro" or "data_fingerprint" in stored:
        raise UserError(
            f"{source} is a whole model. To use its image tower, run `vidlpro export --model MODEL "
            "--format transformers --out DIR` and name DIR/vision."
        )
    if stored.get("model_type") not in ("vit", "beit"):
        raise UserError(
            f"{source} holds a model of type {stored.get('model_type')!r}. "
            "The image encoder must be a ViT or a BEiT."
        )
    fields = config_fields(stored, VIT_KEYS, source)
    if stored["model_type"] == "beit":
        fields |= {ours: stored.get(*theirs) for ours, theirs in BEIT_KEYS.items()}
    if path := find_file(source, "preprocessor_config.json"):
        keys = {"pixel_mean": "image_mean", "pixel_std": "image_std"}
        found = config_fields(read_json(path), keys, source)
        fields |= {ours: tuple(np.broadcast_to(value, 3).tolist()) for ours, value in found.items()}
    if image_size:
        fields["image_size"] = image_size
    return VitConfig(**fields)


def _position_bias(config: VitConfig, theirs: str) -> Link:
    def resized(table: np.ndarray) -> np.ndarray:
        return np.concatenate([resize_grid(table[:-3], 2 * config.grid - 1, False), table[-3:]])

    name = f"{theirs}relative_position_bias.relative_position_bias_table"
    return Link("position_bias/table", name, resized)


def _layer_links(config: VitConfig) -> list[Link]:
    links = [
        *norm("attention_norm", "layernorm_before"),
        *linear("attention/query", "attention.attention.query"),
        *linear("attention/key", "attention.attention.key", bias=config.kind != "beit"),
        *linear("attention/value", "attention.attention.value"),
        *linear("attention/out", "attention.output.dense"),
        *norm("mlp_norm", "layernorm_after"),
        *linear("mlp/up", "intermediate.dense"),
        *linear("mlp/down", "output.dense"),
    ]
    if config.layer_scale:
        links += [Link("attention_gate", "lambda_1"), Link("mlp_gate", "lambda_2")]
    if config.layer_position_bias:
        links.append(_position_bias(config, "attention.attention."))
    return links


def vit_links(config: VitConfig) -> list[Link]:
    """Links for `Vit`. A mean-pooling BEiT has no counterpart of `norm`, which starts new."""
    size = config.patch_size

    def resized(table: np.ndarray) -> np.ndarray:
        return np.concatenate([table[0, :1], resize_grid(table[0, 1:], config.grid, True)])

    links = [
        Link("cls", "embeddings.cls_token", lambda x: x[0, 0], lambda x: x[None, None]),
        Link(
            "patches/kernel",
            "embeddings.patch_embeddings.projection.weight",
            lambda x: x.transpose(2, 3, 1, 0).reshape(-1, len(x)),
            lambda x: x.reshape(size, size, 3, -1).transpose(3, 2, 0, 1),
        ),
        Link("patches/bias", "embeddings.patch_embeddings.projection.bias"),
        *(norm("pool_norm", "pooler.layernorm") if config.mean_pooling else []),
        *([] if config.mean_pooling else norm("norm", "layernorm")),
    ]
    if config.absolute_positions:
        name = "embeddings.position_embeddings"
        links.append(Link("positions", name, resized, lambda x: x[None]))
    if config.shared_position_bias:
        links.append(_position_bias(config, "encoder."))
    for index in range(config.layers):
        links += within(f"layer_{index}/", f"encoder.layer.{index}.", _layer_links(config))
    return links


def load_vit(
    source: PathLike, config: VitConfig, shapes: Mapping[str, Any], prefix: str
) -> LazyParams:
    """The parameters of the `Vit` whose flat names in `shapes` start with `prefix`."""
    # BEiT's self-supervised checkpoints keep their final norm in the head, and have no pooler.
    head_norm = (r"layernorm\.(weight|bias)",) if config.mean_pooling else ()
    loaded = from_pytorch(
        source,
        within(prefix, "", vit_links(config)),
        shapes,
        prefixes=("vit.", "beit."),
        unused=_UNUSED + head_norm,
        optional=(r"pooler\.layernorm\..*",),
    )
    if config.mean_pooling and Path(source, FINAL_NORM_FILE).is_file():
        stored = open_safetensors(Path(source, FINAL_NORM_FILE))
        for link in norm(f"{prefix}norm", "norm"):
            loaded[link.ours] = functools.partial(converted, link, stored[link.theirs])
    return loaded
