"""Frames to frozen features, by an image tower or by any model that embeds clips."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from surgical_jax.encoders.encoder import Clip, Encoder, Frame, Preprocessing
from surgical_jax.errors import UserError
from surgical_jax.media.crop import is_blank
from surgical_jax.media.images import ImageLike, read_image, resize_square
from surgical_jax.media.video import Recording
from surgical_jax.nn.compilation import use_compilation_cache
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.prediction import compute_for, ready_to_predict, resolve_dtype
from surgical_jax.nn.vit import Vit, VitConfig
from surgical_jax.storage.cache import Cache
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import restore_dataclass
from surgical_jax.weights.provenance import (
    Provenance,
    backbone_provenance,
    public_name,
    read_provenance,
)
from surgical_jax.weights.vit import load_tower, read_vit_config
from vidlpro_jax.inference.fixed_shapes import embed_clips, run
from vidlpro_jax.inference.model import read_model_config, read_vidlpro
from vidlpro_jax.phases.features import as_stored, without_border
from vidlpro_jax.phases.frame_scores import Layout
from vidlpro_jax.weights.kinds import (
    CLIP,
    OTHER_CHECKPOINT,
    SIGLIP,
    SURGCLIP,
    load_model,
    model_kind,
)

# A tower that was trained on larger pictures is run at this size. Records hold 256 pixels.
_USUAL_SIZE, _LARGEST_SIZE = 224, 256
LAST_BLOCKS, _SUMMARIES, _REGIONS = 4, 5, 16
_FAMILIAR_WIDTH = 512  # Of the user's own features, so many tell whether a frame is familiar.


def regions_of(patches: Any, count: int, xp: Any = jnp) -> Any:
    """The means of `count` groups of like patches, [batch, count, width]. `xp` may be PyTorch.

    Each group grows from the patch that is least like those before, so that a small instrument
    gets one of its own. No label decides them, and so they can be cached.
    """
    unlike = xp.square(patches - patches.mean(1)[:, None]).sum(2)
    # Groups overlap a little, or rounding could move a patch from one to another.
    softness, distances = 0.03 * unlike.mean(1)[:, None, None] + 1e-6, []
    for _ in range(count):
        chosen = (unlike == xp.amax(unlike, 1)[:, None])[..., None]
        seed = (patches * chosen).sum(1) / chosen.sum(1)
        distances.append(xp.square(patches - seed[:, None]).sum(2))
        unlike = xp.minimum(unlike, distances[-1])
    stacked = xp.stack(distances, 1)
    shares = xp.exp((xp.amin(stacked, 1)[:, None] - stacked) / softness)
    shares = shares / shares.sum(1)[:, None]
    return shares @ patches / (shares.sum(2)[..., None] + 1e-6)


class TowerSummary(nn.Module):
    """Of each of the last four blocks: the pooled token, and the patches' mean, range and spread.

    An instrument fills few patches, so it shows more in their extremes than in their mean. Then
    come the last block's `regions`, if any.
    """

    config: VitConfig
    compute: Compute = Compute()
    regions: int = 0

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
        if self.regions:
            parts.append(regions_of(patches, self.regions).reshape(len(x), -1))
        return jnp.concatenate(parts, axis=-1)


class Backbone(Encoder):
    """It sees one frame at a time. `description` and `params` are what a bundle keeps of it."""

    vector_type = np.float16
    # As `vidlpro prepare` stores frames by default, so that `embed` gives the features of `fit`.
    preprocessing = Preprocessing(short_side=256, folder_fps=1.0)

    def __init__(
        self, description: dict[str, Any], params: trees.Params, provenance: Provenance, dtype: str
    ) -> None:
        self.description, self.params, self.provenance = description, params, provenance
        self.fingerprint, self.width = description["fingerprint"], description["width"]
        self.dtype, self.synthetic = resolve_dtype(dtype), provenance.synthetic

    @property
    def layout(self) -> Layout:
        return Layout(self.width, self.width, self.width)

    def with_regions(self) -> "Backbone":
        """One whose features also serve attention, if it has patches. They are twice as large."""
        return self

    def reading(self, preprocessing: Preprocessing) -> "Backbone":
        """The same network, for frames that were stored in another way."""
        other = copy.copy(self)
        other.preprocessing = preprocessing
        return other

    def _stored(self, frame: Frame) -> Frame:
        settings = self.preprocessing
        return None if frame is None else as_stored(frame, settings.short_side, settings.crop)

    def read(self, recording: Recording, times_ms: np.ndarray) -> tuple[Iterator[Frame], None]:
        """Frames are read at full size, and so are prepared exactly as a stream's frames are."""
        return map(self._stored, recording.frames(times_ms)), None

    def picture(self, frame: np.ndarray) -> Frame:
        return None if is_blank(frame) else without_border(frame)

    def _embed_one(self, picture: np.ndarray) -> np.ndarray:
        return self.embed([[picture]])[0]

    def live(self, frame: ImageLike | None) -> np.ndarray:
        """What `encode` would give of this frame of a recording: NaN if it is blank or lost."""
        stored = None if frame is None else self._stored(read_image(frame))
        if stored is None or (picture := self.picture(stored)) is None:
            return np.full(self.width, np.nan, self.vector_type)
        return self._embed_one(picture).astype(self.vector_type)


