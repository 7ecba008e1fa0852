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
from vidlpro_jax.screening.finding import Screener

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


def _has_settings(timeline: Timeline, screener: Screener | None, **wanted: Any) -> bool:
    """A timeline that has been screened also serves where that was not asked for."""
    wanted |= {"screen": screener.settings} if screener else {}
    return all(timeline.settings.get(name) == value for name, value in wanted.items())


@dataclasses.dataclass(frozen=True)
class Described:
    model: Embedder
    prompts: Prompts
    smooth: float
    cache: bool | Path
    screener: Screener | None

    @property
    def labels(self) -> list[str]:
        return list(self.prompts)

    def timeline(self, case: Case, progress: Progress, so_far: SoFar | None = None) -> Timeline:
        return phase_timeline(
            self.model,
            case,
            self.prompts,
            smooth=self.smooth,
            cache=self.cache,
            progress=progress,
            so_far=so_far,
            screen=self.screener,
        )

    def would_give(self, timeline: Timeline) -> bool:
        wanted = {"weights": self.model.fingerprint, "smooth": self.smooth, "causal": False}
        return timeline.prompts == self.prompts and _has_settings(timeline, self.screener, **wanted)


@dataclasses.dataclass(frozen=True)
class Fitted:
    model: PhaseModel
    causal: bool
    cache: bool | Path
    screener: Screener | None

    @property
    def labels(self) -> list[str]:
        return self.model.labels

    def timeline(self, case: Case, progress: Progress, so_far: SoFar | None = None) -> Timeline:
        return self.model.phases(
            case,
            causal=self.causal,
            cache=self.cache,
            progress=progress,
            so_far=so_far,
            screen=self.screener,
        )

    def would_give(self, timeline: Timeline) -> bool:
        weights = self.model.fingerprint
        return _has_settings(timeline, self.screener, weights=weights, causal=self.causal)


Predictor = Described | Fitted
