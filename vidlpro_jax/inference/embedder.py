"""All that timelines, search, evaluation and the viewer need to know of a model."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

Clip = Sequence[np.ndarray]
"""Frames in order, each uint8 [height, width, 3]."""


@runtime_checkable
class Embedder(Protocol):
    """Puts clips and texts in one space, where a dot product says how well they agree.

    Attributes:
        preprocessing: How frames are read for it: `fps`, `short_side`, `image_size` and `crop`,
            and the `num_frames` and `clip_seconds` of a window unless the user gives others.
        fingerprint: A hash of the weights, which names its caches and indexes.
        temperature: Divides similarities before a softmax.
        training_operations: The operations that it trained on, which cannot test it.
        synthetic: Whether it trained on synthetic data.
    """

    preprocessing: dict[str, Any]
    fingerprint: str
    temperature: float
    training_operations: list[str]
    synthetic: bool

    def embed_videos(self, videos: Iterable[Clip], /) -> np.ndarray:
        """[videos, size]. It must read `videos` lazily, since they may be a whole operation."""

    def embed_texts(self, texts: Sequence[str], /) -> np.ndarray:
        """[texts, size]."""


@runtime_checkable
class Matcher(Embedder, Protocol):
    """An embedder that can also read a clip and a text together."""

    def embed_and_match(
        self, videos: Iterable[Clip], texts: Sequence[str], /
    ) -> tuple[np.ndarray, np.ndarray]:
        """The clips' vectors, and the probability that each text describes each clip."""


def require_embedder(model: object, name: PathLike) -> Embedder:
    if not isinstance(model, Embedder):
        raise UserError(
            f"{name} does not embed text, so it cannot do this. Name a VidLPRO model, surgclip "
            "or a SigLIP model."
        )
    return model
