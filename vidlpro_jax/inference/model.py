"""A trained VidLPRO model, ready to use."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from PIL import Image

from surgical_jax.compilation import use_compilation_cache
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.media.images import ImageLike, read_image, resize_short_side, resize_square
from surgical_jax.media.sampling import sample_frames
from surgical_jax.nn.layers import Compute, default_dtype
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle, check_shapes, read_bundle, restore_dataclass
from vidlpro_jax.inference.fixed_shapes import embed_clips, padded, run
from vidlpro_jax.modeling.captions import encode_captions
from vidlpro_jax.modeling.model import KIND, ModelConfig, VidLPRO, param_shapes
from vidlpro_jax.prompts import PromptSource, class_vectors, load_prompts

if TYPE_CHECKING:
    from vidlpro_jax.inference.search import Moment
    from vidlpro_jax.inference.timeline import Timeline

Video = ImageLike | Sequence[ImageLike]
"""A path (video, frame folder or picture), a picture, or frames: a list or [frames, h, w, 3]."""

MAX_FRAMES = 256
_TEXT_ROWS = 4
_SHORT_TEXT = 64


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest label, and the softmax over all labels, which is not calibrated."""

    label: str
    confidence: float
    probabilities: dict[str, float]


def _as_videos(videos: Video | Iterable[Video]) -> Iterable[Any]:
    alone = isinstance(videos, str | bytes | os.PathLike | Image.Image)
    return [videos] if alone or getattr(videos, "ndim", 5) < 5 else videos  # type: ignore[return-value]


