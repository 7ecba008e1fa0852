"""The `torch` format and the way back from it. Neither needs PyTorch.

The shipped modules mirror the Flax ones, so one rule renames every parameter:
`a/layer_0/b/kernel` is `a.layer.0.b.weight`, transposed, and a norm's `scale` is its `weight`.
"""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.export.shipped.text import SAVED_NOTICE
from surgical_jax.export.standalone import write_modules
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import (
    Bundle,
    flat_params,
    locate_bundle,
    read_bundle,
    save_tensors,
    write_description,
)
from surgical_jax.weights.provenance import UNNAMED, Provenance, read_provenance
from surgical_jax.weights.sources import find_file

logger = logging.getLogger(__name__)

FORMAT = "torch"


def to_state_dict(flat: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Our flat parameters under PyTorch's names and in its layout."""
    tensors = {}
    for name, value in flat.items():
        renamed = re.sub(r"/(kernel|scale)$", "/weight", re.sub(r"_(\d+)/", r"/\1/", name))
        value = np.transpose(value) if name.endswith("/kernel") else value
        tensors[renamed.replace("/", ".")] = np.require(value, requirements=("C", "W"))
    return tensors


def from_state_dict(tensors: Mapping[str, np.ndarray]) -> trees.Params:
    flat = {}
    for name, value in tensors.items():
        name = re.sub(r"/(\d+)/", r"_\1/", name.replace(".", "/"))
        if name.endswith("/weight"):
            name = name.removesuffix("weight") + ("kernel" if value.ndim == 2 else "scale")
            value = np.ascontiguousarray(value.T)
        flat[name] = value
    return flat


def write_export(
    folder: Path, bundle: Bundle, dtype: str, modules: Mapping[str, str], usage: str
) -> None:
    """`modules` is as for `write_modules`, and `usage` is the README's Markdown."""
    flat = flat_params(bundle, dtype)
    save_tensors(folder / "model.safetensors", to_state_dict(flat), format="pt")
    write_modules(folder, modules)
    write_description(folder, bundle, flat, usage, export=FORMAT)


def is_torch_export(model: PathLike) -> bool:
    path = find_file(locate_bundle(model), "config.json")
    config = read_json(path) if path else None
    return isinstance(config, dict) and config.get("export") == FORMAT


def _is_as_exported(flat: trees.Params, config: Mapping[str, Any]) -> bool:
    """The module widens a bfloat16 export to float32, which alone changes nothing."""
    dtype = "bfloat16" if config.get("dtype") == "bfloat16" else "float32"
    stored = {name: value.astype(dtype, copy=False) for name, value in flat.items()}
    lossless = all(np.array_equal(stored[name], value) for name, value in flat.items())
    return lossless and trees.fingerprint(stored) == config.get("fingerprint")


def _fine_tuned_card(title: str, bundle: Bundle, before: Provenance, operations: list[str]) -> str:
    from surgical_jax.reports.training import model_card  # It imports Matplotlib.

    data = (
        f"Fine-tuned in PyTorch from the model with the fingerprint "
        f"{bundle.config.get('fingerprint')}, whose own card describes the earlier training. "
        f"Operations in that training: {len(before.operations):,}. "
    ) + (
        f"Operations in the fine-tuning: {len(operations):,}."
        if operations
        else "The fine-tuning's operations were not named, so leak checks cannot find them."
    )
    usage = f'import {bundle.kind}_jax\n\nmodel = {bundle.kind}_jax.load("FOLDER")'
    scores = "None. Those of the model that it started from do not hold for these weights."
    data += " The earlier training's data was synthetic." * before.synthetic
    return model_card(title, usage, before.backbones, data, scores, synthetic=False)


def read_export(model: PathLike, kind: str, title: str = "") -> tuple[Bundle, bool]:
    """A `torch` export or a folder saved by its module, and whether the weights have changed.

    If they have, the bundle has a new fingerprint and provenance, and a card headed `title` with
    no scores. Anything else that was fitted to the old weights is the caller's to drop.
    """
    stored = read_bundle(model, kind, FORMAT)
    flat = from_state_dict(trees.flatten(stored.params))
    config = {k: v for k, v in stored.config.items() if k not in ("export", "fine_tuned_on")}
    card = stored.card.removeprefix(SAVED_NOTICE)
    bundle = Bundle(kind, config, trees.nest(flat), stored.tokenizer, card)
    if _is_as_exported(flat, config):
        return bundle, False
    if broken := [name for name, value in flat.items() if not np.isfinite(value).all()]:
        raise UserError(
            f"{model} has NaN or infinite weights, such as {broken[0]}: its fine-tuning diverged. "
            "Use an earlier save, or fine-tune again with a lower learning rate."
        )
    operations = stored.config.get("fine_tuned_on", [])
    if not isinstance(operations, list) or not all(isinstance(x, str) for x in operations):
        raise UserError(f"fine_tuned_on in the config.json of {model} must be a list of names.")
    if not operations:
        logger.warning(
            "%s does not say which operations it was fine-tuned on, so leak checks cannot find "
            "them. Pass trained_on to save, or list them as fine_tuned_on in config.json.",
            model,
        )
    before = read_provenance(config.get("training", {}))
    datasets = tuple(dict.fromkeys([*before.datasets, *[UNNAMED] * (not operations)]))
    after = dataclasses.replace(
        before.trained_on(operations), preset="", data_fingerprint="", frozen=(), datasets=datasets
    )
    changes = {"training": dataclasses.asdict(after), "fingerprint": trees.fingerprint(flat)}
    card = _fine_tuned_card(title or kind, bundle, before, operations)
    config = config | changes | {"dtype": "float32"}
    return dataclasses.replace(bundle, config=config, card=card), True
