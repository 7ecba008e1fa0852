"""Reads SurgCLIP's checkpoint: one PyTorch file, with no config and no tokenizer."""

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.bert import encoder_links
from surgical_jax.weights.mapping import (
    Link,
    every_layer,
    from_pytorch,
    fused_linear,
    linear,
    norm,
    read_all,
    shapes_of,
    within,
)
from surgical_jax.weights.sources import open_tensors
from surgical_jax.weights.stored_tensors import StoredTensor
from surgical_jax.weights.tokenizer import Tokenizer, load_tokenizer
from surgical_jax.weights.towers.links import mlp_links, patch_links
from vidlpro_jax.modeling.surgclip import SurgClip, SurgClipConfig

log = logging.getLogger(__name__)

TOKENIZER = "google-bert/bert-base-uncased"
_VIDEO, _TEXT = "vision_encoder.model.", "text_encoder."
_HEAD_WIDTH = 64  # No tensor's shape tells the number of heads. This is ViT's and BERT's.
# The parts of the two towers that play no part in a similarity.
_UNUSED = (
    r"vision_encoder\.model\.(cls_token|head\..*)",
    r"text_encoder\.(embeddings\.(position|token_type)_ids|(pooler|cls)\..*|.*\.crossattention\..*)",
)
_OF_THE_MODEL = re.compile(r"(vision|text)_(encoder|proj)\..*|temp")


def _model_tensors(path: PathLike) -> dict[str, StoredTensor]:
    """The tensors under their usual names, wherever a training script has nested them."""
    tensors = open_tensors(path)
    anchor = next(name for name in tensors if _VIDEO in name)
    prefix = anchor[: anchor.index(_VIDEO)]
    found = {
        name.removeprefix(prefix).replace(f"{_TEXT}bert.", _TEXT): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
    others = {name.partition(".")[0] for name in found if not _OF_THE_MODEL.fullmatch(name)}
    if others := others - {"vision_layernorm"}:
        log.info("%s also holds %s, which is not needed.", path, ", ".join(sorted(others)))
    return {name: tensor for name, tensor in found.items() if _OF_THE_MODEL.fullmatch(name)}


def _config_from_shapes(tensors: Mapping[str, StoredTensor], path: PathLike) -> SurgClipConfig:
    def shape(name: str, axes: int) -> tuple[int, ...]:
        if name not in tensors or len(tensors[name].shape) != axes:
            raise UserError(
                f"The tensors of {path} do not fit SurgCLIP: {name} is missing or misshapen."
            )
        return tensors[name].shape

    def blocks(prefix: str, first_mlp_layer: str) -> dict:
        mlp_width, width = shape(f"{prefix}.0.{first_mlp_layer}.weight", 2)
        numbers = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in tensors)
        layers = len({number[1] for number in numbers if number})
        heads = max(width // _HEAD_WIDTH, 1)
        return {"width": width, "mlp_width": mlp_width, "layers": layers, "heads": heads}

    patch_size = shape(f"{_VIDEO}patch_embed.proj.weight", 4)[-1]
    vision = VitConfig(
        image_size=patch_size * math.isqrt(shape(f"{_VIDEO}pos_embed", 3)[1]),
        patch_size=patch_size,
        norm_epsilon=1e-6,
        **blocks(f"{_VIDEO}blocks", "mlp.fc1"),
    )
    text = BertConfig(
        vocabulary=shape(f"{_TEXT}embeddings.word_embeddings.weight", 2)[0],
        max_positions=shape(f"{_TEXT}embeddings.position_embeddings.weight", 2)[0],
        **blocks(f"{_TEXT}encoder.layer", "intermediate.dense"),
    )
    frames, embedding_size = shape(f"{_VIDEO}time_embed", 3)[1], shape("vision_proj.weight", 2)[0]
    return SurgClipConfig(vision, text, frames, embedding_size)


def _attention_links(ours: str, theirs: str, their_norm: str) -> list[Link]:
    return [
        *norm(f"{ours}_norm", their_norm),
        *fused_linear([f"{ours}/{part}" for part in ("query", "key", "value")], f"{theirs}.qkv"),
        *linear(f"{ours}/out", f"{theirs}.proj"),
    ]


def _links(config: SurgClipConfig) -> list[Link]:
    block = [
        *_attention_links("time_attention", "temporal_attn", "temporal_norm1"),
        *linear("time_projection", "temporal_fc"),
        *_attention_links("attention", "attn", "norm1"),
        *norm("mlp_norm", "norm2"),
        *mlp_links(),
    ]
    video = [
        *patch_links(config.vision, "patch_embed.proj"),
        # Row 0 is for the unused [CLS].
        Link("positions", "pos_embed", lambda table: table[0, 1:]),
        Link("times", "time_embed", lambda table: table[0]),
        *every_layer(config.vision.layers, "blocks", block),
        *norm("norm", "norm"),
        *norm("pool_norm", "pool_norm"),
    ]
    return [
        *within("video/", _VIDEO, video),
        *within("text/", _TEXT, encoder_links(config.text)),
        *linear("video_projection", "vision_proj"),
        *linear("text_projection", "text_proj"),
        Link("temperature", "temp", np.squeeze),
    ]


def read_surgclip(path: PathLike) -> tuple[SurgClipConfig, trees.Params]:
    """The architecture and the parameters of `SurgClip`. Every parameter must be in the file."""
    tensors = _model_tensors(path)
    config = _config_from_shapes(tensors, path)
    size = config.vision.image_size
    inputs = np.zeros((1, 1, size, size, 3), np.uint8), np.zeros((1, 1), int), np.ones(1, int)
    shapes = shapes_of(SurgClip(config), *inputs)
    readers = from_pytorch(path, _links(config), shapes, unused=_UNUSED, tensors=tensors)
    return config, trees.nest(read_all(readers, shapes))


def read_surgclip_tokenizer(path: PathLike, vocabulary: int) -> Tokenizer:
    """A tokenizer.json of the right size beside the checkpoint, or else BERT's from the hub."""
    beside = Path(path).expanduser().parent
    if (beside / "tokenizer.json").is_file() and len(local := load_tokenizer(beside)) == vocabulary:
        return local
    remedy = f"Put the tokenizer.json that it was trained with ({TOKENIZER}'s) in {beside}."
    try:
        tokenizer = load_tokenizer(TOKENIZER)
    except UserError as error:
        raise UserError(
            f"{path} needs a tokenizer, which could not be fetched. {remedy}"
        ) from error
    if len(tokenizer) != vocabulary:
        raise UserError(f"{path} knows {vocabulary:,} tokens, not {len(tokenizer):,}. {remedy}")
    return tokenizer
