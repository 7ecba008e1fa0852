"""What every model of clips and texts offers, built on its two encoders."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from surgical_jax.encoders.encoder import Clip, Preprocessing
from surgical_jax.errors import UserError
from surgical_jax.media.crop import estimate_crop
from surgical_jax.media.images import ImageLike, read_image, resize_short_side
from surgical_jax.media.sampling import clip_frame_times, sample_frames
from surgical_jax.media.sources import VideoSource
from surgical_jax.nn.prediction import resolve_dtype
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.provenance import Provenance
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import PromptClassifier, PromptSource, load_prompts

if TYPE_CHECKING:  # They import PyAV and Matplotlib, which embedding arrays does not need.
    from surgical_jax.encoders.predictor import Predictor
    from surgical_jax.timeline.timeline import Timeline
    from vidlpro_jax.inference.search import Moment

Video = ImageLike | Sequence[ImageLike]
"""A path (video, frame folder or picture), a picture, or frames: a list or [frames, h, w, 3]."""

MAX_FRAMES = 256


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest label, and the softmax over all labels, which is not calibrated."""

    label: str
    confidence: float
    probabilities: dict[str, float]


def _as_videos(videos: Video | Iterable[Video]) -> Iterable[Any]:
    alone = isinstance(videos, str | bytes | os.PathLike | Image.Image)
    return [videos] if alone or getattr(videos, "ndim", 5) < 5 else videos  # type: ignore[return-value]


