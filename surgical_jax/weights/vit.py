"""Reads an image tower's checkpoint, of any family, into a `Vit`."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.nn.vit import BEIT_BASE, Vit, VitConfig
from surgical_jax.weights import trees
from surgical_jax.weights.bert import config_fields
from surgical_jax.weights.mapping import LazyParams, Link, converted, from_pytorch, norm, within
from surgical_jax.weights.sources import open_safetensors, read_config
from surgical_jax.weights.towers.families import FAMILIES, family_of
from surgical_jax.weights.towers.pixels import with_stored_pixels

PAPER_BEIT = "microsoft/beit-base-patch16-224-pt22k-ft22k"
# Our exports put here the norm that a mean-pooling BEiT has no place for.
FINAL_NORM_FILE = "final_norm.safetensors"
# Task heads, SigLIP's text side, and buffers that older versions saved.
_UNUSED = (
    r"(classifier|lm_head|pooler\.dense)\.(weight|bias)",
    r"(decoder|text_model)\..*|logit_(scale|bias)",
    r"embeddings\.(mask_token|position_ids)",
    r".*relative_position_index",
)


def _side(size: int | list[int], source: PathLike) -> int:
    sides = {size} if isinstance(size, int) else set(size)
    if len(sides) != 1:
        raise UserError(f"{source} has images or patches of {size} pixels. They must be square.")
    return sides.pop()


def _stored_config(source: PathLike) -> VitConfig:
    stored = read_config(source)
    if stored.get("kind") == "vidlpro" or "data_fingerprint" in stored:
        raise UserError(
            f"{source} is a whole model. To use its image tower, run `vidlpro export --model MODEL "
            "--format transformers --out DIR` and name DIR/vision."
        )
    family = family_of(stored)
    if family is None:
        raise UserError(
            f"{source} holds a model of type {stored.get('model_type')!r}. The image encoder must "
            f"be one of: {', '.join(family.name for family in FAMILIES.values())}."
        )
    stored = stored.get("vision_config") or stored
    fields = dataclasses.asdict(family.defaults) | config_fields(stored, family.keys, source)
    fields |= family.read(stored) | {"kind": family.defaults.kind}
    size, patch = (_side(fields[key], source) for key in ("image_size", "patch_size"))
    # SigLIP so400m is stored with 384 pixels, of which its patches of 14 cover 378.
    fields |= {"image_size": size // patch * patch, "patch_size": patch}
    return with_stored_pixels(VitConfig(**fields), source)


def read_vit_config(source: PathLike, image_size: int | None = None) -> VitConfig:
    """The checkpoint's architecture, at its own resolution or at `image_size`."""
    # The paper's BEiT is known, so that its run can be planned with no download.
    config = BEIT_BASE if source == PAPER_BEIT else _stored_config(source)
    return dataclasses.replace(config, image_size=image_size or config.image_size)


def vit_links(config: VitConfig) -> list[Link]:
    """Links between `Vit` and the family's model in transformers."""
    return FAMILIES[config.kind].links(config)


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
        prefixes=FAMILIES[config.kind].prefixes,
        unused=_UNUSED + head_norm,
        optional=(r"pooler\.layernorm\..*",),
    )
    if config.mean_pooling and Path(source, FINAL_NORM_FILE).is_file():
        stored = open_safetensors(Path(source, FINAL_NORM_FILE))
        for link in norm(f"{prefix}norm", "norm"):
            loaded[link.ours] = functools.partial(converted, link, stored[link.theirs])
    return loaded


def load_tower(source: PathLike, image_size: int | None = None) -> tuple[VitConfig, trees.Params]:
    """A pretrained image tower on its own, for `Vit(config).apply({"params": params}, ...)`."""
    config = read_vit_config(source, image_size)
    images = jax.ShapeDtypeStruct((1, config.image_size, config.image_size, 3), np.uint8)
    shapes = trees.flatten(jax.eval_shape(Vit(config).init, jax.random.key(0), images)["params"])
    flat = {name: read() for name, read in load_vit(source, config, shapes, "").items()}
    for name in shapes.keys() - flat.keys():  # Only a final norm can be absent. It starts plain.
        flat[name] = np.full(shapes[name].shape, name.endswith("scale"), np.float32)
    return config, trees.nest(flat)
