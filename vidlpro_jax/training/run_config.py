"""The types of the keys in configs/vidlpro.py, which holds their values and meanings."""

from typing import Protocol

from surgical_jax.training import run_config as shared


class DataSection(shared.DataSection, Protocol):
    frames: int
    text_length: int
    min_crop_area: float
    flip: bool | None
    stills_preset: str
    colour_jitter: float
    label_as_caption: float
    balance_labels: bool
    prompts: str
    window_seconds: float


class RandomSection(shared.Section, Protocol):
    width: int
    heads: int
    patch_size: int
    vision_layers: int
    text_layers: int


class ModelSection(shared.Section, Protocol):
    vision_init: str
    vision_layers: int | None
    time_gate: float
    time_focus: float
    text_init: str
    fusion_layers: int
    embedding_size: int
    pooling: str
    dropout: float | None
    patch_drop: float
    frozen_vision_layers: int
    frozen_text_layers: int
    fit_projections: int
    random: RandomSection


class LossSection(shared.Section, Protocol):
    vtc_weight: float
    vtm_weight: float
    mlm_weight: float
    temperature: float
    learn_temperature: bool
    hard_negatives: bool
    mask_rate: float


class OptimizerSection(shared.OptimizerSection, Protocol):
    head_rate_scale: float
    new_layer_rate_scale: float


class VidLproRunConfig(shared.RunConfig, Protocol):
    data: DataSection
    model: ModelSection
    loss: LossSection
    optimizer: OptimizerSection
