"""The names and settings of BERT's embeddings and layers, which BLIP shares."""

from collections.abc import Mapping
from typing import Any

from surgical_jax.errors import unknown
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.mlp import ACTIVATIONS
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.mapping import Link, every_layer, linear, norm, within

# Our config fields, with their names in transformers' config.json.
TRANSFORMER_KEYS = {
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "activation": "hidden_act",
    "norm_epsilon": "layer_norm_eps",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}
BERT_KEYS = {
    **TRANSFORMER_KEYS,
    "vocabulary": "vocab_size",
    "max_positions": "max_position_embeddings",
    "token_types": "type_vocab_size",
}


def has_type(stored: Mapping[str, Any], model_type: str, telling_key: str) -> bool:
    """The oldest config.json files have no `model_type`, and are known by one of their keys."""
    return stored.get("model_type", telling_key in stored and model_type) == model_type


def config_fields(
    stored: Mapping[str, Any], keys: Mapping[str, str], source: PathLike
) -> dict[str, Any]:
    """The settings that a config.json gives, under our names."""
    fields = {ours: stored[theirs] for ours, theirs in keys.items() if theirs in stored}
    if fields.get("activation", "gelu") not in ACTIVATIONS:
        raise unknown(f"activation in {source}:", fields["activation"], ACTIVATIONS)
    return fields


def _attention_links(ours: str, theirs: str) -> list[Link]:
    return [
        *linear(f"{ours}/query", f"{theirs}.self.query"),
        *linear(f"{ours}/key", f"{theirs}.self.key"),
        *linear(f"{ours}/value", f"{theirs}.self.value"),
        *linear(f"{ours}/out", f"{theirs}.output.dense"),
        *norm(f"{ours}_norm", f"{theirs}.output.LayerNorm"),
    ]


def encoder_links(config: BertConfig, cross_attention: bool = False) -> list[Link]:
    """Links for `BertEmbeddings` and each `BertLayer`, relative to transformers' `BertModel`."""
    embeddings = [
        Link("words", "word_embeddings.weight"),
        Link("positions", "position_embeddings.weight"),
        *norm("norm", "LayerNorm"),
    ]
    if config.token_types:
        embeddings.append(Link("types", "token_type_embeddings.weight"))
    layer = [
        *_attention_links("attention", "attention"),
        *(_attention_links("cross_attention", "crossattention") if cross_attention else []),
        *linear("mlp/up", "intermediate.dense"),
        *linear("mlp/down", "output.dense"),
        *norm("mlp_norm", "output.LayerNorm"),
    ]
    return [
        *within("embeddings/", "embeddings.", embeddings),
        *every_layer(config.layers, "encoder.layer", layer),
    ]
