"""The choices that decide what predicts the phases. Every tab shares them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from surgical_jax.errors import UserError, unknown
from surgical_viewer.reading.predictors import Described, Fitted, Predictor
from surgical_viewer.session import Session, prompts_from_text
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.prompts import PromptClassifier, Prompts, load_prompts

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

    def predictor(self, models: Mapping[str, Any], session: Session) -> Predictor | None:
        if self.source is None:
            return None
        if isinstance(model := models[self.source], PhaseModel):
            return Fitted(model, self.causal, session.cache, session.screener)
        # A description that is too long is refused now, and not once for each case.
        PromptClassifier(model.embed_texts, self.prompts)
        return Described(model, self.prompts, self.smooth, session.cache, session.screener)
