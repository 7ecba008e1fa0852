"""All that timelines, search, evaluation and the viewer need of a model of clips and texts."""

import abc
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Clip, Encoder, Frame
from surgical_jax.errors import UserError
from surgical_jax.media.images import centre_square, resize_square
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.provenance import Provenance

# Far more than the frames of one window, or of one batch of an evaluation.
_REMEMBERED_FRAMES = 4096


class Embedder(Encoder):
    """Puts clips and texts in one space, where a dot product says how well they agree.

    Attributes:
        temperature: Divides similarities before a softmax.
        provenance: What its weights have learnt from, which cannot test them.
        why_it_cannot_match: Empty only if it has a matching head that has learnt. One that has not
            gives noise that looks like probabilities.
    """

    temperature: float
    provenance: Provenance
    why_it_cannot_match = (
        "a matching head, which only VidLPRO has. For similarities, use "
        "embed_videos(videos) @ embed_texts(texts).T"
    )

    @abc.abstractmethod
    def embed_texts(self, texts: Sequence[str], /) -> np.ndarray:
        """[texts, width]."""

    def embed_and_match(
        self, videos: Any, texts: Any, frames: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The clips' vectors, and the probability that each text describes each clip."""
        raise UserError(f"match needs {self.why_it_cannot_match}.")

    def require_matching(self, purpose: str) -> None:
        if self.why_it_cannot_match:
            raise UserError(f"{purpose} needs {self.why_it_cannot_match}.")

    def as_square(self, frame: np.ndarray) -> np.ndarray:
        """The frame at the model's own size."""
        square = centre_square if self.preprocessing.centre_crop else resize_square
        return square(frame, self.preprocessing.image_size)

    def picture(self, frame: np.ndarray) -> Frame:
        # A window of full-size frames could fill the memory.
        return super().picture(frame if self.preprocessing.short_side else self.as_square(frame))


def require_embedder(model: object, name: PathLike) -> Embedder:
    if not isinstance(model, Embedder):
        raise UserError(
            f"{name} does not embed text, so it cannot do this. Name a VidLPRO model, surgclip "
            "or a SigLIP or CLIP model."
        )
    return model


class EachFrameOnce:
    """Knows recent frames by a hash, so that `embed(frames)` never sees one twice.

    Overlapping windows share frames, and a slide or a frozen picture repeats one.
    """

    def __init__(self, embed: Callable[[Iterator[np.ndarray]], Iterable[np.ndarray]]) -> None:
        self._embed, self._recent = embed, dict[bytes, np.ndarray]()

    def __call__(self, clips: Iterable[Clip | np.ndarray]) -> list[list[np.ndarray]]:
        """For each clip, the vector of each frame."""
        known, new, keys_by_clip = self._recent, dict[bytes, None](), []

        def new_frames() -> Iterator[np.ndarray]:
            for clip in clips:
                keys_by_clip.append([hashlib.sha256(frame.tobytes()).digest() for frame in clip])
                for key, frame in zip(keys_by_clip[-1], clip, strict=True):
                    if key not in known and key not in new:
                        new[key] = None
                        yield frame

        vectors = list(self._embed(new_frames()))
        known = known | dict(zip(new, vectors, strict=True))
        self._recent = dict(list(known.items())[-_REMEMBERED_FRAMES:])
        return [[known[key] for key in keys] for keys in keys_by_clip]
