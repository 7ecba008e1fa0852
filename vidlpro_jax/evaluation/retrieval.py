"""How well a model finds a clip's own caption among those of the other clips, and the reverse."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.tables.formatting import Table, score_cell
from vidlpro_jax.evaluation.retrieval_metrics import RANKS, retrieval_baselines, retrieval_recalls
from vidlpro_jax.inference.embedder import Embedder

_TEXTS_AT_ONCE = 4
_DIRECTIONS = {"video_to_text": "Caption", "text_to_video": "Clip"}


def _embed_start(model: Embedder, caption: str) -> tuple[np.ndarray | None, bool]:
    """The vector of as much of the caption as the model accepts, and whether that is all of it."""
    text = caption
    while text.strip():
        try:
            return model.embed_texts([text])[0], text == caption
        except UserError:
            text = text[: len(text) * 9 // 10]
    return None, False


class Captions:
    """The clips' captions, embedded once. As in training, one that is too long is cut."""

    def __init__(self, model: Embedder, captions: Sequence[str]) -> None:
        keys = [" ".join(caption.casefold().split()) for caption in captions]
        _, first, self._ids = np.unique(np.array(keys, object), True, True)
        distinct = [captions[index] for index in first]
        found: list[tuple[np.ndarray | None, bool]] = []
        for start in range(0, len(distinct), _TEXTS_AT_ONCE):
            some = distinct[start : start + _TEXTS_AT_ONCE]
            try:
                found += [(vector, True) for vector in model.embed_texts(some)]
            except UserError:
                found += [_embed_start(model, caption) for caption in some]
        self._vectors = [vector for vector, _ in found]
        unread = sum(vector is None for vector in self._vectors)
        counts = {
            "Captions cut to the model's limit": sum(not whole for _, whole in found) - unread,
            "Captions with no word that the model knows": unread,
        }
        self.warnings = [f"{what}: {count:,}." for what, count in counts.items() if count]

    def scores(self, videos: np.ndarray) -> dict[str, Any]:
        """`videos` has a row for each caption that was given."""
        nothing = np.zeros_like(videos[0])
        texts = np.stack([nothing if vector is None else vector for vector in self._vectors])
        recalls = retrieval_recalls(videos, texts[self._ids], self._ids[:, None])
        return {**recalls, "baselines": retrieval_baselines(self._ids)}


def retrieval_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """A row for each named result, and then the best that can be done without looking."""
    first = next(iter(rows.values()))
    columns = [(direction, k) for direction in _DIRECTIONS for k in RANKS]
    return [
        ["Recall in %", *(f"{_DIRECTIONS[direction]} @{k}" for direction, k in columns)],
        *(
            [name, *(score_cell(scores[direction][f"recall_at_{k}"]) for direction, k in columns)]
            for name, scores in {**rows, "Image-free baseline": first["baselines"]}.items()
        ),
    ]


def retrieval_note(scores: Mapping[str, Any]) -> str:
    return (
        f"Each clip ranks {scores['video_to_text']['candidates']:,} distinct captions, and each "
        f"caption {scores['text_to_video']['candidates']:,} clips. The baseline names the "
        "commonest captions, and draws clips at random."
    )
