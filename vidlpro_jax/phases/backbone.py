"""Frames to frozen features, by an image tower or by any model that embeds clips."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from surgical_jax.errors import UserError
from surgical_jax.media.images import resize_square
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.prediction import compute_for, ready_to_predict, resolve_dtype
from surgical_jax.nn.vit import Vit, VitConfig
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import restore_dataclass
from surgical_jax.weights.provenance import Provenance, backbone_provenance, read_provenance
from surgical_jax.weights.vit import load_tower, read_vit_config
from vidlpro_jax.inference.fixed_shapes import embed_clips, run
from vidlpro_jax.inference.loading import load_embedder
from vidlpro_jax.inference.model import read_model_config, read_vidlpro
from vidlpro_jax.weights.kinds import CLIP, OTHER_CHECKPOINT, SIGLIP, SURGCLIP, model_kind

# A tower that was trained on larger pictures is run at this size. Records hold 256 pixels.
_USUAL_SIZE, _LARGEST_SIZE = 224, 256
LAST_BLOCKS, _SUMMARIES = 4, 5
_EMBEDDER_FRAMES = 128  # In one call.


class TowerSummary(nn.Module):
    """Of each of the last four blocks: the pooled token, and the patches' mean, range and spread.

    An instrument fills few patches, so it shows more in their extremes than in their mean.
    """

    config: VitConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        self.tower = Vit(self.config, self.compute)

    def embed_video(self, clips: UInt8[Array, "batch 1 size size 3"]) -> Float[Array, "batch n"]:
        x, parts = self.tower.embed(clips[:, 0]), []
        for index in range(self.config.layers):
            x = self.tower.block(index, x)
            if index >= self.config.layers - LAST_BLOCKS:
                patches = self.tower.finish(x)[:, self.config.prefix_tokens :].astype(jnp.float32)
                parts.append(self.tower.pooled(x).astype(jnp.float32))
                parts += [patches.mean(1), patches.max(1), patches.min(1), patches.std(1)]
        return jnp.concatenate(parts, axis=-1)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """`description` and `params` are what a bundle keeps of it.

    `embed` gives a vector for each uint8 picture, reading them lazily and in batches. `embed_one`
    does a single picture's work alone.
    """

    description: dict[str, Any]
    params: trees.Params
    embed: Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]
    embed_one: Callable[[np.ndarray], np.ndarray]
    dtype: str | None = None

    @property
    def fingerprint(self) -> str:
        return str(self.description["fingerprint"])

    @property
    def width(self) -> int:
        return int(self.description["width"])


def _tower(description: dict[str, Any], params: trees.Params, dtype: str) -> Backbone:
    config = restore_dataclass(VitConfig, description["tower"])
    network = TowerSummary(config, compute_for(dtype))
    on_device = functools.cache(lambda: ready_to_predict(params, dtype))

    def as_clip(frame: np.ndarray) -> np.ndarray:
        return resize_square(frame, config.image_size)[None]

    def embed(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for batch in embed_clips(network, on_device(), map(as_clip, frames)):
            yield from batch

    def embed_one(frame: np.ndarray) -> np.ndarray:
        return np.asarray(run(network, "embed_video", on_device(), as_clip(frame)[None]))[0]

    return Backbone(description, params, embed, embed_one, resolve_dtype(dtype))


def _new_tower(name: str, config: VitConfig, tower: trees.Params, dtype: str) -> Backbone:
    params, stored = {"tower": tower}, dataclasses.asdict(config)
    # Towers that share their weights may still differ in how they normalise the pixels.
    settings = np.frombuffer(repr(sorted(stored.items())).encode(), np.uint8)
    description = {
        "name": name,
        "tower": stored,
        "width": min(config.layers, LAST_BLOCKS) * _SUMMARIES * config.width,
        "fingerprint": trees.fingerprint(params | {"settings": settings}),
    }
    return _tower(description, params, dtype)


def _embedder(source: str, dtype: str) -> tuple[Backbone, Provenance]:
    model = load_embedder(source, dtype)

    def embed(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        clips = ([frame] for frame in frames)
        while some := list(itertools.islice(clips, _EMBEDDER_FRAMES)):
            yield from model.embed_videos(some)

    description = {
        "name": Path(source).name,
        "embedder": source,
        "width": model.embedding_size,
        "fingerprint": model.fingerprint,
    }
    backbone = Backbone(description, {}, embed, lambda frame: next(embed([frame])), model.dtype)
    return backbone, model.provenance


def load_backbone(source: PathLike, dtype: str = "auto") -> tuple[Backbone, Provenance]:
    """From an image tower's name or folder, a VidLPRO run, or a model that embeds clips."""
    use_compilation_cache()
    path, kind = Path(source).expanduser(), model_kind(source)
    name = path.resolve().name if path.exists() else str(source)
    if kind == "vidlpro":
        # On one frame, VidLPRO's video encoder is its image tower.
        bundle = read_vidlpro(source)
        config, params = read_model_config(bundle).vision, bundle.params["video"]["image"]
        return _new_tower(name, config, params, dtype), read_provenance(bundle.config["training"])
    if kind in (SURGCLIP, CLIP):
        return _embedder(str(path.resolve()) if path.exists() else str(source), dtype)
    if kind not in ("", OTHER_CHECKPOINT, SIGLIP):
        raise UserError(
            f"{source} is a {kind} model. As the backbone, name an image tower, a VidLPRO model "
            "or one of `vidlpro models`."
        )
    own = read_vit_config(source)
    size = _USUAL_SIZE // own.patch_size * own.patch_size
    config, params = load_tower(source, size if own.image_size > _LARGEST_SIZE else None)
    return _new_tower(name, config, params, dtype), backbone_provenance(source)


def restore_backbone(
    description: Mapping[str, Any], params: trees.Params, dtype: str = "auto"
) -> Backbone:
    """A bundle holds a tower whole. It holds only the name of any other model."""
    use_compilation_cache()
    if "tower" in description:
        return _tower(dict(description), params, dtype)
    source = description["embedder"]
    try:
        backbone, _ = _embedder(source, dtype)
    except UserError as error:
        raise UserError(f"This phase model needs its backbone, {source}. {error}") from error
    if backbone.fingerprint != description["fingerprint"]:
        raise UserError(
            f"{source} has other weights than when this phase model was fitted. Put the old ones "
            "back, or run `vidlpro fit` again."
        )
    return backbone
