"""A trained VidLPRO model, ready to use."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Preprocessing
from surgical_jax.export.pytorch import is_torch_export, read_export
from surgical_jax.nn.prediction import compute_for, ready_to_predict
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle, check_shapes, read_bundle, restore_dataclass
from vidlpro_jax.inference.embedding_model import EmbeddingModel, Video
from vidlpro_jax.inference.fixed_shapes import TEXT_ROWS, embed_clips, padded, padded_tokens, run
from vidlpro_jax.modeling.model import KIND, ModelConfig, VidLPRO, param_shapes
from vidlpro_jax.weights.description import as_description
from vidlpro_jax.weights.kinds import refuse_other_labs_model

_SHORT_TEXT = 64


class Model(EmbeddingModel):
    """VidLPRO: an embedding model that also has a matching head."""

    def __init__(self, bundle: Bundle, dtype: str = "auto") -> None:
        description = as_description(bundle.config)
        self._config = description.model
        self.why_it_cannot_match = description.why_it_cannot_match()
        super().__init__(
            preprocessing=restore_dataclass(Preprocessing, description.preprocessing),
            fingerprint=bundle.config.get("fingerprint") or trees.fingerprint(bundle.params),
            temperature=float(bundle.params["heads"]["temperature"]),
            provenance=description.training,
            embedding_size=self._config.embedding_size,
            dtype=dtype,
        )
        self._tokenizer = bundle.tokenizer
        self._params = ready_to_predict(bundle.params, dtype)
        self._network = VidLPRO(self._config, compute_for(dtype))

    def _run(self, method: str, *inputs: Any) -> Any:
        return run(self._network, method, self._params, *inputs)

    def _text_batches(self, texts: list[str]) -> Iterator[tuple[int, Any, Any]]:
        """The number of real rows, with padded tokens and lengths."""
        first, last, pad = map(self._tokenizer.token_id, ("[CLS]", "[SEP]", "[PAD]"))
        longest = self._config.text.max_positions
        for start in range(0, len(texts), TEXT_ROWS):
            some = texts[start : start + TEXT_ROWS]
            tokens, lengths = padded_tokens(
                some, lambda text: [first, *self._tokenizer.encode_prompt(text), last], longest, pad
            )
            if lengths.max() <= _SHORT_TEXT:
                tokens = tokens[:, :_SHORT_TEXT]
            yield len(some), padded(tokens, TEXT_ROWS), padded(lengths, TEXT_ROWS)

    def _embed_clips(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return embed_clips(self._network, self._params, clips)

    def _embed_texts(self, texts: list[str]) -> Iterator[np.ndarray]:
        for count, tokens, lengths in self._text_batches(texts):
            yield np.asarray(self._run("encode_text", tokens, lengths)[1])[:count]

    def embed_and_match(
        self, videos: Video | Iterable[Video], texts: str | Sequence[str], frames: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The results of `embed_videos` and `match`, from one encoding of each clip."""
        self.require_matching("match")
        texts = self._texts(texts)
        encoded = [
            (count, self._run("encode_text", tokens, lengths)[0], lengths)
            for count, tokens, lengths in self._text_batches(texts)
        ]
        vectors, rows = [], []
        for clip in self._clips(videos, frames):
            tokens, vector = self._run("encode_video", clip[None])
            found = [
                (count, self._run("match", hidden, lengths, tokens))
                for count, hidden, lengths in encoded
            ]
            vectors.append(np.asarray(vector))
            rows.append([p for count, batch in found for p in np.asarray(batch)[:count]])
        return self._joined(vectors), np.array(rows, np.float32).reshape(len(rows), len(texts))


def read_model_config(bundle: Bundle) -> ModelConfig:
    return as_description(bundle.config).model


def read_vidlpro(model: PathLike) -> Bundle:
    refuse_other_labs_model(model)
    if is_torch_export(model):
        bundle, fine_tuned = read_export(model, KIND, "VidLPRO")
        if fine_tuned:  # What was measured of the old matching head no longer holds.
            bundle = dataclasses.replace(bundle, config=bundle.config | {"matching": None})
    else:
        bundle = read_bundle(model, KIND)
    expected = param_shapes(as_description(bundle.config, model).model)
    check_shapes(trees.flatten(bundle.params), expected, model)
    return bundle


def load(model: PathLike, dtype: str = "auto") -> Model:
    """Loads a bundle's folder, a finished run's workdir, a `torch` export or a hub name."""
    return Model(read_vidlpro(model), dtype)
