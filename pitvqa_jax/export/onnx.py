"""PitVQA++'s image encoder, prefill and decode as ONNX graphs."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pitvqa_jax.export.pytorch import ASKING, REPLIES, with_every_setting
from pitvqa_jax.export.stock import merged
from pitvqa_jax.modeling.model import PitVqaConfig
from surgical_jax.export.onnx_graphs import OPSET, Axes, as_tensors, require_onnx, write_graph
from surgical_jax.export.standalone import write_modules
from surgical_jax.weights.bundle import Bundle, flat_params, write_description
from surgical_jax.weights.tokenizer import END_OF_TEXT

# Smaller tensors stay in the graph, where shape inference can read them.
_LEAST_BYTES = 1024
# Runtimes map a tensor into memory only if it starts on a page.
_ALIGNMENT = 4096


def share_weights(graphs: Sequence[Path], name: str) -> None:
    """Moves the graphs' weights into the file `name` beside them, where equal ones stand once."""
    import onnx

    offsets: dict[bytes, int] = {}
    with graphs[0].with_name(name).open("wb") as shared:
        for path in graphs:
            graph = onnx.load(path, load_external_data=False)
            for tensor in graph.graph.initializer:
                if onnx.external_data_helper.uses_external_data(tensor):
                    onnx.external_data_helper.load_external_data_for_tensor(
                        tensor, str(path.parent)
                    )
                    tensor.ClearField("data_location")
                    tensor.ClearField("external_data")
                if len(content := tensor.raw_data) < _LEAST_BYTES:
                    continue
                key = hashlib.sha256(content).digest()
                if key not in offsets:
                    shared.write(bytes(-shared.tell() % _ALIGNMENT))
                    offsets[key] = shared.tell()
                    shared.write(content)
                onnx.external_data_helper.set_external_data(
                    tensor, name, offsets[key], len(content)
                )
                tensor.ClearField("raw_data")
            path.write_bytes(graph.SerializeToString())
            path.with_name(f"{path.name}.data").unlink(missing_ok=True)


TEXT_WEIGHTS = "text_weights.data"
MODULES = ASKING | {
    "pitvqa_onnx": "pitvqa_jax.export.shipped.onnx_model",
    "example": "pitvqa_jax.export.shipped.onnx_example",
}
_USAGE = """## In ONNX Runtime

pitvqa_onnx.py runs the graphs, and pitvqa_asking.py has cropping, prompts, generation and referral.
They need `pip install onnxruntime tokenizers pillow "numpy>=2"`.

{replies}

```python
import sys

sys.path.append("FOLDER")
from pitvqa_onnx import PitVQA

model = PitVQA.load("FOLDER")  # Or with providers=["CUDAExecutionProvider"].
for reply in model.ask("frame.png", ["Which phase is this?"]):
    print(reply.answer, reply.entropy, reply.referred, reply.reason)
```

## The graphs

| File | Inputs | Outputs |
|---|---|---|
| encode_images.onnx | `images`: uint8 RGB [frames, {size}, {size}, 3] | `features`: float32 [frames, {tokens}, {width}] |
| prefill.onnx | `features`; `prompts`: int32 [frames, questions, length], padded on the left with -1 | `logits`: float32 [frames, questions, {vocabulary}]; `present.*`; `picture.*` |
| decode.onnx | `tokens`: int32 [frames, questions]; `past.*`; `picture.*` | `logits`; `present.*`, one slot longer |

Each `present.NAME` is the next call's `past.NAME`: the keys and values of every text layer, and
`filled`, which marks the slots that hold a token. They have a row for each question of each frame.
`picture.*` are the frames' keys and values, which never change. prefill.onnx and decode.onnx both
read their weights from {weights}, so keep it beside them.

The prompt is `Question: ...\\nAnswer:`, in the spelling that the model learnt. An answer ends with
token {end}, or is cut off after {steps} tokens. **Referral is not in the graphs**, nor is the
rule for when to say that a thing is not in view: they are in pitvqa_asking.py, with their settings in
config.json. The adapters are merged into GPT-2.

The graphs use the standard operators of opset {opset}, and have not been tried in TensorRT.
"""  # noqa: E501


def _keys_values(prefix: str, layers: int, axes: Axes) -> dict[str, Axes]:
    return {f"{prefix}.{n}.{part}": axes for n in range(layers) for part in ("keys", "values")}


def _caches(config: PitVqaConfig, when: str, slots: str) -> dict[str, Axes]:
    axes = {0: "texts", 2: slots}
    return {
        f"{when}.filled": {0: "texts", 1: slots},
        **_keys_values(f"{when}.grounded", config.grounded.layers, axes),
        **_keys_values(f"{when}.decoder", config.decoder.layers, axes),
    }


def write_onnx(folder: Path, bundle: Bundle, dtype: str) -> None:
    require_onnx(dtype)
    import torch

    from pitvqa_jax.export.shipped.network import Network

    config, bundle = merged(with_every_setting(bundle))
    flat, size = flat_params(bundle, dtype), config.vision.image_size
    model = Network.from_parts(bundle.config, bundle.tokenizer.definition, as_tensors(flat))
    frames, grid = {0: "frames"}, {0: "frames", 1: "questions"}
    pictures = _keys_values("picture", config.grounded.layers, frames)

    # Sizes that all differ, so that the tracer takes no two axes for one.
    images, prompts = torch.zeros(2, size, size, 3).byte(), torch.zeros(2, 3, 5).int()
    features = torch.zeros(2, config.vision.tokens, config.vision.width)
    with torch.no_grad():
        _, *state = model.prefill(features, prompts)
    past = _caches(config, "past", "slots") | pictures
    graphs: dict[str, tuple[dict[str, tuple[torch.Tensor, Axes]], dict[str, Axes]]] = {
        "encode_images": ({"images": (images, frames)}, {"features": frames}),
        "prefill": (
            {"features": (features, frames), "prompts": (prompts, grid | {2: "length"})},
            {"logits": grid} | _caches(config, "present", "length") | pictures,
        ),
        "decode": (
            {"tokens": (prompts[..., 0].contiguous(), grid)}
            | {name: (x.contiguous(), past[name]) for name, x in zip(past, state, strict=True)},
            {"logits": grid} | _caches(config, "present", "slots + 1"),
        ),
    }
    for step, (inputs, outputs) in graphs.items():
        write_graph(folder / f"{step}.onnx", model, inputs, outputs, step)
    share_weights([folder / "prefill.onnx", folder / "decode.onnx"], TEXT_WEIGHTS)
    write_modules(folder, MODULES)
    usage = _USAGE.format(
        replies=REPLIES,
        weights=TEXT_WEIGHTS,
        size=size,
        tokens=config.vision.tokens,
        width=config.vision.width,
        vocabulary=config.decoder.vocabulary,
        end=bundle.tokenizer.token_id(END_OF_TEXT),
        steps=bundle.config["preprocessing"]["answer_tokens"],
        opset=OPSET,
    )
    write_description(folder, bundle, flat, usage, export="onnx")