class _Tower(Backbone):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        config = restore_dataclass(VitConfig, self.description["tower"])
        self.regions, self._size = self.description.get("regions", 0), config.image_size
        self._network = TowerSummary(config, compute_for(self.dtype), self.regions)
        self._on_device = functools.cache(lambda: ready_to_predict(self.params, self.dtype))

    @property
    def layout(self) -> Layout:
        token = self._network.config.width
        return Layout(self.width - self.regions * token, _SUMMARIES * token, token)

    def with_regions(self) -> Backbone:
        config = self._network.config
        count = min(_REGIONS, config.grid**2)
        wider: dict[str, Any] = {"regions": count, "width": self.width + count * config.width}
        wider["fingerprint"] = f"{self.fingerprint}-{count}"
        return _Tower(self.description | wider, self.params, self.provenance, self.dtype)

    def embed(self, clips: Iterable[Clip]) -> np.ndarray:
        squares = (resize_square(frame, self._size)[None] for [frame] in clips)
        return np.concatenate([*embed_clips(self._network, self._on_device(), squares)])

    def _embed_one(self, picture: np.ndarray) -> np.ndarray:
        """On an accelerator, `embed` would pad it to a whole batch."""
        clips = resize_square(picture, self._size)[None, None]
        return np.asarray(run(self._network, "embed_video", self._on_device(), clips))[0]


class _OtherLabs(Backbone):
    """A model of clips and texts, which a bundle names and does not hold.

    A bundle gets shared, so it is the user's cache that knows where a local one lies.
    """

    def __init__(self, source: str, dtype: str) -> None:
        self._model = model = load_model(source, dtype)
        name = {"name": Path(source).name, "embedder": public_name(source)}
        if Path(source).exists():
            with contextlib.suppress(OSError):
                Cache().put("places", model.fingerprint, str(Path(source).resolve()))
        description = name | {"width": model.width, "fingerprint": model.fingerprint}
        super().__init__(description, {}, model.provenance, dtype)

    def embed(self, clips: Iterable[Clip]) -> np.ndarray:
        return self._model.embed(clips)