class Model:
    """Made by `vidlpro_jax.load`. Inputs are batched to fixed shapes, so it compiles rarely.

    Attributes:
        preprocessing: How frames were prepared in training, and so how they are prepared here.
        fingerprint: A hash of the weights.
        training_operations: The operations that it trained on, which cannot test it.
        synthetic: Whether it trained on synthetic data.
        temperature: Divides cosine similarities before a softmax.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._config = read_model_config(bundle)
        self.preprocessing: dict[str, Any] = bundle.config["preprocessing"]
        self.fingerprint: str = bundle.config.get("fingerprint") or trees.fingerprint(bundle.params)
        self.training_operations: list[str] = bundle.config["training"]["operations"]
        self.synthetic: bool = bundle.config["training"]["synthetic"]
        self.temperature = float(bundle.params["heads"]["temperature"])
        self._tokenizer = bundle.tokenizer
        self._params = jax.device_put(bundle.params)
        self._network = VidLPRO(self._config, Compute(default_dtype()))

    def _run(self, method: str, *inputs: Any) -> Any:
        return run(self._network, method, self._params, *inputs)

    def _read_frames(self, path: PathLike, count: int) -> list[np.ndarray]:
        from surgical_jax.media.crop import estimate_crop
        from surgical_jax.media.video import is_picture, probe, read_frames

        settings = self.preprocessing
        folder_fps = settings.get("folder_fps", 1.0)
        duration = probe(path, folder_fps).duration_ms
        # The frames that a record of this clip would hold, and then the middle ones of those.
        stored = np.arange(
            0, duration, max(1000 / settings["fps"], duration / settings["max_frames"])
        )
        times = stored[sample_frames(len(stored), 1 if is_picture(path) else count)]
        crop = estimate_crop(path, folder_fps) if settings["crop"] else None
        return list(
            read_frames(path, times, settings["short_side"], crop=crop, folder_fps=folder_fps)
        )

    def _clip(self, video: Any, frames: int | None) -> np.ndarray:
        if frames is not None and not 1 <= frames <= MAX_FRAMES:
            raise UserError(f"frames is {frames}, and must be from 1 to {MAX_FRAMES}.")
        if isinstance(video, str | os.PathLike):
            pictures = self._read_frames(video, frames or self.preprocessing["num_frames"])
        else:
            alone = isinstance(video, bytes | Image.Image) or getattr(video, "ndim", 4) < 4
            given = [video] if alone else video
            if not 1 <= (frames or len(given)) <= MAX_FRAMES or not len(given):
                raise UserError(
                    f"A clip has {len(given)} frames, and the model takes 1 to {MAX_FRAMES}. "
                    "Pass frames=N to use N of them."
                )
            chosen = sample_frames(len(given), frames or len(given))
            short_side = self.preprocessing["short_side"]
            pictures = [resize_short_side(read_image(given[i]), short_side) for i in chosen]
        size = self._config.vision.image_size
        return np.stack([resize_square(picture, size) for picture in pictures])

    def _text_batches(self, texts: str | Sequence[str]) -> Iterator[tuple[int, Any, Any]]:
        """The number of real rows, with padded tokens and lengths."""
        texts, longest = (
            [texts] if isinstance(texts, str) else list(texts),
            self._config.text.max_positions,
        )
        for start in range(0, len(texts), _TEXT_ROWS):
            some, needed = texts[start : start + _TEXT_ROWS], 0
            for text in some:
                if not isinstance(text, str) or not text.strip():
                    raise UserError(f"Expected some words, and got {text!r}.")
                needed = max(needed, len(self._tokenizer.encode(text[: 100 * longest])) + 2)
                if needed > longest or len(text) > 100 * longest:
                    raise UserError(
                        f"The text {text[:40]!r}... is over the model's limit of {longest} tokens. "
                        "Shorten it."
                    )
            length = min(_SHORT_TEXT, longest) if needed <= _SHORT_TEXT else longest
            encoded = encode_captions(self._tokenizer, some, length)
            tokens, lengths = (padded(encoded[key], _TEXT_ROWS) for key in ("tokens", "lengths"))
            yield len(some), tokens, lengths

    def _joined(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, self._config.embedding_size), np.float32), *parts])

    def embed_videos(
        self, videos: Video | Iterable[Video], frames: int | None = None
    ) -> np.ndarray:
        """Unit vectors, [videos, size].

        Args:
            videos: Each is one clip: a path, a picture, or its frames.
            frames: How many frames of each to use, evenly spread. By default a file gives as many
                as in training, and frames that you pass are all used.
        """
        clips = (self._clip(video, frames) for video in _as_videos(videos))
        return self._joined(embed_clips(self._network, self._params, clips))

    def embed_texts(self, texts: str | Sequence[str]) -> np.ndarray:
        """Unit vectors, [texts, size], in the same space as the videos'."""
        return self._joined(
            np.asarray(self._run("encode_text", tokens, lengths)[1])[:count]
            for count, tokens, lengths in self._text_batches(texts)
        )

    def classify(
        self, videos: Video | Iterable[Video], prompts: PromptSource, frames: int | None = None
    ) -> list[Classification]:
        """Gives each clip the class whose prompts are nearest.

        `prompts` is a list of labels, a mapping from label to one or more descriptions, a file
        with the columns label and prompt, or a built-in name such as "cholec80".
        """
        described = load_prompts(prompts)
        classes, labels = class_vectors(self.embed_texts, described), list(described)
        logits = self.embed_videos(videos, frames) @ classes.T / self.temperature
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return [
            Classification(
                labels[row.argmax()], float(row.max()), dict(zip(labels, row.tolist(), strict=True))
            )
            for row in weights / weights.sum(axis=1, keepdims=True)
        ]

    def match(
        self, videos: Video | Iterable[Video], texts: str | Sequence[str], frames: int | None = None
    ) -> np.ndarray:
        """The matching head's probability that each text describes each clip, [videos, texts]."""
        read = [
            (count, self._run("encode_text", tokens, lengths)[0], lengths)
            for count, tokens, lengths in self._text_batches(texts)
        ]
        rows = []
        for video in _as_videos(videos):
            tokens, _ = self._run("encode_video", self._clip(video, frames)[None])
            found = [
                (count, self._run("match", hidden, sizes, tokens)) for count, hidden, sizes in read
            ]
            rows.append([p for count, batch in found for p in np.asarray(batch)[:count]])
        return np.array(rows, np.float32).reshape(len(rows), sum(count for count, *_ in read))

    def phases(self, video: PathLike, prompts: PromptSource, **options: Any) -> "Timeline":
        """The timeline of a whole recording. `timeline.phase_timeline` lists the options."""
        from vidlpro_jax.inference.timeline import phase_timeline

        return phase_timeline(self, video, prompts, **options)

    def search(self, video: PathLike, text: str, top: int = 10, **options: Any) -> list["Moment"]:
        """The moments of a recording that a text describes best. It shares `phases`'s cache."""
        from vidlpro_jax.inference.search import search_recording

        return search_recording(self, video, text, top, **options)


def read_model_config(bundle: Bundle) -> ModelConfig:
    return restore_dataclass(ModelConfig, bundle.config["model"])


def read_vidlpro(model: PathLike) -> Bundle:
    bundle = read_bundle(model, KIND)
    check_shapes(trees.flatten(bundle.params), param_shapes(read_model_config(bundle)), model)
    return bundle


def load(model: PathLike) -> Model:
    """Loads a bundle's folder, a finished run's workdir or a hub name."""
    use_compilation_cache()
    return Model(read_vidlpro(model))
