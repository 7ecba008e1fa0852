"""PitVQA++'s three steps, serialised by jax.export."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pitvqa_jax.export.stock import merged
from pitvqa_jax.modeling import generate
from pitvqa_jax.modeling.model import Caches, PitVqa
from pitvqa_jax.modeling.text import MAX_PROMPT_TOKENS
from surgical_jax.export import stablehlo
from surgical_jax.nn.attention import KeysValues
from surgical_jax.nn.layers import Compute
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle
from surgical_jax.weights.tokenizer import END_OF_TEXT

_SIGNATURES = """| Function | Inputs | Outputs |
|---|---|---|
| `encode_images` | uint8 [batch, {size}, {size}, 3] | features |
| `prefill` | features; int32 ids [batch, {length}], padded on the left with -1 | logits, pictures, state |
| `decode` | pictures; state; int32 ids [batch] | logits, state |

The prompt is `Question: ...\\nAnswer:`. The adapters are merged. The state has room for {steps}
calls of `decode`, and id {end} ends an answer."""  # noqa: E501


def _plain(tree: Any) -> Any:
    """Named tuples as lists, which another program can deserialise."""
    return [_plain(branch) for branch in tree] if isinstance(tree, tuple | list) else tree


def _keys_values(layers: Any) -> list[KeysValues]:
    return [KeysValues(*layer) for layer in layers]


def write_stablehlo(folder: Path, bundle: Bundle, dtype: str) -> None:
    config, bundle = merged(bundle)
    network, size = PitVqa(config, Compute(dtype, attention="xla")), config.vision.image_size
    steps, batch = bundle.config["preprocessing"]["answer_tokens"], stablehlo.batch_size()
    encode_images = functools.partial(network.run, "encode_images")

    def prefill(params: trees.Params, features: jax.Array, prompts: jax.Array) -> Any:
        return _plain(generate.prefill(network, params, features, prompts[:, None], steps))

    def decode(params: trees.Params, pictures: Any, state: Any, tokens: jax.Array) -> Any:
        caches, filled, slot = state
        state = generate.DecodeState(Caches(*map(_keys_values, caches)), filled, slot)
        return _plain(generate.decode(network, params, _keys_values(pictures), state, tokens))

    images = jax.ShapeDtypeStruct((batch, size, size, 3), np.uint8)
    features = jax.eval_shape(encode_images, bundle.params, images)
    prompts = jax.ShapeDtypeStruct((batch, MAX_PROMPT_TOKENS), np.int32)
    _, pictures, state = jax.eval_shape(prefill, bundle.params, features, prompts)
    functions: dict[str, stablehlo.Function] = {
        "encode_images": (encode_images, [images]),
        "prefill": (prefill, [features, prompts]),
        "decode": (decode, [pictures, state, jax.ShapeDtypeStruct((batch,), np.int32)]),
    }
    end = bundle.tokenizer.token_id(END_OF_TEXT)
    signatures = _SIGNATURES.format(size=size, length=MAX_PROMPT_TOKENS, steps=steps, end=end)
    stablehlo.write_functions(folder, bundle, dtype, functions, signatures)
