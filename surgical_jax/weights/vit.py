"""Reads an image tower's checkpoint, of any family, into a `Vit`."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surgical_jax.nn.vit import BEIT_BASE, Vit, VitConfig
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import (
    LazyParams,
    Link,
    converted,
    from_pytorch,
    norm,
    read_all,
    shapes_of,
    within,
)
from surgical_jax.weights.named_models import PAPER_BEIT, TOWER, fetch, find_named
from surgical_jax.weights.sources import WEIGHT_FILES, find_file, open_tensors, require_file
from surgical_jax.weights.stored_tensors import open_safetensors
from surgical_jax.weights.towers import transformers_layout
from surgical_jax.weights.towers.families import FAMILIES, family_of, unsupported
from surgical_jax.weights.towers.timm_layout import find_timm_tower, timm_links

log = logging.getLogger(__name__)

# Our exports put here the norm that a mean-pooling BEiT has no place for.
FINAL_NORM_FILE = "final_norm.safetensors"


@dataclasses.dataclass(frozen=True)
class _Checkpoint:
    """`place` is a local file, or a folder, bucket or hub name. `settings` may be empty."""

    place: PathLike
    settings: dict[str, Any]
    has_timm_names: bool


def _locate(source: PathLike) -> _Checkpoint:
    named = find_named(source)
    if named and TOWER not in named.uses:
        raise unsupported(source, f"{named.architecture}, which is a whole video model or embedder")
    place = fetch(source)
    if (file := Path(place).expanduser()).is_file():
        if file.name not in WEIGHT_FILES or not file.with_name("config.json").is_file():
            beside = file.with_suffix(".json")
            return _Checkpoint(file, read_json(beside) if beside.is_file() else {}, True)
        place = file.parent
    config = find_file(place, "config.json")
    if config is None and any(find_file(place, name) for name in WEIGHT_FILES):
        return _Checkpoint(place, {}, True)
    settings = read_json(require_file(place, "config.json"))
    timm_model = settings.get("architecture", "")  # Only timm writes this key.
    if timm_model and not timm_model.startswith(("vit_", "deit", "flexivit_")):
        raise unsupported(source, f"timm's {timm_model}")
    released_as_file = named is not None and bool(named.file) and family_of(settings) is None
    return _Checkpoint(place, settings, bool(timm_model) or released_as_file)


def _timm_architecture(source: PathLike, checkpoint: _Checkpoint) -> VitConfig:
    tower = find_timm_tower(open_tensors(checkpoint.place), checkpoint.settings, source)
    config, named = tower.config, find_named(source)
    if named and named.pixels:
        config = dataclasses.replace(config, pixel_mean=named.pixels[0], pixel_std=named.pixels[1])
    if not checkpoint.settings:  # Its tensors cannot show these, so the user should see them.
        log.info(
            "Reading %s%s with %d heads, pixel mean %s and deviation %s.%s",
            f"{tower.prefix}* of " * bool(tower.prefix),
            source,
            config.heads,
            config.pixel_mean,
            config.pixel_std,
            f" Not used: {', '.join(tower.left_out)}." * bool(tower.left_out),
        )
    return config


def read_vit_config(source: PathLike, image_size: int | None = None) -> VitConfig:
    """The checkpoint's architecture, at its own resolution or at `image_size`.

    `source` is a short name from `vidlpro models`, a hub name, a folder or a single file.
    """
    if source == PAPER_BEIT:  # Known, so that the paper's run can be planned with no download.
        config = BEIT_BASE
    elif (checkpoint := _locate(source)).has_timm_names:
        config = _timm_architecture(source, checkpoint)
    else:
        config = transformers_layout.read_architecture(checkpoint.settings, checkpoint.place)
    return dataclasses.replace(config, image_size=image_size or config.image_size)


def vit_links(config: VitConfig) -> list[Link]:
    """Links between `Vit` and the family's model in transformers."""
    return FAMILIES[config.kind].links(config)


def load_vit(
    source: PathLike, config: VitConfig, shapes: Mapping[str, Any], prefix: str
) -> LazyParams:
    """The parameters of the `Vit` whose flat names in `shapes` start with `prefix`."""
    checkpoint = _locate(source)
    tensors = open_tensors(checkpoint.place)
    if checkpoint.has_timm_names:
        tensors = find_timm_tower(tensors, checkpoint.settings, source).tensors
        return from_pytorch(source, within(prefix, "", timm_links(config)), shapes, tensors=tensors)
    # BEiT's self-supervised checkpoints keep their final norm in the head, and have no pooler.
    head_norm = (r"layernorm\.(weight|bias)",) if config.mean_pooling else ()
    loaded = from_pytorch(
        source,
        within(prefix, "", vit_links(config)),
        shapes,
        unused=transformers_layout.UNUSED + head_norm,
        optional=(r"pooler\.layernorm\..*",),
        tensors=transformers_layout.as_saved(tensors, checkpoint.settings, config),
    )
    path = Path(checkpoint.place, FINAL_NORM_FILE).expanduser()
    if config.mean_pooling and path.is_file():
        stored = open_safetensors(path)
        for link in norm(f"{prefix}norm", "norm"):
            loaded[link.ours] = functools.partial(converted, link, stored[link.theirs])
    return loaded


def load_tower(source: PathLike, image_size: int | None = None) -> tuple[VitConfig, trees.Params]:
    """A pretrained image tower on its own, for `Vit(config).apply({"params": params}, ...)`.

    Args:
        source: A short name from `vidlpro models`, a hub name, a folder or a single file.
        image_size: The side of a picture in pixels, if it is not the checkpoint's own.
    """
    config = read_vit_config(source, image_size)
    images = jax.ShapeDtypeStruct((1, config.image_size, config.image_size, 3), np.uint8)
    shapes = shapes_of(Vit(config), images)
    flat = read_all(load_vit(source, config, shapes, ""), shapes)
    for name in shapes.keys() - flat.keys():  # Only a final norm can be absent. It starts plain.
        flat[name] = np.full(shapes[name].shape, name.endswith("scale"), np.float32)
    return config, trees.nest(flat)
