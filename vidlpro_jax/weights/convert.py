"""VidLPRO's backbones from PyTorch checkpoints of an image tower and BERT."""

import dataclasses
import functools

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.resizing import interpolation_matrix
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.bert import BERT_KEYS, config_fields, encoder_links, has_type
from surgical_jax.weights.bundle import check_shapes, open_bundle_tensors
from surgical_jax.weights.mapping import (
    LazyParams,
    Link,
    Transform,
    from_pytorch,
    linear,
    norm,
    within,
)
from surgical_jax.weights.sources import read_config
from surgical_jax.weights.vit import load_vit, read_vit_config, vit_links
from vidlpro_jax.modeling.model import ModelConfig, param_shapes
from vidlpro_jax.weights.description import read_description

IMAGE_PREFIX = "video/image/"
_UNUSED = (
    r"(pooler\.dense|cls\.seq_relationship|classifier|qa_outputs)\.(weight|bias)",
    r"embeddings\.(position_ids|token_type_ids)",
)
_TIED = {
    "embeddings.word_embeddings.weight": "cls.predictions.decoder.weight",
    "cls.predictions.bias": "cls.predictions.decoder.bias",
}


def read_bert_config(source: PathLike) -> BertConfig:
    stored = read_config(source)
    if not has_type(stored, "bert", "type_vocab_size"):
        raise UserError(
            f"{source} holds a model of type {stored.get('model_type')!r}. "
            "model.text_init must be a BERT."
        )
    if not stored.get("tie_word_embeddings", True):
        raise UserError(f"{source} has a word head of its own. Only a tied one is supported.")
    return BertConfig(**config_fields(stored, BERT_KEYS, source))


def bert_links(config: BertConfig, body: str = "") -> list[Link]:
    """Links for BertForMaskedLM, whose body has the prefix "bert." in a saved file."""
    links = within("", body, encoder_links(config))
    head = [*linear("transform", "transform.dense"), *norm("norm", "transform.LayerNorm")]
    links += within("word_head/", "cls.predictions.", [*head, Link("bias", "bias")])
    return within("text/", "", links)


def load_backbones(config: ModelConfig, vision_init: PathLike, text_init: PathLike) -> LazyParams:
    """Readers of the pretrained parameters. An empty name leaves that backbone random."""
    shapes, loaded = param_shapes(config), LazyParams()
    if vision_init:
        # The whole checkpoint is checked, even if only its lower layers are used.
        tower = dataclasses.replace(config.vision, layers=read_vit_config(vision_init).layers)
        whole = param_shapes(dataclasses.replace(config, vision=tower))
        readers = load_vit(vision_init, tower, whole, IMAGE_PREFIX)
        loaded |= {name: read for name, read in readers.items() if name in shapes}
    if text_init:
        loaded |= from_pytorch(
            text_init,
            bert_links(config.text),
            shapes,
            prefixes=("bert.",),
            unused=_UNUSED,
            optional=(r"cls\.predictions\..*",),
            tied=_TIED,
        )
    return loaded


def load_bundle_weights(config: ModelConfig, source: PathLike) -> LazyParams:
    """A bundle's parameters, with its tables fitted to this resolution and number of frames."""
    resizers: dict[str, Transform] = {
        link.ours: lambda x, link=link: link.to_ours(link.to_theirs(x))  # type: ignore[misc]
        for link in within(IMAGE_PREFIX, "", vit_links(config.vision))
        if "position" in link.ours
    }
    resizers["video/frame_embedding"] = lambda x: interpolation_matrix(len(x), config.frames) @ x
    stored = open_bundle_tensors(source)

    def read(name: str) -> np.ndarray:
        return resizers.get(name, np.asarray)(stored[name].read().astype(np.float32))

    found = {name: read(name) if name in resizers else tensor for name, tensor in stored.items()}
    # A run with frozen layers has no attention across frames in those. Here it starts anew, with
    # its gate at zero, so that it changes nothing until it has trained.
    added = tuple(
        f"video/time_{layer}/"
        for layer in range(config.first_time_layer, read_description(source).model.first_time_layer)
    )
    shapes = {name: x for name, x in param_shapes(config).items() if not name.startswith(added)}
    check_shapes(found, shapes, source)
    # The new run's config sets the temperature.
    return {name: functools.partial(read, name) for name in stored if name != "heads/temperature"}
