"""All that timelines, search, evaluation and the viewer need to know of a model."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.images import centre_square, resize_square
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.provenance import Provenance

Clip = Sequence[np.ndarray]
"""Frames in order, each uint8 [height, width, 3]."""


@runtime_checkable
class Embedder(Protocol):
    """Puts clips and texts in one space, where a dot product says how well they agree.

    Attributes:
        preprocessing: How its frames are read: at `fps`, cut to the endoscope's picture if `crop`,
            shrunk to `short_side` unless that is None, and squashed to `image_size`. A window has
            `num_frames` over `clip_seconds` unless the user says otherwise. Optional keys are
            `step_seconds` between windows; `benchmark_window`, the seconds around each labelled
            frame that its published scores use; and `centre_crop`, in place of squashing.
        fingerprint: A hash of the weights, which names its caches and indexes.
        temperature: Divides similarities before a softmax.
        provenance: What its weights have learnt from, which cannot test them.
        synthetic: Whether it trained on synthetic data.
    """

    preprocessing: dict[str, Any]
    fingerprint: str
    temperature: float
    provenance: Provenance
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


def as_square(model: Embedder, frame: np.ndarray) -> np.ndarray:
    """The frame at the model's own size."""
    settings = model.preprocessing
    square = centre_square if settings.get("centre_crop") else resize_square
    return square(frame, settings["image_size"])


def require_embedder(model: object, name: PathLike) -> Embedder:
    if not isinstance(model, Embedder):
        raise UserError(
            f"{name} does not embed text, so it cannot do this. Name a VidLPRO model, surgclip "
            "or a SigLIP or CLIP model."
        )
    return model


def require_matcher(model: Embedder, purpose: str) -> Matcher:
    """A matching head that has not learnt gives noise that looks like probabilities."""
    if not isinstance(model, Matcher):
        raise UserError(f"{purpose} needs a matching head, which only VidLPRO has. Leave it out.")
    if reason := getattr(model, "why_it_cannot_match", ""):
        raise UserError(
            f"{purpose} needs a matching head that has learnt. As for this model's, {reason}. "
            "Use its similarities instead, or train it further with train.init_from."
        )
    return model
