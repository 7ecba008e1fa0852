"""VidLPRO's two towers as ONNX graphs."""

from pathlib import Path

from surgical_jax.export.onnx_graphs import OPSET, as_tensors, require_onnx, write_graph
from surgical_jax.export.standalone import write_modules
from surgical_jax.weights.bundle import Bundle, flat_params, write_description
from vidlpro_jax.export.pytorch import frames_advice, with_every_setting

MODULES = {
    "vidlpro_onnx": "vidlpro_jax.export.shipped.onnx_model",
    "example": "vidlpro_jax.export.shipped.onnx_example",
}
_USAGE = """## In ONNX Runtime

vidlpro_onnx.py prepares frames and texts, and runs the graphs. It needs
`pip install onnxruntime tokenizers pillow`.

    python example.py 0.jpg 1.jpg 2.jpg 3.jpg --texts "clipping the duct" "cutting the artery"

| File | Inputs | Output |
|---|---|---|
| embed_video.onnx | `clips`: uint8 RGB [batch, frames, {size}, {size}, 3] | `vectors`: float32 [batch, {width}], of length 1 |
| embed_text.onnx | `tokens`: int32 [batch, length], from [CLS] to [SEP] and then padded; `lengths`: int32 [batch] | The same |

{frames}
A text may have {limit} tokens. For the probabilities of classes, take the softmax of the dot
products divided by {temperature:.6g}.

The graphs use the standard operators of opset {opset}, and have not been tried in TensorRT. The
matching head is left out: the `torch` format has it.
"""  # noqa: E501


def write_onnx(folder: Path, bundle: Bundle, dtype: str) -> None:
    require_onnx(dtype)
    import torch

    from vidlpro_jax.export.shipped.torch_model import VidLPRO

    bundle, flat = with_every_setting(bundle), flat_params(bundle, dtype)
    model = VidLPRO.from_parts(bundle.config, bundle.tokenizer.definition, as_tensors(flat))
    config, vectors = model.config.model, {"vectors": {0: "batch"}}
    size = config.vision.image_size
    clips = {
        "clips": (torch.zeros(2, 3, size, size, 3, dtype=torch.uint8), {0: "batch", 1: "frames"})
    }
    write_graph(folder / "embed_video.onnx", model, clips, vectors, "embed_videos")
    texts = {
        "tokens": (torch.zeros(2, 3, dtype=torch.int32), {0: "batch", 1: "length"}),
        "lengths": (torch.full([2], 3, dtype=torch.int32), {0: "batch"}),
    }
    write_graph(folder / "embed_text.onnx", model, texts, vectors, "embed_tokens")
    write_modules(folder, MODULES)
    usage = _USAGE.format(
        size=size,
        width=config.embedding_size,
        frames=frames_advice(bundle),
        limit=config.text.max_positions,
        temperature=float(flat["heads/temperature"]),
        opset=OPSET,
    )
    write_description(folder, bundle, flat, usage, export="onnx")