class GivenFeatures(Backbone):
    """Stands for the user's own backbone, of which only the features' width and rate are known."""

    vector_type = np.float32

    @classmethod
    def of(cls, width: int, fps: float) -> "GivenFeatures":
        description = {"name": "your own features", "width": width, "features_fps": fps}
        description["fingerprint"] = f"given-{width}"
        return cls(description, {}, Provenance(backbones=("the user's own features",)), "float32")

    @property
    def layout(self) -> Layout:
        return Layout(self.width, self.width, min(self.width, _FAMILIAR_WIDTH))

    def refusal(self) -> UserError:
        return UserError(
            "This phase model was fitted with --features, and cannot read a video. Give it a .npy "
            f"or .npz file of [frames, {self.width}] from the backbone that made those features."
        )

    def read(self, recording: Recording, times_ms: np.ndarray) -> tuple[Iterator[Frame], None]:
        raise self.refusal()

    def embed(self, clips: Iterable[Clip]) -> np.ndarray:
        raise self.refusal()

    def live(self, frame: Any) -> np.ndarray:
        """Takes a frame's features in place of its picture."""
        if frame is not None and np.shape(frame) != (self.width,):
            raise self.refusal()
        is_usable = frame is not None and np.isfinite(frame).all()
        return np.full(self.width, frame if is_usable else np.nan, self.vector_type)


def _new_tower(
    name: str, config: VitConfig, tower: trees.Params, provenance: Provenance, dtype: str
) -> Backbone:
    params, stored = {"tower": tower}, dataclasses.asdict(config)
    # Towers that share their weights may still differ in how they normalise the pixels.
    settings = np.frombuffer(repr(sorted(stored.items())).encode(), np.uint8)
    description = {
        "name": name,
        "tower": stored,
        "width": min(config.layers, LAST_BLOCKS) * _SUMMARIES * config.width,
        "fingerprint": trees.fingerprint(params | {"settings": settings}),
    }
    return _Tower(description, params, provenance, dtype)


def load_backbone(source: PathLike, dtype: str = "auto") -> Backbone:
    """From an image tower's name or folder, a VidLPRO run, or a model that embeds clips."""
    use_compilation_cache()
    path, kind = Path(source).expanduser(), model_kind(source)
    name = public_name(source)
    if kind == "vidlpro":
        # On one frame, VidLPRO's video encoder is its image tower.
        bundle = read_vidlpro(source)
        config, params = read_model_config(bundle).vision, bundle.params["video"]["image"]
        return _new_tower(name, config, params, read_provenance(bundle.config["training"]), dtype)
    if kind in (SURGCLIP, CLIP):
        return _OtherLabs(str(path.resolve()) if path.exists() else str(source), dtype)
    if kind not in ("", OTHER_CHECKPOINT, SIGLIP):
        raise UserError(
            f"{source} is a {kind} model. As the backbone, name an image tower, a VidLPRO model "
            "or one of `vidlpro models`."
        )
    own = read_vit_config(source)
    size = _USUAL_SIZE // own.patch_size * own.patch_size
    config, params = load_tower(source, size if own.image_size > _LARGEST_SIZE else None)
    return _new_tower(name, config, params, backbone_provenance(source), dtype)


def restore_backbone(
    description: Mapping[str, Any],
    params: trees.Params,
    provenance: Provenance,
    dtype: str = "auto",
) -> Backbone:
    """A bundle holds a tower whole. It holds only the name of any other model."""
    use_compilation_cache()
    if "tower" in description:
        return _Tower(dict(description), params, provenance, dtype)
    if "features_fps" in description:
        return GivenFeatures(dict(description), params, provenance, "float32")
    place = Cache().get("places", description["fingerprint"])
    source = place if place and Path(place).exists() else description["embedder"]
    try:
        backbone = _OtherLabs(source, dtype)
    except UserError as error:
        raise UserError(
            f"This phase model needs its backbone, {source}. If that is on this machine, use the "
            f"model once from the folder that holds it, which is then remembered. {error}"
        ) from error
    if backbone.fingerprint != description["fingerprint"]:
        raise UserError(
            f"{source} has other weights than when this phase model was fitted. Put the old ones "
            "back, or run `vidlpro fit` again."
        )
    backbone.synthetic = provenance.synthetic
    return backbone
