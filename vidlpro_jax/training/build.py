"""From a run's config to its model, tokenizer and objective. No records are needed."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.vit import VitConfig
from surgical_jax.operations import Footage
from surgical_jax.reports.training import model_card
from surgical_jax.training.objective import Batch, Objective
from surgical_jax.training.recipe import check_range, compute_settings
from surgical_jax.weights import bundle
from surgical_jax.weights.bundle import Bundle
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.provenance import Provenance, backbone_provenance, combined
from surgical_jax.weights.tokenizer import Tokenizer, load_tokenizer, word_tokenizer
from surgical_jax.weights.trees import Params
from surgical_jax.weights.vit import read_vit_config
from vidlpro_jax.modeling.masking import MaskingConfig
from vidlpro_jax.modeling.model import KIND, ModelConfig, VidLPRO
from vidlpro_jax.modeling.objective import TEMPERATURE_RANGE, Pretraining, make_objective
from vidlpro_jax.training.run_config import VidLproRunConfig
from vidlpro_jax.weights.convert import load_backbones, load_bundle_weights, read_bert_config
from vidlpro_jax.weights.description import Description, Matching, read_description

_RANDOM_TEXT_POSITIONS = 256


@dataclasses.dataclass(frozen=True)
class Blueprint:
    config: VidLproRunConfig
    model: VidLPRO
    tokenizer: Tokenizer
    settings: Pretraining
    provenance: Provenance = dataclasses.field(default_factory=Provenance)  # Before this run.

    @property
    def objective(self) -> Objective:
        return make_objective(self.model, self.settings)

    @property
    def frames(self) -> int:
        return 1 if self.settings.single_frames else self.config.data.frames

    def batch_shapes(self) -> Batch:
        rows, size = self.config.train.batch_size, self.config.data.image_size
        return {
            "clips": jax.ShapeDtypeStruct((rows, self.frames, size, size, 3), np.uint8),
            "tokens": jax.ShapeDtypeStruct((rows, self.config.data.text_length), np.int32),
            "lengths": jax.ShapeDtypeStruct((rows,), np.int32),
        }

    def pretrained(self) -> LazyParams:
        config = self.config
        if config.train.init_from:
            return load_bundle_weights(self.model.config, config.train.init_from)
        return load_backbones(self.model.config, config.model.vision_init, config.model.text_init)


def _check(config: VidLproRunConfig) -> None:
    if config.train.batch_size < 2:
        raise UserError(
            "train.batch_size must be at least 2: the contrastive and matching losses compare "
            "each clip with another clip's caption."
        )
    for key in (
        "data.frames",
        "model.embedding_size",
        *(f"model.random.{k}" for k in config.model.random),
    ):
        check_range(config, key, 1)
    for key in (
        "loss.vtc_weight",
        "loss.vtm_weight",
        "loss.mlm_weight",
        "model.fit_projections",
        "model.time_focus",
        "optimizer.head_rate_scale",
        "optimizer.new_layer_rate_scale",
    ):
        check_range(config, key, 0)
    for key in ("data.colour_jitter", "data.label_as_caption", "loss.mask_rate"):
        check_range(config, key, 0, 1)
    check_range(config, "model.patch_drop", 0, 0.9)
    check_range(config, "data.min_crop_area", 0.01, 1)
    check_range(config, "data.window_seconds", 0.01, 600)
    check_range(config, "loss.temperature", *TEMPERATURE_RANGE)
    if config.model.dropout is not None:
        check_range(config, "model.dropout", 0, 0.9)


def _from_backbones(
    config: VidLproRunConfig, captions: Iterable[str]
) -> tuple[ModelConfig, Tokenizer]:
    chosen, small = config.model, config.model.random
    sizes: dict[str, Any] = {
        "width": small.width,
        "heads": small.heads,
        "mlp_width": 4 * small.width,
    }
    if chosen.vision_init:
        vision = read_vit_config(chosen.vision_init, config.data.image_size)
    else:
        vision = VitConfig(
            image_size=config.data.image_size,
            patch_size=small.patch_size,
            layers=small.vision_layers,
            **sizes,
        )
    if chosen.vision_layers is not None:
        check_range(config, "model.vision_layers", 1)
        vision = dataclasses.replace(vision, layers=min(chosen.vision_layers, vision.layers))
    if chosen.text_init:
        text, tokenizer = read_bert_config(chosen.text_init), load_tokenizer(chosen.text_init)
    else:
        tokenizer = word_tokenizer(captions)
        positions = max(_RANDOM_TEXT_POSITIONS, config.data.text_length)
        text = BertConfig(
            len(tokenizer), layers=small.text_layers, max_positions=positions, **sizes
        )
    model = ModelConfig(
        vision,
        text,
        frames=config.data.frames,
        first_time_layer=chosen.frozen_vision_layers,
        fusion_layers=chosen.fusion_layers,
        embedding_size=chosen.embedding_size,
        pooling=chosen.pooling,
        temperature=config.loss.temperature,
        time_focus=chosen.time_focus,
    )
    return model, tokenizer


def _from_bundle(config: VidLproRunConfig) -> tuple[ModelConfig, Tokenizer]:
    source = config.train.init_from
    model = read_description(source).model
    # A trained frame embedding must stay at its layer, even if lower layers now train too.
    trained = bundle.open_bundle_tensors(source)["video/frame_embedding"].read().any()
    embedding_layer = model.frame_embedding_layer or model.first_time_layer
    model = dataclasses.replace(
        model,
        vision=dataclasses.replace(model.vision, image_size=config.data.image_size),
        frames=config.data.frames,
        first_time_layer=min(model.first_time_layer, config.model.frozen_vision_layers),
        temperature=config.loss.temperature,
        frame_embedding_layer=embedding_layer if trained else None,
    )
    return model, load_tokenizer(bundle.locate_bundle(source))


def _provenance(config: VidLproRunConfig) -> Provenance:
    if config.train.init_from:
        return read_description(config.train.init_from).training
    sources = filter(None, (config.model.vision_init, config.model.text_init))
    return combined(map(backbone_provenance, sources))


def _with_dropout(model: ModelConfig, rate: float) -> ModelConfig:
    return dataclasses.replace(
        model,
        vision=dataclasses.replace(
            model.vision, dropout=0.0, attention_dropout=0.0, drop_path=rate
        ),
        text=dataclasses.replace(model.text, dropout=rate, attention_dropout=rate),
    )


def blueprint(
    config: VidLproRunConfig, captions: Iterable[str] = (), single_frames: bool = False
) -> Blueprint:
    """`captions` are read only to make a tokenizer for a text backbone that starts at random."""
    _check(config)
    resumed = config.train.init_from
    model, tokenizer = _from_bundle(config) if resumed else _from_backbones(config, captions)
    if config.model.dropout is not None:
        model = _with_dropout(model, config.model.dropout)
    check_range(config, "data.text_length", 3, model.text.max_positions)
    for part, layers in (("vision", model.vision.layers), ("text", model.text.layers)):
        # A bundle may have fewer layers than the preset's own backbones. All are then frozen.
        check_range(config, f"model.frozen_{part}_layers", 0, math.inf if resumed else layers)
    if config.model.fit_projections:
        check_range(config, "model.embedding_size", 1, min(model.vision.width, model.text.width))
    if len(tokenizer) > model.text.vocabulary:
        raise UserError(
            f"The tokenizer has {len(tokenizer)} words and the text backbone only "
            f"{model.text.vocabulary}. They must come from the same model."
        )
    masking = MaskingConfig(
        config.loss.mask_rate,
        len(tokenizer),
        tokenizer.token_id("[MASK]"),
        tuple(tokenizer.special_ids()),
    )
    settings = Pretraining(
        masking,
        vtc_weight=config.loss.vtc_weight,
        vtm_weight=config.loss.vtm_weight,
        mlm_weight=config.loss.mlm_weight,
        learn_temperature=config.loss.learn_temperature,
        hard_negatives=config.loss.hard_negatives,
        frozen_vision_layers=config.model.frozen_vision_layers,
        frozen_text_layers=config.model.frozen_text_layers,
        single_frames=single_frames or config.data.frames == 1,
        patch_drop=config.model.patch_drop,
        head_rate_scale=config.optimizer.head_rate_scale,
        new_layer_rate_scale=config.optimizer.new_layer_rate_scale,
        # Layers that are added to a trained model must not change it at first.
        time_gate=0.0 if resumed else config.model.time_gate,
        micro_batches=config.train.micro_batches,
        pooled_means=config.recipe_version == 1,
    )
    network = VidLPRO(model, compute_settings(config))
    return Blueprint(config, network, tokenizer, settings, _provenance(config))


def open_weights(config: VidLproRunConfig) -> LazyParams:
    return blueprint(config).pretrained()


def objective_and_batch(config: VidLproRunConfig) -> tuple[Objective, Batch]:
    plan = blueprint(config)
    return plan.objective, plan.batch_shapes()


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
    operations: Footage | None = None,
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
    preprocessing = _DEFAULT_FRAMES | (frames or {}) | sizes
    description = Description(plan.model.config, preprocessing, provenance, matching)
    card = model_card("VidLPRO", _USAGE, provenance.backbones, data, scores, synthetic)
    return Bundle(KIND, dataclasses.asdict(description), params, plan.tokenizer, card)
