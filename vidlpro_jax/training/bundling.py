"""What a VidLPRO bundle holds beside its weights."""

import dataclasses
from typing import Any, cast

from surgical_jax.reports.training import model_card
from surgical_jax.weights.bundle import Bundle
from surgical_jax.weights.trees import Params
from vidlpro_jax.modeling.model import KIND
from vidlpro_jax.training.build import Blueprint
from vidlpro_jax.weights.description import Description, Matching, Preprocessing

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
    dataset: str = "",
    matching: Matching | None = None,
) -> Bundle:
    """`frames` says how the training records were prepared, so prediction can do the same."""
    config = plan.config
    provenance = dataclasses.replace(
        plan.provenance.trained_on(operations or [], dataset),
        preset=config.preset,
        synthetic=synthetic,
    )
    sizes = {
        "num_frames": plan.frames,
        "image_size": config.data.image_size,
        "text_length": config.data.text_length,
    }
    preprocessing = cast(Preprocessing, _DEFAULT_FRAMES | (frames or {}) | sizes)
    description = Description(plan.model.config, preprocessing, provenance, matching)
    card = model_card("VidLPRO", _USAGE, provenance.backbones, data, scores, synthetic)
    return Bundle(KIND, dataclasses.asdict(description), params, plan.tokenizer, card)
