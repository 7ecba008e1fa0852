"""The three pretrained checkpoints: their settings, and links to their tensors."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pitvqa_jax.modeling.gpt2 import Gpt2Config
from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.bert import BERT_KEYS, config_fields, encoder_links, has_type
from surgical_jax.weights.mapping import LazyParams, Link, every_layer, from_pytorch, norm, within
from surgical_jax.weights.sources import open_tensors, read_config
from surgical_jax.weights.tokenizer import Tokenizer, load_tokenizer

# Our config fields, with their names in transformers' config.json.
GPT2_KEYS = {
    "vocabulary": "vocab_size",
    "width": "n_embd",
    "layers": "n_layer",
    "heads": "n_head",
    "max_positions": "n_positions",
    "activation": "activation_function",
    "norm_epsilon": "layer_norm_epsilon",
    "dropout": "resid_pdrop",
}
_GPT2_VARIANTS = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
# Task heads, and causal masks that older versions saved.
_GPT2_UNUSED = (
    r"(score|classifier|qa_outputs|multiple_choice_head)\..*",
    r"h\.\d+\.attn\.(masked_)?bias",
)
# BLIP's other models, and a buffer that counts from 0.
_BLIP_UNUSED = (
    r"(vision_model|text_decoder|vision_proj|text_proj|itm_head|pooler)\..*",
    r"embeddings\.position_ids",
)
_BLIP_DEFAULTS = BertConfig(vocabulary=30524, heads=8, dropout=0.0, attention_dropout=0.0)
_READS_PICTURES = r"crossattention\.self\.(key|value)\.weight"
_WORDS = "grounded/embeddings/words"


def read_gpt2_config(source: PathLike) -> Gpt2Config:
    stored = read_config(source)
    if not has_type(stored, "gpt2", "n_embd"):
        raise UserError(
            f"model.decoder_init: {source} holds a {stored.get('model_type')!r}, not a GPT-2."
        )
    for key, usual in (_GPT2_VARIANTS | {"tie_word_embeddings": True}).items():
        if stored.get(key, usual) != usual:
            raise UserError(f"{source} sets {key} to {stored[key]}, which is not supported.")
    config = Gpt2Config(**config_fields(stored, GPT2_KEYS, source))
    return dataclasses.replace(config, mlp_width=stored.get("n_inner") or 4 * config.width)


def read_grounded_config(source: PathLike) -> BertConfig:
    """The text encoder of a BLIP checkpoint, with BLIP's own vocabulary size."""
    stored = read_config(source)
    if stored.get("model_type") not in ("blip", "blip_text_model"):
        raise UserError(
            f"model.grounded_init: {source} holds a {stored.get('model_type')!r}, not a BLIP."
        )
    fields = config_fields(stored.get("text_config", stored), BERT_KEYS, source)
    return dataclasses.replace(dataclasses.replace(_BLIP_DEFAULTS, **fields), token_types=0)


def gpt2_links(config: Gpt2Config) -> list[Link]:
    """Links for `Gpt2`, relative to transformers' `transformer.`. Adapters have none."""
    projections = {
        "attention/qkv": "attn.c_attn",
        "attention/out": "attn.c_proj",
        "mlp/up": "mlp.c_fc",
        "mlp/down": "mlp.c_proj",
    }
    block = [*norm("attention_norm", "ln_1"), *norm("mlp_norm", "ln_2")]
    for ours, theirs in projections.items():  # GPT-2 stores its kernels as we do.
        block += within(ours, theirs, [Link("/kernel", ".weight"), Link("/bias", ".bias")])
    links = [Link("words", "wte.weight"), Link("positions", "wpe.weight"), *norm("norm", "ln_f")]
    return links + every_layer(config.layers, "h", block)


def grounded_links(config: BertConfig) -> list[Link]:
    """Links for `GroundedEncoder`, relative to transformers' `BlipTextModel`."""
    return encoder_links(config, cross_attention=True)


def load_gpt2(source: PathLike, config: Gpt2Config, shapes: Mapping[str, Any]) -> LazyParams:
    links = within("decoder/", "", gpt2_links(config))
    return from_pytorch(
        source,
        links,
        shapes,
        prefixes=("transformer.",),
        unused=_GPT2_UNUSED,
        tied={"wte.weight": "lm_head.weight"},
    )


def load_grounded(
    source: PathLike,
    config: BertConfig,
    shapes: Mapping[str, Any],
    tokenizer: Tokenizer,
    shortened: bool = False,
) -> LazyParams:
    """BLIP's text encoder, with its word table rebuilt for the decoder's `tokenizer`.

    A `shortened` encoder takes only the lowest layers. If the image encoder is not as wide as
    BLIP's own, cross-attention's keys are left to start at random, and its values start at zero.
    """
    stored, tensors = read_grounded_config(source), open_tensors(source)
    links = within("grounded/", "", grounded_links(config))
    higher = (rf"encoder\.layer\.{index}\..*" for index in range(config.layers, stored.layers))
    unused, new = [*_BLIP_UNUSED, *(higher if shortened else ())], []
    widths = {x.shape[-1] for name, x in tensors.items() if re.search(_READS_PICTURES, name)}
    if shapes["grounded/layer_0/cross_attention/key/kernel"].shape[0] not in widths and widths:
        new = [link for link in links if re.search(_READS_PICTURES, link.theirs)]
        unused.append(f".*{_READS_PICTURES}")
    params = from_pytorch(
        source,
        [link for link in links if link not in new],
        {**shapes, _WORDS: np.broadcast_to(0, (stored.vocabulary, config.width))},
        prefixes=("text_encoder.",),
        unused=unused,
        tensors=tensors,
    )
    for name in (link.ours for link in new if "/value/" in link.ours):
        params[name] = functools.partial(np.zeros, shapes[name].shape, np.float32)
    params[_WORDS] = functools.partial(
        _translated_words, params[_WORDS], load_tokenizer(source), tokenizer, config.vocabulary
    )
    return params


def _translated_words(
    read: Callable[[], np.ndarray], theirs: Tokenizer, ours: Tokenizer, rows: int
) -> np.ndarray:
    """Each row is the mean of the pieces that spell its token.

    WordPiece has no piece for white space, a stray byte or the end token. Those start as [SEP].
    """
    table, separator = read(), [theirs.token_id("[SEP]")]
    words = np.empty((rows, table.shape[1]), np.float32)
    for token in range(rows):
        words[token] = table[theirs.encode(ours.decode([token])) or separator].mean(axis=0)
    return words