class EmbeddingModel(Embedder):
    """Made by `vidlpro_jax.load`.

    Inputs are batched to fixed shapes, so it compiles rarely. `dtype` is its precision.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        fingerprint: str,
        temperature: float,
        provenance: Provenance,
        embedding_size: int,
        dtype: str = "auto",
    ) -> None:
        self.dtype = resolve_dtype(dtype)
        self.preprocessing, self.fingerprint = preprocessing, fingerprint
        self.temperature, self.width = temperature, embedding_size
        self.provenance, self.synthetic = provenance, provenance.synthetic
        self.training_operations = list(provenance.operations)

    @abc.abstractmethod
    def _embed_clips(self, clips: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        """Batches of vectors, in order, for uint8 clips of [frames, size, size, 3]."""

    @abc.abstractmethod
    def _embed_texts(self, texts: list[str]) -> Iterable[np.ndarray]:
        """Batches of vectors, in order."""

    def _read_frames(self, path: PathLike, count: int) -> list[np.ndarray]:
        from surgical_jax.media.video import is_picture, probe, read_frames

        settings = self.preprocessing
        folder_fps = settings.folder_fps or 1.0
        duration = probe(path, folder_fps).duration_ms
        # The frames that a record of this clip would hold, and then those that validation sees.
        stored = clip_frame_times(0, duration, settings.fps, settings.max_frames)
        times = [stored[i] for i in sample_frames(len(stored), 1 if is_picture(path) else count)]
        crop = estimate_crop(path, folder_fps) if settings.crop else None
        return list(read_frames(path, times, settings.short_side, crop=crop, folder_fps=folder_fps))

    def _clip(self, video: Any, frames: int | None) -> np.ndarray:
        if frames is not None and not 1 <= frames <= MAX_FRAMES:
            raise UserError(f"frames is {frames}, and must be from 1 to {MAX_FRAMES}.")
        if isinstance(video, str | os.PathLike):
            pictures = self._read_frames(video, frames or self.preprocessing.num_frames)
        else:
            alone = isinstance(video, bytes | Image.Image) or getattr(video, "ndim", 4) < 4
            given = [video] if alone else video
            if not 1 <= (frames or len(given)) <= MAX_FRAMES or not len(given):
                raise UserError(
                    f"A clip has {len(given)} frames, and the model takes 1 to {MAX_FRAMES}. "
                    "Pass frames=N to use N of them."
                )
            chosen = sample_frames(len(given), frames or len(given))
            short_side = self.preprocessing.short_side
            pictures = [resize_short_side(read_image(given[i]), short_side) for i in chosen]
        return np.stack([self.as_square(picture) for picture in pictures])

    def _clips(self, videos: Video | Iterable[Video], frames: int | None) -> Iterator[np.ndarray]:
        return (self._clip(video, frames) for video in _as_videos(videos))

    @staticmethod
    def _texts(texts: str | Sequence[str]) -> list[str]:
        texts = [texts] if isinstance(texts, str) else list(texts)
        for text in texts:
            if not isinstance(text, str) or not text.strip():
                raise UserError(f"Expected some words, and got {text!r}.")
        return texts

    def _joined(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, self.width), np.float32), *parts])

    def embed_videos(
        self, videos: Video | Iterable[Video], frames: int | None = None
    ) -> np.ndarray:
        """Vectors of [videos, size]. Their length is 1, or for SurgCLIP a little less.

        Args:
            videos: Each is one clip: a path, a picture, or its frames.
            frames: How many frames of each to use, evenly spread. By default a file gives as many
                as in training, and frames that you pass are all used.
        """
        return self._joined(self._embed_clips(self._clips(videos, frames)))

    def embed(self, clips: Iterable[Clip]) -> np.ndarray:
        return self.embed_videos(clips)

    def embed_texts(self, texts: str | Sequence[str]) -> np.ndarray:
        """Unit vectors, [texts, size], in the same space as the videos'.

        Args:
            texts: One or several. A text over the model's limit of tokens is refused, never cut.
        """
        return self._joined(self._embed_texts(self._texts(texts)))

    def classify(
        self, videos: Video | Iterable[Video], prompts: PromptSource, frames: int | None = None
    ) -> list[Classification]:
        """Gives each clip the class whose prompts are nearest.

        Args:
            videos, frames: As for `embed_videos`.
            prompts: A list of labels, a mapping from label to one or more descriptions, a file
                with the columns label and prompt, or a built-in name such as "cholec80".
        """
        classifier = PromptClassifier(self.embed_texts, load_prompts(prompts), self.temperature)
        labels = classifier.labels
        return [
            Classification(
                labels[row.argmax()], float(row.max()), dict(zip(labels, row.tolist(), strict=True))
            )
            for row in classifier.probabilities(self.embed_videos(videos, frames))
        ]

    def match(
        self, videos: Video | Iterable[Video], texts: str | Sequence[str], frames: int | None = None
    ) -> np.ndarray:
        """The matching head's probability that each text describes each clip, [videos, texts].

        Args:
            videos, frames: As for `embed_videos`.
            texts: As for `embed_texts`.
        """
        return self.embed_and_match(videos, texts, frames)[1]

    def predictor(self, prompts: PromptSource | None = None, **options: Any) -> "Predictor":
        """The options are those of `PromptedPredictor`."""
        from vidlpro_jax.inference.prompted import PromptedPredictor

        return PromptedPredictor(self, prompts, **options)

    def phases(self, video: VideoSource, prompts: PromptSource, **options: Any) -> "Timeline":
        """The timeline of a recording.

        Args:
            video: A video, a folder of frames, a `Case`, or a list of consecutive files.
            prompts: As for `classify`.
            options: `window`, `step` and `smooth` in seconds, `frames` and `causal`, as for
                `PromptedPredictor`; `cache`, `progress`, `so_far` and `screen`, as for `predict`.
        """
        names = options.keys() & {"cache", "progress", "so_far", "screen"}
        reading = {name: options.pop(name) for name in names}
        return self.predictor(prompts, **options).predict(video, **reading)

    def search(
        self, video: VideoSource, text: str, top: int = 10, **options: Any
    ) -> list["Moment"]:
        """The `top` moments of a `video` that a `text` describes best.

        It shares the cache of `phases`. The options are those of `search_recordings`.
        """
        from vidlpro_jax.inference.search import search_recordings

        return search_recordings(self, [video], text, top, **options)
