"""PitVQA++ in other formats."""

import argparse
import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pitvqa_jax.modeling import generate
from pitvqa_jax.modeling.model import Caches, PitVqa, PitVqaConfig, init_params
from pitvqa_jax.modeling.text import MAX_PROMPT_TOKENS
from pitvqa_jax.training.build import starting_point
from pitvqa_jax.training.run_config import PitVqaRunConfig
from pitvqa_jax.weights.adapter_files import read_adapters, write_adapters
from pitvqa_jax.weights.bundle import (
    KIND,
    Description,
    Preprocessing,
    Trained,
    from_bundle,
)
from pitvqa_jax.weights.convert import GPT2_KEYS, gpt2_links, grounded_links
from surgical_jax.export import stablehlo, stock, timm_tower
from surgical_jax.export.parameters import starting_params, write_orbax
from surgical_jax.nn.attention import KeysValues
from surgical_jax.nn.layers import Compute
from surgical_jax.weights import trees
from surgical_jax.weights.bert import BERT_KEYS
from surgical_jax.weights.bundle import (
    Bundle,
    flat_params,
    read_bundle,
    write_bundle,
    write_description,
)
from surgical_jax.weights.mapping import within
from surgical_jax.weights.tokenizer import END_OF_TEXT

_TRANSFORMERS_USAGE = """## In PyTorch

vision/ is the image encoder, grounded/ a BlipTextModel over GPT-2's vocabulary, and decoder/ a
GPT2LMHeadModel with the adapters merged in. A text is `Question: ...\\nAnswer:`, then the answer
after a space.

```python
import torch, transformers
from safetensors.torch import load_file
from torch.nn import functional as F

load = dict(dtype=torch.float32)
vision = transformers.AutoModel.from_pretrained("FOLDER/vision", **load)
grounded = transformers.BlipTextModel.from_pretrained("FOLDER/grounded", add_pooling_layer=False, **load)
decoder = transformers.GPT2LMHeadModel.from_pretrained("FOLDER/decoder", **load)
tokenizer = transformers.AutoTokenizer.from_pretrained("FOLDER/decoder")
{extras_lines}

def logits(pixel_values, ids, question_length):
    features = vision(pixel_values).last_hidden_state{final_norm}
    # Question tokens see the whole question, and an answer token what comes before it.
    mask = torch.full((len(ids), 1, ids.shape[1], ids.shape[1]), -torch.inf).triu(1)
    mask[..., :question_length] = 0
    x = grounded(ids, mask, encoder_hidden_states=features).last_hidden_state{bridge}
    return decoder(inputs_embeds=x).logits
```

{extras}
"""  # noqa: E501
_BRIDGE = """
    x = decoder.transformer.wte(ids) + F.linear(x, *(extras[f"bridge.{k}"].float() for k in ("weight", "bias")))"""  # noqa: E501
_FINAL_NORM = """
    features = F.layer_norm(features, [{width}], norm["norm.weight"].float(), norm["norm.bias"].float(), {epsilon})"""  # noqa: E501
_SIGNATURES = """| Function | Inputs | Outputs |
|---|---|---|
| `encode_images` | uint8 [batch, {size}, {size}, 3] | features |
| `prefill` | features; int32 ids [batch, {length}], padded on the left with -1 | logits, pictures, state |
| `decode` | pictures; state; int32 ids [batch] | logits, state |

The prompt is `Question: ...\\nAnswer:`. The adapters are merged. The state has room for {steps}
calls of `decode`, and id {end} ends an answer."""  # noqa: E501


def trained(args: argparse.Namespace) -> Bundle:
    if args.base:
        return read_adapters(args.model, args.base)
    bundle = read_bundle(args.model, KIND)
    from_bundle(bundle, args.model)  # Checks it.
    return bundle


def untrained(config: PitVqaRunConfig) -> Bundle:
    start = starting_point(config)
    params = starting_params(
        functools.partial(init_params, start.model), start.weights(), config.seed
    )
    preprocessing = Preprocessing(start.model.vision.image_size)
    description = Description(start.model, preprocessing, start.provenance)
    return Trained(description, params, start.tokenizer).to_bundle()


def _merged(bundle: Bundle) -> tuple[PitVqaConfig, Bundle]:
    merged = from_bundle(bundle, "the model").merged()
    model = merged.description.model
    config = bundle.config | {"model": dataclasses.asdict(model)}
    return model, dataclasses.replace(bundle, config=config, params=merged.params)


def _transformers_usage(config: PitVqaConfig, extras: str) -> str:
    residual, vision = config.decoder_input == "residual", config.vision
    lines = ['extras = load_file("FOLDER/extras.safetensors")\n'] * residual
    lines += ['norm = load_file("FOLDER/vision/final_norm.safetensors")\n'] * vision.mean_pooling
    final_norm = _FINAL_NORM.format(width=vision.width, epsilon=vision.norm_epsilon)
    return _TRANSFORMERS_USAGE.format(
        extras_lines="".join(lines),
        final_norm=final_norm * vision.mean_pooling,
        bridge=_BRIDGE * residual,
        extras=extras,
    )


def write_transformers(folder: Path, bundle: Bundle, dtype: str) -> None:
    config, bundle = _merged(bundle)
    flat, end = flat_params(bundle, dtype), bundle.tokenizer.token_id(END_OF_TEXT)
    remaining, ends = dict(flat), {"bos_token_id": end, "eos_token_id": end}
    stock.write_image_tower(folder / "vision", config.vision, remaining, "vision/")

    settings = {"model_type": "blip_text_model", "architectures": ["BlipTextModel"], **ends}
    settings |= stock.settings_of(config.grounded, BERT_KEYS)
    # Without is_decoder, transformers builds no cross-attention.
    settings |= {"is_decoder": True, "encoder_hidden_size": config.vision.width}
    settings |= {"sep_token_id": end, "pad_token_id": None}
    links = within("grounded/", "", grounded_links(config.grounded))
    stock.write_model(folder / "grounded", settings, remaining, links)

    settings = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], **ends}
    settings |= stock.settings_of(config.decoder, GPT2_KEYS | {"mlp_width": "n_inner"})
    links = within("decoder/", "transformer.", gpt2_links(config.decoder))
    stock.write_model(folder / "decoder", settings, remaining, links)
    special = {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT}
    stock.write_tokenizer(folder / "decoder", bundle.tokenizer, **special)

    usage = _transformers_usage(config, stock.write_extras(folder, remaining))
    write_description(folder, bundle, flat, usage, export="transformers")


def write_timm(folder: Path, bundle: Bundle, dtype: str) -> None:
    vision = from_bundle(bundle, "the model").description.model.vision
    timm_tower.write_export(folder, bundle, dtype, vision, "vision/")


def _plain(tree: Any) -> Any:
    """Named tuples as lists, which another program can deserialise."""
    return [_plain(branch) for branch in tree] if isinstance(tree, tuple | list) else tree


def _keys_values(layers: Any) -> list[KeysValues]:
    return [KeysValues(*layer) for layer in layers]


def write_stablehlo(folder: Path, bundle: Bundle, dtype: str) -> None:
    config, bundle = _merged(bundle)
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


WRITERS = {
    "bundle": write_bundle,
    "orbax": write_orbax,
    "transformers": write_transformers,
    "stablehlo": write_stablehlo,
    "timm": write_timm,
    "adapters": write_adapters,
}
