"""Only what a run trained, with a fingerprint of the frozen base that completes it."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from pitvqa_jax.modeling.model import PitVqa, param_shapes
from pitvqa_jax.modeling.objective import make_objective
from pitvqa_jax.weights.bundle import KIND, as_description
from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import bundle as bundles
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle

_USAGE = """## Adapters

These are only the {trained:,} trained parameters. The other {frozen:,} come from a base: any
bundle with the same frozen weights, such as `pitvqa export --config ...` makes of the backbones.

```python
import pitvqa_jax

model = pitvqa_jax.load("FOLDER", base="BASE")
```
"""


def _base_fingerprint(flat: Mapping[str, Any], names: Iterable[str]) -> str:
    # Rounded, so that a base serves in float32 and in bfloat16.
    return trees.fingerprint({name: flat[name].astype(ml_dtypes.bfloat16) for name in names})


def write_adapters(folder: Path, bundle: Bundle, dtype: str) -> None:
    description = as_description(bundle.config)
    trains = make_objective(PitVqa(description.model), description.training.frozen).trains
    flat = bundles.flat_params(bundle, dtype)
    trained = {name: value for name, value in flat.items() if trains(name)}
    frozen = flat.keys() - trained.keys()
    bundles.save_tensors(folder / "model.safetensors", trained)
    usage = _USAGE.format(
        trained=sum(x.size for x in trained.values()), frozen=sum(flat[x].size for x in frozen)
    )
    base = _base_fingerprint(flat, frozen)
    bundles.write_description(folder, bundle, flat, usage, export="adapters", base_fingerprint=base)


def read_adapters(source: PathLike, base: PathLike) -> Bundle:
    """The whole model, from an `adapters` export and a bundle that holds its frozen weights."""
    partial = bundles.read_bundle(source, KIND, export="adapters")
    shapes = param_shapes(as_description(partial.config, source).model)
    flat = trees.flatten(partial.params)
    needed = shapes.keys() - flat.keys()
    bundles.read_bundle_config(base, KIND)
    stored = bundles.open_bundle_tensors(base)
    flat |= {name: stored[name].read().astype(np.float32) for name in needed & stored.keys()}
    config = dict(partial.config)
    wanted = config.pop("base_fingerprint")
    if needed - stored.keys() or _base_fingerprint(flat, needed) != wanted:
        raise UserError(
            f"{source} was trained on other frozen weights than those of {base}. "
            f"It needs the base with the fingerprint {wanted}."
        )
    bundles.check_shapes(flat, shapes, source)
    del config["export"]
    # The first release wrote the usage into the card itself.
    card = partial.card.partition("\n## Adapters")[0]
    return dataclasses.replace(partial, config=config, params=trees.nest(flat), card=card)
