"""The moments that a text describes, among the cases that the embedder has read."""

import heapq
import itertools
from collections.abc import Sequence
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.sources import file_stamp
from surgical_viewer.catalogue import ListedCase
from vidlpro_jax.inference import sliding_windows
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.search import Moment, best_moments
from vidlpro_jax.inference.sliding_windows import Progress, VideoEmbeddings


class Search:
    """Unlike `search_recordings`, it hashes each video once, and not for every search."""

    def __init__(self, model: Embedder, cache: bool | Path) -> None:
        self._model, self._cache = model, cache
        self._windows = sliding_windows.plan_windows(model)
        self._files: dict[object, Path] = {}

    def read(self, listed: ListedCase, progress: Progress) -> None:
        model, windows = self._model, self._windows
        sliding_windows.embed_recording(model, listed.case, windows, self._cache, progress)

    def _cached(self, listed: ListedCase) -> VideoEmbeddings | None:
        case, windows, state = listed.case, self._windows, (listed.id, file_stamp(listed.case))
        if state not in self._files:
            self._files[state] = sliding_windows.cache_file(self._model, case, windows, self._cache)
        return sliding_windows.reusable_embeddings(self._files[state], windows, case)

    def moments(self, text: str, cases: Sequence[ListedCase], top: int) -> tuple[list[Moment], int]:
        """The best, each with its case's id as its `video`, and how many cases were searched."""
        if not text.strip():
            raise UserError("Type what you are looking for.")
        query, best, searched = self._model.embed_texts([text])[0], list[Moment](), 0
        for listed in cases:
            try:
                embedded = self._cached(listed)
            except UserError:  # Its disk is unplugged. Reading it says so.
                continue
            if embedded:
                searched += 1
                best += itertools.islice(best_moments(embedded, query, listed.id), top)
                best = heapq.nlargest(top, best, key=lambda moment: moment.score)
        return best, searched
