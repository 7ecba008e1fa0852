"""ONNX files, traced from the PyTorch modules that the `torch` format ships."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgical_jax.errors import UserError, import_extra
from surgical_jax.export.pytorch import to_state_dict

if TYPE_CHECKING:
    import torch

OPSET = 18  # PyTorch's exporter writes this one without converting.

Axes = Mapping[int, str]
"""The axes whose sizes are free, each with its name. Axes of one name have one size."""


def require_onnx(dtype: str) -> None:
    """Call it before importing a module that imports torch."""
    if dtype != "float32":
        raise UserError(
            f"ONNX Runtime cannot run {dtype} on a CPU, so --format onnx writes float32. Leave out "
            "--dtype, and lower the precision in your runtime."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # In case the exporter imports the runtime.
    for module in ("torch", "onnx", "onnxscript"):
        import_extra(module, "onnx")


def as_tensors(flat: Mapping[str, Any]) -> dict[str, "torch.Tensor"]:
    """Our flat parameters as the state dict of a shipped module."""
    import torch

    return {name: torch.from_numpy(value) for name, value in to_state_dict(flat).items()}


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals and of torchvision's absence, which no user can act on."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _trace(
    module: "torch.nn.Module",
    method: str,
    inputs: Mapping[str, tuple["torch.Tensor", Axes]],
    outputs: list[str],
) -> Any:
    import torch

    class Method(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *tensors: torch.Tensor) -> Any:
            return getattr(self.model, method)(*tensors)

    # Unlike AUTO, DYNAMIC fails if the code fixes a size, so no axis is fixed silently.
    free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values())
    with _quiet_exporter(), torch.no_grad():
        return torch.onnx.export(
            Method().eval(),
            tuple(example for example, _ in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes={"tensors": free},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )


def write_graph(
    path: Path,
    module: "torch.nn.Module",
    inputs: Mapping[str, tuple["torch.Tensor", Axes]],
    outputs: Mapping[str, Axes],
    method: str = "forward",
) -> None:
    """Writes one method of `module`, with only the weights that it uses.

    `inputs` has an example of each argument, in order. A free axis needs an example size of 2 or
    more. Weights of over 1.5 GB, which is near the format's limit, go into NAME.onnx.data.
    """
    program = _trace(module, method, inputs, list(outputs))
    model, named = program.model, {name: axes for name, (_, axes) in inputs.items()} | {**outputs}
    nodes = list(model.graph.all_nodes())
    if others := {node.op_type for node in nodes if node.domain}:
        raise RuntimeError(f"{path.name} would need operators outside the standard: {others}.")
    for node in nodes:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None  # These name the axes as the tracer did. Runtimes infer them.
    model.graph.metadata_props.clear()
    for value in (*model.graph.inputs, *model.graph.outputs):
        axes = named[value.name]
        value.shape = type(value.shape)([axes.get(n, size) for n, size in enumerate(value.shape)])
    program.save(path)
