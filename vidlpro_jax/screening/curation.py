"""Screening as a stage of `curate`, whose package cannot import a model."""

import contextlib
import dataclasses
from pathlib import Path

from input_pipeline.curation.outside import UnscreenableError
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Span
from vidlpro_jax.screening.finding import Screener

# A Dask worker gets a new copy of the stage with every video, and should load the model once.
_screeners: dict[str, Screener] = {}


@dataclasses.dataclass(frozen=True)
class ClipScreen:
    """The `screen` of `input_pipeline.curation.pipeline.curate`."""

    screener: Screener = dataclasses.field(default_factory=Screener)

    def __call__(self, video: Path, cache: Path) -> list[Span]:
        key = repr(self.screener.settings)
        screener = _screeners.get(key, self.screener)
        _screeners.clear()
        _screeners[key] = screener
        with contextlib.suppress(UserError):  # It comes again below, as this video's.
            if found := screener.cached(video, cache):
                return found.outside
        screener.load()  # A model that cannot be loaded is no fault of this video.
        try:
            return screener.outside(video, cache)
        except UserError as error:
            raise UnscreenableError(str(error)) from error
