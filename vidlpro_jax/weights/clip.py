"""Reads a whole CLIP model in transformers' layout."""

import dataclasses

import numpy as np

from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.bert import TRANSFORMER_KEYS, config_fields
from surgical_jax.weights.mapping import (
    Link,
    every_layer,
    from_pytorch,
    linear,
    norm,
    read_all,
    shapes_of,
    within,
)
from surgical_jax.weights.sources import read_config
from surgical_jax.weights.towers.links import patch_links, siglip_layer_links
from surgical_jax.weights.towers.transformers_layout import with_stored_pixels
from vidlpro_jax.modeling.clip import Clip, ClipConfig
from vidlpro_jax.weights.siglip import TEXT_SIZE_KEYS, text_tower_links

# What a config.json means by the settings that it leaves out.
_VISION = VitConfig(
    patch_size=32,
    activation="quick_gelu",
    norm_epsilon=1e-5,
    pixel_mean=(0.48145466, 0.4578275, 0.40821073),
    pixel_std=(0.26862954, 0.26130258, 0.27577711),
)
_TEXT = dataclasses.replace(_VISION, width=512, heads=8, mlp_width=2048)
_VISION_KEYS = TRANSFORMER_KEYS | {"image_size": "image_size", "patch_size": "patch_size"}


def read_clip_config(source: PathLike) -> ClipConfig:
    stored = read_config(source)
    # Older files have each section twice, and transformers prefers the second.
    vision, text = (
        (stored.get(f"{part}_config") or {}) | (stored.get(f"{part}_config_dict") or {})
        for part in ("vision", "text")
    )
    tower = dataclasses.replace(_VISION, **config_fields(vision, _VISION_KEYS, source))
    return ClipConfig(
        with_stored_pixels(tower, source),
        dataclasses.replace(_TEXT, **config_fields(text, TRANSFORMER_KEYS, source)),
        **config_fields(text, TEXT_SIZE_KEYS, source),
        **config_fields(stored, {"embedding_size": "projection_dim"}, source),
    )


def clip_links(config: ClipConfig) -> list[Link]:
    patch_kernel, _ = patch_links(config.vision, "embeddings.patch_embedding")
    image = [
        patch_kernel,
        Link("cls", "embeddings.class_embedding"),
        Link("positions", "embeddings.position_embedding.weight"),
        *every_layer(config.vision.layers, "encoder.layers", siglip_layer_links()),
        *norm("norm", "post_layernorm"),
    ]
    return [
        *within("image/", "vision_model.", image),
        *norm("first_norm", "vision_model.pre_layrnorm"),  # Misspelt in the checkpoints.
        *within("text/", "text_model.", text_tower_links(config.text)),
        *linear("image_projection", "visual_projection", bias=False),
        *linear("text_projection", "text_projection", bias=False),
        Link("logit_scale", "logit_scale", np.squeeze),
    ]


def read_clip(source: PathLike) -> tuple[ClipConfig, trees.Params]:
    """The architecture and the parameters of `Clip`, from a hub name or a folder."""
    config = read_clip_config(source)
    size, tokens = config.vision.image_size, np.zeros((1, config.text_length), np.int32)
    inputs = np.zeros((1, 1, size, size, 3), np.uint8), tokens, np.ones(1, np.int32)
    shapes = shapes_of(Clip(config), *inputs)
    readers = from_pytorch(source, clip_links(config), shapes, unused=[r".*\.position_ids"])
    no_patch_bias = {"image/patches/bias": np.zeros(config.vision.width, np.float32)}
    return config, trees.nest(read_all(readers, shapes) | no_patch_bias)
