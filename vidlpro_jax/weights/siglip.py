"""Reads a whole SigLIP model in transformers' layout, with its tokenizer."""

import dataclasses
import string
from collections.abc import Callable

import numpy as np
import sentencepiece

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights import trees
from surgical_jax.weights.bert import TRANSFORMER_KEYS, config_fields
from surgical_jax.weights.mapping import (
    Link,
    every_layer,
    from_pytorch,
    linear,
    norm,
    read_all,
    shapes_of,
    within,
)
from surgical_jax.weights.sources import find_file, read_config, require_file
from surgical_jax.weights.tokenizer import load_tokenizer, require_known_words
from surgical_jax.weights.towers.families import FAMILIES
from surgical_jax.weights.towers.links import siglip_layer_links
from surgical_jax.weights.vit import read_vit_config, vit_links
from vidlpro_jax.modeling.siglip import Siglip, SiglipConfig

TEXT_SIZE_KEYS = {"vocabulary": "vocab_size", "text_length": "max_position_embeddings"}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class SiglipTokenizer:
    """SigLIP's own SentencePiece model, or else a tokenizer.json, as SigLIP 2 has."""

    def __init__(self, source: PathLike) -> None:
        if path := find_file(source, "spiece.model"):
            try:
                pieces = sentencepiece.SentencePieceProcessor(model_file=str(path))
            except RuntimeError as error:
                raise UserError(f"{path} is cut short or damaged. Copy it again.") from error

            # Its captions had no punctuation, and were padded with the end-of-text token.
            def ids(text: str) -> list[int]:
                found = pieces.encode(" ".join(text.translate(_NO_PUNCTUATION).split()))
                require_known_words(text, pieces.decode(found))
                return found

            self._ids: Callable[[str], list[int]] = ids
            self._end = self.pad = pieces.piece_to_id("</s>")
        else:
            tokenizer = load_tokenizer(source)
            names = read_json(require_file(source, "tokenizer_config.json"))
            self._ids = tokenizer.encode_prompt
            self._end, self.pad = (
                tokenizer.token_id(names.get(key) or "</s>") for key in ("eos_token", "pad_token")
            )

    def encode(self, text: str) -> list[int]:
        return [*self._ids(text.lower()), self._end]


def read_siglip_config(source: PathLike) -> SiglipConfig:
    vision, text = read_vit_config(source), read_config(source).get("text_config") or {}
    blocks = config_fields(text, TRANSFORMER_KEYS, source)
    return SiglipConfig(
        vision,
        dataclasses.replace(FAMILIES[vision.kind].defaults, **blocks),
        **config_fields(text, TEXT_SIZE_KEYS, source),
    )


def text_tower_links(blocks: VitConfig) -> list[Link]:
    """CLIP's text tower has the same names."""
    return [
        Link("words", "embeddings.token_embedding.weight"),
        Link("positions", "embeddings.position_embedding.weight"),
        *every_layer(blocks.layers, "encoder.layers", siglip_layer_links()),
        *norm("norm", "final_layer_norm"),
    ]


def siglip_links(config: SiglipConfig) -> list[Link]:
    text = [*text_tower_links(config.text), *linear("head", "head")]
    return [
        *within("image/", "vision_model.", vit_links(config.vision)),
        *within("text/", "text_model.", text),
        *(Link(name, name, np.squeeze, np.atleast_1d) for name in ("logit_scale", "logit_bias")),
    ]


def read_siglip(source: PathLike) -> tuple[SiglipConfig, trees.Params]:
    """The architecture and the parameters of `Siglip`, from a hub name or a folder."""
    config = read_siglip_config(source)
    size = config.vision.image_size
    inputs = np.zeros((1, size, size, 3), np.uint8), np.zeros((1, config.text_length), np.int32)
    shapes = shapes_of(Siglip(config), *inputs)
    readers = from_pytorch(source, siglip_links(config), shapes, unused=[r".*\.position_ids"])
    return config, trees.nest(read_all(readers, shapes))
