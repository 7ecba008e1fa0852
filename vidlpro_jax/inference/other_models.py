"""Other labs' models of video or images and text, ready to use as VidLPRO is."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Preprocessing
from surgical_jax.nn.prediction import compute_for, ready_to_predict
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.named_models import fetch
from surgical_jax.weights.provenance import backbone_provenance
from surgical_jax.weights.tokenizer import END_OF_TEXT, load_tokenizer
from vidlpro_jax.inference.embedder import EachFrameOnce
from vidlpro_jax.inference.embedding_model import EmbeddingModel
from vidlpro_jax.inference.fixed_shapes import embed_clips, embed_tokens, padded_tokens
from vidlpro_jax.modeling.clip import Clip
from vidlpro_jax.modeling.siglip import Siglip
from vidlpro_jax.modeling.surgclip import SurgClip
from vidlpro_jax.weights.clip import read_clip
from vidlpro_jax.weights.siglip import SiglipTokenizer, read_siglip
from vidlpro_jax.weights.surgclip import read_surgclip, read_surgclip_tokenizer

_SURGCLIP_TEXT_LENGTH = 77


def _preprocessing(size: int, frames: int, seconds: float, **more: Any) -> Preprocessing:
    """They take a frame straight to their size, so there is no `short_side`."""
    more |= {"image_size": size, "num_frames": frames, "clip_seconds": seconds}
    return Preprocessing(None, fps=1.0, max_frames=45, **more)


class SurgClipModel(EmbeddingModel):
    """SurgCLIP. Its clips' vectors are means of unit vectors, so they are shorter than 1."""

    def __init__(self, source: PathLike, dtype: str = "auto") -> None:
        """`source` is "surgclip" or a checkpoint's path."""
        path = fetch(source)
        config, params = read_surgclip(path)
        # The published scores are for one frame a second, from 8 s before a moment to 7 s after.
        size, seconds = config.vision.image_size, float(config.frames)
        super().__init__(
            preprocessing=_preprocessing(size, config.frames, seconds, benchmark_window=seconds),
            fingerprint=trees.fingerprint(params),
            temperature=float(params["temperature"]),
            provenance=backbone_provenance(path),
            embedding_size=config.embedding_size,
            dtype=dtype,
        )
        self._tokenizer = read_surgclip_tokenizer(path, config.text.vocabulary)
        self._text_length = min(_SURGCLIP_TEXT_LENGTH, config.text.max_positions)
        self._params = ready_to_predict(params, dtype)
        self._network = SurgClip(config, compute_for(dtype))

    def _embed_clips(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return embed_clips(self._network, self._params, clips)

    def _embed_texts(self, texts: list[str]) -> Iterator[np.ndarray]:
        first, pad = self._tokenizer.token_id("[CLS]"), self._tokenizer.token_id("[PAD]")
        tokens, lengths = padded_tokens(
            texts,
            lambda text: [first, *self._tokenizer.encode_prompt(text)],
            self._text_length,
            pad,
        )
        return embed_tokens(self._network, self._params, tokens, lengths)


class _FrameModel(EmbeddingModel):
    """A model of single pictures. A clip's vector is the mean direction of its frames' vectors."""

    def __init__(
        self,
        source: PathLike,
        network: Siglip | Clip,
        params: trees.Params,
        embedding_size: int,
        dtype: str,
        **preprocessing: Any,
    ) -> None:
        # One frame in five seconds lets a laptop through an operation in minutes.
        size = network.config.vision.image_size
        super().__init__(
            preprocessing=_preprocessing(size, 1, 5.0, step_seconds=5.0, **preprocessing),
            fingerprint=trees.fingerprint(params),
            temperature=float(np.exp(-params["logit_scale"])),
            provenance=backbone_provenance(source),
            embedding_size=embedding_size,
            dtype=dtype,
        )
        self._text_length = network.config.text_length
        self._params, self._network = ready_to_predict(params, dtype), network
        self._by_frame = EachFrameOnce(self._embed_frames)

    def _embed_frames(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        return self._joined(embed_clips(self._network, self._params, (x[None] for x in frames)))

    def _embed_clips(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for vectors in self._by_frame(clips):
            total = np.sum(vectors, axis=0, keepdims=True)
            yield total / np.linalg.norm(total)


class SiglipModel(_FrameModel):
    def __init__(self, source: PathLike, dtype: str = "auto") -> None:
        """`source` is "siglip", a hub name or a folder."""
        source = fetch(source)
        self._tokenizer = SiglipTokenizer(source)
        config, params = read_siglip(source)
        network = Siglip(config, compute_for(dtype))
        super().__init__(source, network, params, config.vision.width, dtype)

    def _embed_texts(self, texts: list[str]) -> Iterator[np.ndarray]:
        tokenizer = self._tokenizer
        tokens, _ = padded_tokens(texts, tokenizer.encode, self._text_length, tokenizer.pad)
        return embed_tokens(self._network, self._params, tokens)


class ClipModel(_FrameModel):
    def __init__(self, source: PathLike, dtype: str = "auto") -> None:
        """`source` is "clip", a hub name or a folder."""
        source = fetch(source)
        self._tokenizer = load_tokenizer(source)
        config, params = read_clip(source)
        network = Clip(config, compute_for(dtype))
        super().__init__(source, network, params, config.embedding_size, dtype, centre_crop=True)

    def _embed_texts(self, texts: list[str]) -> Iterator[np.ndarray]:
        first, last = map(self._tokenizer.token_id, ("<|startoftext|>", END_OF_TEXT))
        tokens, lengths = padded_tokens(
            texts,
            lambda text: [first, *self._tokenizer.encode_prompt(text), last],
            self._text_length,
            last,
        )
        return embed_tokens(self._network, self._params, tokens, lengths)
