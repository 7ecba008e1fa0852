"""Functions serialised by jax.export, which run without this project."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle, flat_params, save_tensors, write_description

# A function of the nested parameters and its inputs, with those inputs' shapes.
Function = tuple[Callable[..., Any], Sequence[Any]]

_USAGE = """## StableHLO

Each function takes the weights first, and any batch size. It runs on a CPU, CUDA or a TPU.

```python
import pathlib
import jax, ml_dtypes, safetensors.numpy

weights = jax.device_put(safetensors.numpy.load_file("FOLDER/weights.safetensors"))
function = jax.export.deserialize(bytearray(pathlib.Path("FOLDER/{first}.stablehlo").read_bytes()))
run = jax.jit(function.call)  # run(weights, *inputs)
```

{signatures}
"""


def batch_size() -> Any:
    return jax.export.symbolic_shape("batch")[0]


def write_functions(
    folder: Path, bundle: Bundle, dtype: str, functions: Mapping[str, Function], signatures: str
) -> None:
    """Weights are an argument: as constants they would pass the format's limit of 2 GB."""
    flat = flat_params(bundle, dtype)
    weights = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in flat.items()}
    for name, (function, inputs) in functions.items():
        exporter = jax.export.export(_on_flat_weights(function), platforms=("cpu", "cuda", "tpu"))
        (folder / f"{name}.stablehlo").write_bytes(exporter(weights, *inputs).serialize())
    save_tensors(folder / "weights.safetensors", flat)
    usage = _USAGE.format(first=next(iter(functions)), signatures=signatures)
    write_description(folder, bundle, flat, export="stablehlo", usage=usage)


def _on_flat_weights(function: Callable[..., Any]) -> Any:
    def run(weights: trees.Params, *inputs: Any) -> Any:
        return function(trees.nest({k: x.astype("float32") for k, x in weights.items()}), *inputs)

    return jax.jit(run)
