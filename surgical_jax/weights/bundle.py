"""A bundle: everything needed to predict, in one folder that holds no code."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
import safetensors.numpy

from surgical_jax.errors import UserError
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.files import PathLike, check_format_version, read_json, write_json
from surgical_jax.weights import trees
from surgical_jax.weights.provenance import record_in_backbones, with_hashed_names, without_names
from surgical_jax.weights.sources import find_file, require_file
from surgical_jax.weights.stored_tensors import StoredTensor, bytes_to_alignment, open_safetensors
from surgical_jax.weights.tokenizer import Tokenizer, load_tokenizer

FORMAT_VERSION = 1
EXPORTED_CARD = "MODEL_CARD.md"
RESEARCH_ONLY = (
    "**For research only. This is not a medical device, and must not guide patient care.**"
)
_EXPORT_README = (
    f"# A model exported by surgical-jax\n\n{RESEARCH_ONLY}\n\n"
    f"[{EXPORTED_CARD}]({EXPORTED_CARD}) gives its training data, scores and licences.\n\n"
)
Settings = TypeVar("Settings")


@dataclasses.dataclass(frozen=True)
class Bundle:
    """`config` has `model` (the architecture), `preprocessing`, `training` and a model's extras."""

    kind: str  # vidlpro or pitvqa
    config: dict[str, Any]
    params: trees.Params
    tokenizer: Tokenizer
    card: str = ""


def restore_dataclass(cls: type[Settings], stored: Mapping[str, Any]) -> Settings:
    """The inverse of `dataclasses.asdict` after a trip through JSON."""
    hints, fields = typing.get_type_hints(cls), {}
    for name, value in stored.items():
        if name not in hints:
            raise UserError(f"The stored setting {name!r} is unknown. Upgrade surgical-jax.")
        if dataclasses.is_dataclass(hints[name]):
            value = restore_dataclass(hints[name], value)
        fields[name] = tuple(value) if isinstance(value, list) else value
    return cls(**fields)


def restore_description(
    cls: type[Settings], config: Mapping[str, Any], source: PathLike
) -> Settings:
    """A bundle's config.json as `cls`, less the keys that every bundle has, such as `kind`."""
    names = typing.get_type_hints(cls)
    try:
        return restore_dataclass(cls, {k: v for k, v in config.items() if k in names})
    except (TypeError, AttributeError) as error:
        raise UserError(f"The config.json of {source} is damaged: {error}.") from error


def save_tensors(path: Path, tensors: Mapping[str, Any], **metadata: str) -> None:
    arrays = {name: np.require(value, requirements="C") for name, value in tensors.items()}
    try:
        safetensors.numpy.save_file(arrays, path, metadata or None)
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors lets only the owner read.


def flat_params(bundle: Bundle, dtype: str) -> trees.Params:
    flat = trees.flatten(bundle.params)
    return {name: np.asarray(value).astype(dtype, copy=False) for name, value in flat.items()}


def write_description(
    folder: Path, bundle: Bundle, flat: trees.Params, usage: str = "", **extra: Any
) -> None:
    """Writes all but the weights. `usage` is Markdown, and `extra` joins config.json."""
    stamp = {"format_version": FORMAT_VERSION, "kind": bundle.kind}
    weights = {
        "dtype": str(next(iter(flat.values())).dtype),
        "fingerprint": trees.fingerprint(flat),
    }
    config = with_hashed_names(bundle.config)
    write_json(folder / "config.json", stamp | config | stamp | weights | extra)
    bundle.tokenizer.save(folder)
    record_in_backbones(folder, config.get("training", {}))
    write_card(folder, bundle.card, usage)


def write_card(folder: Path, card: str, usage: str = "") -> None:
    """An export is not loaded as a bundle is, so its `usage` is the README, beside the card."""
    name = EXPORTED_CARD if usage else "README.md"
    (folder / name).write_text(without_names(card), encoding="utf-8")
    if usage:
        (folder / "README.md").write_text(_EXPORT_README + usage, encoding="utf-8")


def write_bundle(folder: Path, bundle: Bundle, dtype: str = "float32") -> None:
    """Fills `folder`, which should come from `files.whole_directory`."""
    flat, path = flat_params(bundle, dtype), folder / "model.safetensors"
    save_tensors(path, flat, padding="")
    if missing := bytes_to_alignment(path):  # The library tells a header's length in no other way.
        path.unlink()
        save_tensors(path, flat, padding=" " * missing)
    write_description(folder, bundle, flat)


def locate_bundle(model: PathLike) -> PathLike:
    """The bundle's folder or hub name, given that or the workdir that holds it."""
    if is_bucket(model):
        return f"{str(model).rstrip('/')}/model" if find_file(model, "model/config.json") else model
    folder = Path(model).expanduser()
    if (folder / "model" / "config.json").is_file():
        return folder / "model"
    if (folder / "checkpoints").is_dir():
        raise UserError(
            f"The run in {model} has not finished, so it has no model yet. "
            "Run its training command again to resume it."
        )
    return model


def read_bundle_config(
    model: PathLike, kind: str, export: str | None = None, newest: int = FORMAT_VERSION
) -> dict[str, Any]:
    path = require_file(locate_bundle(model), "config.json")
    config = read_json(path)
    # Each kind counts its own versions.
    if (found := isinstance(config, dict) and config.get("kind")) in (kind, None, False):
        check_format_version(config, newest, path)
    if found != kind:
        raise UserError(
            f"{model} is a {found} model, and a {kind} model is needed here."
            if found
            else f"{model} is not a model bundle."
        )
    if config.get("export") != export:
        remedies = {
            "adapters": "Give its base too.",
            "torch": f"Make it a bundle first: {kind} export --model {model} --out DIR",
        }
        remedy = remedies.get(config.get("export"), "Name a bundle.")
        found = f"an export in the {config['export']} format" if "export" in config else "a bundle"
        raise UserError(f"{model} is {found}, which cannot be loaded here. {remedy}")
    return config


def open_bundle_tensors(model: PathLike, mapped: bool = False) -> dict[str, StoredTensor]:
    return open_safetensors(require_file(locate_bundle(model), "model.safetensors"), mapped)


def read_bundle(
    model: PathLike, kind: str, export: str | None = None, mapped: bool = False
) -> Bundle:
    """A bundle's `config`, float32 `params` and `tokenizer`.

    Args:
        model: A bundle, a finished run's workdir, a gs:// address or a hub name.
        kind: What it must be, such as "vidlpro" or "pitvqa".
        export: The format that it must have been exported in. None asks for a plain bundle.
        mapped: Whether to leave the weights in their file, which then must not change.
    """
    config, source = read_bundle_config(model, kind, export), locate_bundle(model)
    flat = {
        name: tensor.as_float32() for name, tensor in open_bundle_tensors(source, mapped).items()
    }
    card = (find_file(source, EXPORTED_CARD) if export else None) or find_file(source, "README.md")
    text = card.read_text(encoding="utf-8") if card else ""
    return Bundle(kind, config, trees.nest(flat), load_tokenizer(source), text)


def check_shapes(found: Mapping[str, Any], expected: Mapping[str, Any], source: PathLike) -> None:
    """Refuses flat parameters that are not exactly those of the architecture."""
    wrong = sorted(
        name
        for name in found.keys() | expected.keys()
        if name not in found or name not in expected or found[name].shape != expected[name].shape
    )
    if wrong:
        raise UserError(
            f"The weights of {source} do not fit the model: {len(wrong)} tensors differ, "
            f"such as {wrong[0]}."
        )
