"""Folders that transformers' stock classes load. Writing them needs neither it nor torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import write_json
from surgical_jax.weights.bundle import save_tensors
from surgical_jax.weights.mapping import Link, norm, to_pytorch, within
from surgical_jax.weights.tokenizer import Tokenizer
from surgical_jax.weights.towers.families import FAMILIES
from surgical_jax.weights.vit import FINAL_NORM_FILE

_BICUBIC = 3


def settings_of(config: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    """A config's fields under their names in transformers."""
    return {theirs: getattr(config, ours) for ours, theirs in keys.items()}


def _take(remaining: dict[str, Any], links: Sequence[Link]) -> dict[str, np.ndarray]:
    return to_pytorch({link.ours: remaining.pop(link.ours) for link in links}, links)


def write_model(
    folder: Path, settings: Mapping[str, Any], remaining: dict[str, Any], links: Sequence[Link]
) -> None:
    """Moves the linked parameters out of `remaining` and into a checkpoint."""
    tensors = _take(remaining, links)
    write_json(folder / "config.json", {**settings, "dtype": str(tensors[links[0].theirs].dtype)})
    save_tensors(folder / "model.safetensors", tensors, format="pt")


def write_tokenizer(folder: Path, tokenizer: Tokenizer, **special_tokens: str) -> None:
    tokenizer.save(folder)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **special_tokens}
    write_json(folder / "tokenizer_config.json", settings)


def write_image_tower(
    folder: Path, config: VitConfig, remaining: dict[str, Any], prefix: str
) -> None:
    family = FAMILIES[config.kind]
    settings = settings_of(config, family.keys) | family.write(config)
    settings["architectures"] = [family.model_class]
    write_model(folder, settings, remaining, within(prefix, "", family.links(config)))
    if config.mean_pooling:
        final_norm = _take(remaining, norm(f"{prefix}norm", "norm"))
        save_tensors(folder / FINAL_NORM_FILE, final_norm, format="pt")
    preparation = {
        "image_processor_type": family.image_processor,
        "size": {"height": config.image_size, "width": config.image_size},
        "resample": _BICUBIC,
        "do_center_crop": False,
        "image_mean": config.pixel_mean,
        "image_std": config.pixel_std,
    }
    write_json(folder / "preprocessor_config.json", preparation)


def write_extras(folder: Path, remaining: Mapping[str, Any]) -> str:
    """Saves what no stock class holds, in PyTorch's layout, and returns a Markdown list of it."""
    tensors = {}
    for name, value in remaining.items():
        module, _, leaf = name.replace("/", ".").rpartition(".")
        renamed = "weight" if leaf in ("kernel", "scale") else leaf
        tensors[f"{module}.{renamed}"] = np.transpose(value) if leaf == "kernel" else value
    if not tensors:
        return "The stock classes hold every parameter."
    save_tensors(folder / "extras.safetensors", tensors, format="pt")
    listed = "\n".join(f"- `{name}` {list(value.shape)}" for name, value in sorted(tensors.items()))
    return f"extras.safetensors holds what has no stock counterpart:\n\n{listed}"
