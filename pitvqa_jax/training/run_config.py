"""The types of the keys in configs/pitvqa.py, which holds their values and meanings."""

from typing import Protocol

from surgical_jax.training import run_config as shared


class DataSection(shared.DataSection, Protocol):
    row_tokens: int
    keep_features: bool
    clip_frames: int
    clip_image_size: int | None


class RandomSection(shared.Section, Protocol):
    width: int
    heads: int
    layers: int
    patch_size: int


class ModelSection(shared.Section, Protocol):
    vision_init: str
    grounded_init: str
    decoder_init: str
    tokenizer: str
    decoder_input: str
    decoder_dropout: float
    imagenet_pixels: bool
    freeze_vision: bool
    standardise_features: bool
    grounded_layers: int | None
    frozen_grounded_layers: int
    random: RandomSection


class PlaceWordsSection(shared.Section, Protocol):
    top: str
    bottom: str
    left: str
    right: str
    centre: str


class ProbeSection(shared.Section, Protocol):
    steps: int
    frames: int
    rarer_answer_weight: float
    overrules: bool
    place_words: PlaceWordsSection


class AdaptersSection(shared.Section, Protocol):
    method: str
    lora_ranks: tuple[int, ...]
    mora_ranks: tuple[int, ...]
    lora_rank: int
    mora_rank: int
    mora_factor: int
    dropout: float


class OptimizerSection(shared.OptimizerSection, Protocol):
    adapter_rate_scale: float


class EvaluationSection(shared.Section, Protocol):
    best_by: str
    interim_frames: int
    final_frames: int


class ReferralSection(shared.Section, Protocol):
    uncertainty: str
    coverage: float | None
    error_rate: float | None


class PitVqaRunConfig(shared.RunConfig, Protocol):
    data: DataSection
    model: ModelSection
    probe: ProbeSection
    adapters: AdaptersSection
    optimizer: OptimizerSection
    evaluation: EvaluationSection
    referral: ReferralSection
