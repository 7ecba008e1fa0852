"""VidLPRO's backbones for the stock classes of transformers and timm."""

from pathlib import Path

from surgical_jax.export import stock
from surgical_jax.weights.bert import BERT_KEYS
from surgical_jax.weights.bundle import Bundle, flat_params, write_description
from surgical_jax.weights.towers.families import FAMILIES
from vidlpro_jax.inference.model import read_model_config
from vidlpro_jax.modeling.model import ModelConfig
from vidlpro_jax.weights.convert import IMAGE_PREFIX, bert_links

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
    stock.write_timm_export(folder, bundle, dtype, read_model_config(bundle).vision, IMAGE_PREFIX)
