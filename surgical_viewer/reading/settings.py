"""The choices that decide what predicts the phases. Every tab shares them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from surgical_jax.encoders.predictor import Predictor
from surgical_jax.errors import UserError, unknown
from surgical_viewer.session import prompts_from_text
from vidlpro_jax.prompts import Prompts, load_prompts

DESCRIPTIONS, NAMED_MODEL, FITTED_MODEL = "descriptions", "model", "fitted"
MAX_SMOOTH_SECONDS = 120


@dataclasses.dataclass(frozen=True)
class Settings:
    """`prompts` is what `descriptions` say. At first it is the file's, whose labels it keeps."""

    source: str | None
    descriptions: str
    prompts: Prompts
    smooth: float = 0.0
    causal: bool = False

    def changed(self, changes: Mapping[str, Any], sources: list[str]) -> "Settings":
        settings = dataclasses.replace(self, **changes)
        if "source" in changes and settings.source not in sources:
            raise unknown("source", settings.source, sources)
        if not 0 <= settings.smooth <= MAX_SMOOTH_SECONDS:
            raise UserError(f"Smoothing takes 0 to {MAX_SMOOTH_SECONDS} seconds.")
        if settings.descriptions == self.descriptions:
            return settings
        prompts = load_prompts(prompts_from_text(settings.descriptions))
        return dataclasses.replace(settings, prompts=prompts)

    def predictor(self, models: Mapping[str, Any]) -> Predictor | None:
        if self.source is None:
            return None
        if self.source == DESCRIPTIONS:
            return models[DESCRIPTIONS].predictor(self.prompts, smooth=self.smooth)
        return models[self.source].predictor(causal=self.causal)
