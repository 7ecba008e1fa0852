"""What a VidLPRO bundle holds beside its weights."""

import dataclasses
from pathlib import Path
from typing import Any

from surgical_jax.reports.training import model_card
from surgical_jax.weights.bundle import Bundle, read_bundle_config
from surgical_jax.weights.trees import Params
from vidlpro_jax.modeling.model import KIND
from vidlpro_jax.training.build import Blueprint

_USAGE = (
    'import vidlpro_jax\n\nmodel = vidlpro_jax.load("FOLDER")\nmodel.embed_videos(["clip.mp4"])'
)
# How `prepare` stores frames by default.
_DEFAULT_FRAMES = {
    "short_side": 256,
    "fps": 1.0,
    "max_frames": 45,
    "crop": False,
    "clip_seconds": 45.0,
}


def make_bundle(
    plan: Blueprint,
    params: Params,
    *,
    frames: dict[str, Any] | None = None,
    operations: list[str] | None = None,
    synthetic: bool = False,
    data: str = "None: these are the converted backbones, and the new parameters are untrained.",
    scores: str = "None.",
) -> Bundle:
    """`frames` says how the training records were prepared, so prediction can do the same."""
    config = plan.config
    sources = [config.model.vision_init, config.model.text_init]
    sources = [Path(name).name if Path(name).is_dir() else name for name in sources if name]
    seen = set(operations or [])
    if config.train.init_from:
        earlier = read_bundle_config(config.train.init_from, KIND)["training"]
        sources, seen = earlier["backbones"], seen | set(earlier["operations"])
    stored = {
        "model": dataclasses.asdict(plan.model.config),
        "preprocessing": _DEFAULT_FRAMES
        | (frames or {})
        | {
            "num_frames": plan.frames,
            "image_size": config.data.image_size,
            "text_length": config.data.text_length,
        },
        "training": {
            "preset": config.preset,
            "backbones": sources,
            "operations": sorted(seen),
            "synthetic": synthetic,
        },
    }
    card = model_card("VidLPRO", _USAGE, sources, data, scores, synthetic)
    return Bundle(KIND, stored, params, plan.tokenizer, card)
