"""A VidLPRO run's video encoder, as the eye of PitVQA++."""

import dataclasses
from pathlib import Path

from pitvqa_jax.modeling.model import VideoConfig
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights import bundle
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.provenance import Provenance, public_name, read_provenance
from surgical_jax.weights.sources import find_file

_KIND = "vidlpro"


@dataclasses.dataclass(frozen=True)
class VidlproEye:
    source: PathLike
    vision: VitConfig
    video: VideoConfig
    provenance: Provenance

    def weights(self, video: VideoConfig) -> LazyParams:
        """For a model with this `video`. If it is not the run's own, only the image tower."""
        theirs, ours = "video/image/", video.tower
        if video == self.video and video.frames > 1:
            theirs, ours = "video/", "vision/"
        return {
            ours + name.removeprefix(theirs): tensor.as_float32
            for name, tensor in bundle.open_bundle_tensors(self.source).items()
            if name.startswith(theirs)
        }


def find_vidlpro_eye(source: PathLike) -> VidlproEye | None:
    """None unless `source` is the folder of a VidLPRO run or bundle."""
    if not (source and (is_bucket(source) or Path(source).expanduser().is_dir())):
        return None
    path = find_file(bundle.locate_bundle(source), "config.json")
    if not path or read_json(path).get("kind") != _KIND:
        return None
    stored = bundle.read_bundle_config(source, _KIND)
    seen = read_provenance(stored["training"])
    return VidlproEye(
        source,
        bundle.restore_description(VitConfig, stored["model"]["vision"], source),
        bundle.restore_description(VideoConfig, stored["model"], source),
        dataclasses.replace(seen, backbones=(*seen.backbones, public_name(source))),
    )
