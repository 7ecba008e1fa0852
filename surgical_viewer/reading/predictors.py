"""What gives a case its timeline: descriptions of the phases, or a phase model."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.media.cases import Case
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.sliding_windows import Progress
from vidlpro_jax.inference.timeline import Timeline, phase_timeline
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.prompts import Prompts

SoFar = Callable[[Timeline], object]


class SharedEmbedder:
    """An embedder for several threads, which embeds the descriptions once for a whole archive."""

    def __init__(self, model: Embedder) -> None:
        self._model, self._tokenizer_lock = model, threading.Lock()
        self._embed = functools.lru_cache(8)(lambda texts: model.embed_texts(list(texts)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        with self._tokenizer_lock:
            return self._embed(tuple(texts))


@dataclasses.dataclass(frozen=True)
class Described:
    model: Embedder
    prompts: Prompts
    smooth: float
    cache: bool | Path

    @property
    def labels(self) -> list[str]:
        return list(self.prompts)

    def timeline(self, case: Case, progress: Progress, so_far: SoFar | None = None) -> Timeline:
        options: dict[str, Any] = {"smooth": self.smooth, "cache": self.cache, "so_far": so_far}
        return phase_timeline(self.model, case, self.prompts, progress=progress, **options)

    def would_give(self, timeline: Timeline) -> bool:
        settings = [timeline.settings.get(name) for name in ("weights", "smooth", "causal")]
        wanted = [self.model.fingerprint, self.smooth, False]
        return settings == wanted and timeline.prompts == self.prompts


@dataclasses.dataclass(frozen=True)
class Fitted:
    model: PhaseModel
    causal: bool
    cache: bool | Path

    @property
    def labels(self) -> list[str]:
        return self.model.labels

    def timeline(self, case: Case, progress: Progress, so_far: SoFar | None = None) -> Timeline:
        options: dict[str, Any] = {"causal": self.causal, "cache": self.cache, "so_far": so_far}
        return self.model.phases(case, progress=progress, **options)

    def would_give(self, timeline: Timeline) -> bool:
        settings = [timeline.settings.get(name) for name in ("weights", "causal")]
        return settings == [self.model.fingerprint, self.causal]


Predictor = Described | Fitted
