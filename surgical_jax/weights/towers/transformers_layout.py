"""Image towers as transformers saves them: a config.json, and tensors under its names."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights.bert import config_fields
from surgical_jax.weights.sources import find_file
from surgical_jax.weights.stored_tensors import StoredTensor
from surgical_jax.weights.towers.families import FAMILIES, family_of, unsupported


def with_stored_pixels(config: VitConfig, source: PathLike) -> VitConfig:
    """The config with the mean and deviation that reproduce the checkpoint's image processor."""
    if path := find_file(source, "preprocessor_config.json"):
        stored = read_json(path)
    elif path := find_file(source, "processor_config.json"):
        stored = read_json(path).get("image_processor", {})
    else:
        return config
    stored = {key: value for key, value in stored.items() if value is not None}
    mean = stored.get("image_mean", config.pixel_mean)
    deviation = stored.get("image_std", config.pixel_std)
    if not stored.get("do_normalize", True):
        mean, deviation = 0.0, 1.0
    # `Vit` always divides by 255, so any other factor is folded into the statistics.
    white = 255 * (stored.get("rescale_factor", 1 / 255) if stored.get("do_rescale", True) else 1)
    if math.isclose(white, 1, rel_tol=1e-6):
        white = 1
    mean, deviation = (tuple((np.broadcast_to(x, 3) / white).tolist()) for x in (mean, deviation))
    return dataclasses.replace(config, pixel_mean=mean, pixel_std=deviation)


# Task heads, SigLIP's text side, and buffers that older versions saved.
UNUSED = (
    r"(classifier|lm_head|pooler\.dense)\.(weight|bias)",
    r"(decoder|decode_head|auxiliary_head|fpn\d?|text_model)\..*|logit_(scale|bias)",
    r"embeddings\.(mask_token|position_ids)",
    r".*relative_position_index",
)


def _side(size: int | list[int], source: PathLike) -> int:
    sides = {size} if isinstance(size, int) else set(size)
    if len(sides) != 1:
        raise UserError(f"{source} has images or patches of {size} pixels. They must be square.")
    return sides.pop()


def read_architecture(stored: Mapping[str, Any], source: PathLike) -> VitConfig:
    """`stored` is the checkpoint's config.json."""
    if stored.get("kind") == "vidlpro" or "data_fingerprint" in stored:
        raise UserError(
            f"{source} is a whole model. To use its image tower, run `vidlpro export --model MODEL "
            "--format transformers --out DIR` and name DIR/vision."
        )
    family = family_of(stored)
    if family is None:
        raise unsupported(source, f"a model of type {stored.get('model_type')!r}")
    tower = stored.get("vision_config") or stored
    fields = dataclasses.asdict(family.defaults) | config_fields(tower, family.keys, source)
    fields |= family.read(tower) | {"kind": family.defaults.kind}
    size, patch = (_side(fields[key], source) for key in ("image_size", "patch_size"))
    # SigLIP so400m is stored with 384 pixels, of which its patches of 14 cover 378.
    fields |= {"image_size": size // patch * patch, "patch_size": patch}
    return with_stored_pixels(VitConfig(**fields), source)


def _stacked(first: StoredTensor, second: StoredTensor) -> StoredTensor:
    shape = (first.shape[0] + second.shape[0], *first.shape[1:])
    return StoredTensor(shape, lambda: np.concatenate([first.read(), second.read()]))


def as_saved(
    tensors: Mapping[str, StoredTensor], stored: Mapping[str, Any], config: VitConfig
) -> dict[str, StoredTensor]:
    """The tensors as `save_pretrained` writes them, from any spelling that transformers reads."""
    family, saved = FAMILIES[config.kind], {}
    for name, tensor in tensors.items():
        for prefix in family.prefixes:
            name = name.removeprefix(prefix)
        for spelling in family.live_names:
            name = re.sub(*spelling, name)
        saved[name] = tensor
    for gate in [name for name in saved if ".gate_proj." in name]:
        if (up := gate.replace("gate_proj", "up_proj")) in saved:
            saved[gate.replace("gate_proj", "weights_in")] = _stacked(
                saved.pop(gate), saved.pop(up)
            )
    if not stored.get("qkv_bias", True):
        zeros = StoredTensor((config.width,), lambda: np.zeros(config.width, np.float32))
        biases = [link.theirs for link in family.links(config) if link.ours.endswith("/bias")]
        saved = {name: zeros for name in biases if ".attention.attention." in name} | saved
    return saved
