"""PitVQA++'s parts, as the stock classes of transformers and timm load them."""

import dataclasses
from pathlib import Path
from typing import Any

from pitvqa_jax.export.peft_files import BASE, is_pure_lora, write_peft
from pitvqa_jax.modeling.gpt2 import Gpt2Config
from pitvqa_jax.modeling.model import PitVqaConfig
from pitvqa_jax.weights.bundle import from_bundle
from pitvqa_jax.weights.convert import GPT2_KEYS, gpt2_links, grounded_links
from surgical_jax.export import stock
from surgical_jax.weights.bert import BERT_KEYS
from surgical_jax.weights.bundle import Bundle, flat_params, write_description
from surgical_jax.weights.mapping import within
from surgical_jax.weights.tokenizer import END_OF_TEXT, Tokenizer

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


def merged(bundle: Bundle) -> tuple[PitVqaConfig, Bundle]:
    """With the adapters added into GPT-2's kernels."""
    plain = from_bundle(bundle, "the model").merged()
    model = plain.description.model
    config = bundle.config | {"model": dataclasses.asdict(model)}
    return model, dataclasses.replace(bundle, config=config, params=plain.params)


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


def _write_gpt2(
    folder: Path, config: Gpt2Config, remaining: dict[str, Any], tokenizer: Tokenizer
) -> None:
    end = tokenizer.token_id(END_OF_TEXT)
    settings: dict[str, Any] = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    settings |= {"bos_token_id": end, "eos_token_id": end}
    settings |= stock.settings_of(config, GPT2_KEYS | {"mlp_width": "n_inner"})
    links = within("decoder/", "transformer.", gpt2_links(config))
    stock.write_model(folder, settings, remaining, links)
    stock.write_tokenizer(folder, tokenizer, bos_token=END_OF_TEXT, eos_token=END_OF_TEXT)


def write_transformers(folder: Path, bundle: Bundle, dtype: str) -> None:
    adapted, (config, bundle) = bundle, merged(bundle)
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

    _write_gpt2(folder / "decoder", config.decoder, remaining, bundle.tokenizer)
    if is_pure_lora(adapted):  # PEFT would add the adapters to decoder/ a second time.
        _write_gpt2(folder / BASE, config.decoder, flat_params(adapted, dtype), bundle.tokenizer)

    usage = _transformers_usage(config, stock.write_extras(folder, remaining))
    usage += write_peft(folder, adapted, dtype, has_base=True)
    write_description(folder, bundle, flat, usage, export="transformers")


def write_timm(folder: Path, bundle: Bundle, dtype: str) -> None:
    vision = from_bundle(bundle, "the model").description.model.vision
    stock.write_timm_export(folder, bundle, dtype, vision, "vision/")
