"""A phase model as one ONNX graph: a frame and a state in, probabilities and the next state out."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

from surgical_jax.errors import UserError
from surgical_jax.export.onnx_graphs import OPSET, as_tensors, write_graph
from surgical_jax.export.standalone import write_modules
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike, write_json
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import (
    locate_bundle,
    read_bundle_config,
    restore_dataclass,
    write_card,
)
from surgical_jax.weights.provenance import with_hashed_names
from surgical_jax.weights.sources import find_file
from vidlpro_jax.phases.bundle import FORMAT_VERSION
from vidlpro_jax.phases.model import LONGEST_BLANK_SECONDS, load
from vidlpro_jax.phases.recogniser import at_step
from vidlpro_jax.weights.kinds import PHASES

MODULES = {
    "phases_onnx": "vidlpro_jax.export.shipped.phase_stream",
    "example": "vidlpro_jax.export.shipped.phase_example",
}
_USAGE = """## In ONNX Runtime

step.onnx takes an operation's frames one at a time, **one every {step:g} s from its start**. For
another rate, export again with `--step`. It gives what `vidlpro phases --causal` gives.

phases_onnx.py prepares frames and keeps the state. It needs `pip install onnxruntime pillow`.

    python example.py frames/*.png

| Input | Type and shape | Meaning |
|---|---|---|
| `frames` | uint8 [batch, {size}, {size}, 3] | RGB, from `prepare_frame` in phases_onnx.py. Each row is another operation. |
| `seen` | bool [batch] | False for a blank or lost frame, whose pixels are then ignored |
| `state` | float32 [batch, {state}] | Zeros at an operation's start, and then the last `next_state` |

| Output | Type and shape | Meaning |
|---|---|---|
| `phases` | float32 [batch, {phases}] | Probabilities, in the order of `labels` in config.json |
{instruments}| `signal` | bool [batch] | False after more than {blank} s without a seen and familiar frame, and for an unfamiliar one before any such. Show no phase then. |
| `next_state` | float32 [batch, {state}] | For the next call |

The graph uses the standard operators of opset {opset}, and has not been tried in TensorRT. Cutting
off the border, finding blank frames and resizing are outside it. So is decoding a whole recording
with hindsight, which is more accurate.
"""  # noqa: E501
_INSTRUMENTS = """| `instruments` | float32 [batch, {count}] | The probability that each is in view, in the order of `instruments` |
"""  # noqa: E501


def write_onnx(folder: Path, source: PathLike, step: float | None = None) -> None:
    """Call `require_onnx` first."""
    config = read_bundle_config(source, PHASES, newest=FORMAT_VERSION)
    if "features_fps" in config.get("backbone", {}):
        raise UserError(f"{source} was fitted with --features. An export needs a tower for frames.")
    if tracks := [each["name"] for each in config.get("tracks", ())]:
        raise UserError(
            f"An export gives phases and instruments only, and {source} also has the track "
            f"{' and '.join(tracks)}. Use its `stream` in Python, or fit a model without it."
        )
    if "tower" not in config.get("backbone", {"tower": None}):
        raise UserError(
            f"{source} gets its features from {config['backbone']['name']}, another lab's model, "
            "which has no export. Run `vidlpro fit` with an image tower or a VidLPRO model as "
            "--backbone."
        )
    import torch

    from surgical_jax.export.shipped.layers import Vit
    from vidlpro_jax.export.phase_step import PhaseStep, Recognition

    model = load(source)
    step, backbone = model.stream(step).step_seconds, model.bundle.backbone
    vision = restore_dataclass(VitConfig, backbone.description["tower"])
    tower = Vit(SimpleNamespace(**dataclasses.asdict(vision)))
    tower.load_state_dict(as_tensors(trees.flatten(backbone.params["tower"])))
    recognition = Recognition(at_step(model.bundle.recogniser, step))
    size, state, batch = vision.image_size, sum(recognition.sizes), {0: "batch"}
    inputs = {
        "frames": (torch.zeros(2, size, size, 3, dtype=torch.uint8), batch),
        "seen": (torch.ones(2, dtype=torch.bool), batch),
        "state": (torch.zeros(2, state), batch),
    }
    names = ["phases", *["instruments"] * bool(model.instruments), "signal", "next_state"]
    outputs = dict.fromkeys(names, batch)
    network = PhaseStep(tower, backbone.description.get("regions", 0), recognition)
    write_graph(folder / "step.onnx", network, inputs, outputs)

    write_modules(folder, MODULES)
    sizes = {"step_seconds": step, "image_size": size, "state_size": state}
    write_json(folder / "config.json", with_hashed_names(config) | sizes | {"export": "onnx"})
    usage = _USAGE.format(
        step=step,
        size=size,
        state=state,
        phases=len(model.labels),
        instruments=_INSTRUMENTS.format(count=len(model.instruments)) * bool(model.instruments),
        blank=LONGEST_BLANK_SECONDS,
        opset=OPSET,
    )
    card = find_file(locate_bundle(source), "README.md")
    write_card(folder, card.read_text(encoding="utf-8") if card else "", usage)
