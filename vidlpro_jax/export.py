"""VidLPRO in other formats."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surgical_jax.export import stablehlo, stock, timm_tower
from surgical_jax.export.parameters import starting_params, write_orbax
from surgical_jax.nn.layers import Compute
from surgical_jax.weights import trees
from surgical_jax.weights.bert import BERT_KEYS
from surgical_jax.weights.bundle import Bundle, flat_params, write_bundle, write_description
from surgical_jax.weights.towers.families import FAMILIES
from vidlpro_jax.inference.model import read_model_config, read_vidlpro
from vidlpro_jax.modeling.model import ModelConfig, VidLPRO
from vidlpro_jax.training.build import blueprint
from vidlpro_jax.training.bundling import make_bundle
from vidlpro_jax.training.run_config import VidLproRunConfig
from vidlpro_jax.weights.convert import IMAGE_PREFIX, bert_links
from vidlpro_jax.weights.description import as_description

_TRANSFORMERS_USAGE = """## In PyTorch

vision/ is a {kind} and text/ a BertForMaskedLM. With the projections they give the embeddings of
single frames and of texts:

```python
import torch, transformers
from safetensors.torch import load_file
from torch.nn import functional as F

vision = transformers.AutoModel.from_pretrained("FOLDER/vision", dtype=torch.float32)
text = transformers.BertForMaskedLM.from_pretrained("FOLDER/text", dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained("FOLDER/text")
extras = load_file("FOLDER/extras.safetensors"){more_extras}
extras = {{name: tensor.float() for name, tensor in extras.items()}}


def project(x, head):
    return F.normalize(F.linear(x, extras[f"heads.{{head}}.weight"], extras[f"heads.{{head}}.bias"]))


def embed_frames(pixel_values):  # See vision/preprocessor_config.json.
    output = vision(pixel_values)
    return project({summary}, "video_projection")


def embed_texts(texts):
    output = text(**tokenizer(texts, padding=True, return_tensors="pt"), output_hidden_states=True)
    return project(output.hidden_states[{text_layers}][:, 0], "text_projection")
```

{extras}
"""  # noqa: E501
_SIGNATURES = """| Function | Inputs | Output |
|---|---|---|
| `embed_video` | uint8 [batch, {frames}, {size}, {size}, 3] | unit vectors |
| `embed_image` | uint8 [batch, {size}, {size}, 3] | unit vectors |
| `embed_text` | int32 ids [batch, {length}] from [CLS] to [SEP], padded; int32 lengths [batch] | unit vectors |"""  # noqa: E501


def trained(args: argparse.Namespace) -> Bundle:
    return read_vidlpro(args.model)


def untrained(config: VidLproRunConfig) -> Bundle:
    plan = blueprint(config)
    return make_bundle(plan, starting_params(plan.objective.init, plan.pretrained(), config.seed))


def _frame_summary(config: ModelConfig) -> str:
    """The PyTorch expression for what the video projection reads."""
    vision, tokens = config.vision, "output.last_hidden_state"
    if config.pooling == "cls" and vision.attention_pooling:
        return "output.pooler_output"
    if config.pooling == "mean" or not vision.class_token:
        mean = f"{tokens}[:, {vision.prefix_tokens}:].mean(1)"
        return "output.pooler_output" if vision.mean_pooling else mean
    if not vision.mean_pooling:
        return f"{tokens}[:, 0]"
    weights = 'extras["norm.weight"], extras["norm.bias"]'
    return f"F.layer_norm({tokens}[:, 0], [{vision.width}], {weights}, {vision.norm_epsilon})"


def write_transformers(folder: Path, bundle: Bundle, dtype: str) -> None:
    config, flat = read_model_config(bundle), flat_params(bundle, dtype)
    remaining = dict(flat)
    stock.write_image_tower(folder / "vision", config.vision, remaining, IMAGE_PREFIX)
    settings = {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
    settings |= stock.settings_of(config.text, BERT_KEYS)
    stock.write_model(folder / "text", settings, remaining, bert_links(config.text, "bert."))
    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    stock.write_tokenizer(folder / "text", bundle.tokenizer, **special)
    final_norm = ' | load_file("FOLDER/vision/final_norm.safetensors")'
    usage = _TRANSFORMERS_USAGE.format(
        kind=FAMILIES[config.vision.kind].model_class,
        more_extras=final_norm if config.vision.mean_pooling else "",
        summary=_frame_summary(config),
        text_layers=config.text.layers - config.fusion_layers,
        extras=stock.write_extras(folder, remaining),
    )
    write_description(folder, bundle, flat, export="transformers", usage=usage)


def write_timm(folder: Path, bundle: Bundle, dtype: str) -> None:
    timm_tower.write_export(folder, bundle, dtype, read_model_config(bundle).vision, IMAGE_PREFIX)


def write_stablehlo(folder: Path, bundle: Bundle, dtype: str) -> None:
    network = VidLPRO(read_model_config(bundle), Compute(dtype, attention="xla"))
    settings, batch = as_description(bundle.config).preprocessing, stablehlo.batch_size()
    frames, size, length = (settings[key] for key in ("num_frames", "image_size", "text_length"))

    def embed_video(params: trees.Params, clips: jax.Array) -> Any:
        return network.apply({"params": params}, clips, method="embed_video")

    def embed_text(params: trees.Params, tokens: jax.Array, lengths: jax.Array) -> Any:
        return network.apply({"params": params}, tokens, lengths, method="encode_text")[1]

    def shaped(kind: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch, *shape), kind)

    functions: dict[str, stablehlo.Function] = {
        "embed_video": (embed_video, [shaped(np.uint8, frames, size, size, 3)]),
        "embed_image": (lambda p, x: embed_video(p, x[:, None]), [shaped(np.uint8, size, size, 3)]),
        "embed_text": (embed_text, [shaped(np.int32, length), shaped(np.int32)]),
    }
    signatures = _SIGNATURES.format(frames=frames, size=size, length=length)
    stablehlo.write_functions(folder, bundle, dtype, functions, signatures)


WRITERS = {
    "bundle": write_bundle,
    "orbax": write_orbax,
    "transformers": write_transformers,
    "stablehlo": write_stablehlo,
    "timm": write_timm,
}
