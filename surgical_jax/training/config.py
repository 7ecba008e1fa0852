"""Finds a config file, picks its preset and applies --config.KEY=VALUE flags."""

import ast
import difflib
import math
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from surgical_jax.errors import UserError, unknown
from surgical_jax.weights import trees

MODELS = ("vidlpro", "pitvqa")
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _config_file(name: str, packaged: bool = False) -> Path:
    if Path(name).is_file() and not packaged:
        return Path(name)
    if name in MODELS:
        package = Path(__file__).parents[1]
        installed = package / "packaged_configs" / f"{name}.py"
        return installed if installed.is_file() else package.parent / "configs" / f"{name}.py"
    raise UserError(f"The config {name} does not exist. Give a file, or {' or '.join(MODELS)}.")


def dotted(config: dict[str, Any]) -> dict[str, Any]:
    """Each value under a key such as "train.steps", as JSON would give it back."""
    flat = trees.flatten(config).items()
    return {k.replace("/", "."): list(v) if isinstance(v, tuple) else v for k, v in flat}


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    if kind is bool:
        return _TRUTH[text.lower()]
    if kind in (tuple, list):
        value = ast.literal_eval(text) if text.strip() else ()
        return kind(value if isinstance(value, tuple | list) else [value])
    value = kind(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def _hint(key: str, keys: list[str]) -> str:
    same_leaf = [known for known in keys if known.endswith(f".{key.rpartition('.')[2]}")]
    nearest = same_leaf or difflib.get_close_matches(key, keys, n=3)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else "The config file lists them."


def _override(config: ConfigDict, key: str, value: Any) -> None:
    if key not in (keys := list(dotted(config.to_dict()))):
        raise UserError(f"Unknown config key {key}. {_hint(key, keys)}")
    section, _, name = key.rpartition(".")
    parent = config[section] if section else config
    kind = parent.get_type(name)
    try:
        parent[name] = _parse(value, kind) if isinstance(value, str) else value
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        wanted = {int: "a whole number", float: "a number", bool: "True or False"}
        expected = wanted.get(kind, "a list such as 4,2,1")
        raise UserError(f"--config.{key} must be {expected}, not {value!r}.") from error


def _run_file(path: Path, preset: str) -> ConfigDict:
    try:
        namespace = runpy.run_path(str(path))
        if "get_config" not in namespace:
            raise UserError(f"{path} must define get_config(preset).")
        if preset not in namespace.get("PRESETS", [preset]):
            raise unknown("preset", preset, namespace["PRESETS"])
        return namespace["get_config"](preset)
    except UserError:
        raise
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from error
    except Exception as error:  # It is the user's code.
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in reversed(frames) if f.filename == str(path)), "?")
        raise UserError(f"{path}, line {line}: {type(error).__name__}: {error}") from error


def _check_keys(config: Any, path: Path) -> None:
    """Refuses a misspelt key, and adds those that came after the file was copied."""
    if not isinstance(config, ConfigDict) or config.get("name") not in MODELS:
        raise UserError(f"{path} must return a ConfigDict whose name is {' or '.join(MODELS)}.")
    packaged = _run_file(_config_file(config.name, packaged=True), "paper")
    known, given = list(dotted(packaged.to_dict())), dotted(config.to_dict())
    if stray := [key for key in given if key not in known]:
        raise UserError(f"{path} sets the unknown key {stray[0]}. {_hint(stray[0], known)}")
    with config.unlocked():
        _fill_in(config, packaged)


def _fill_in(config: ConfigDict, defaults: ConfigDict) -> None:
    for name, default in defaults.items():
        if name not in config:
            config[name] = default if default is not None else defaults.get_ref(name)
        elif isinstance(default, ConfigDict):
            _fill_in(config[name], default)


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads `FILE_OR_MODEL[:PRESET]`. Overrides are values, or their text as typed.

    With no preset it is `paper` if data.path is given, and otherwise `demo`.
    """
    overrides = overrides or {}
    name, preset = (spec, "") if Path(spec).is_file() else spec.partition(":")[::2]
    path = _config_file(name)
    if path.suffix != ".py":
        raise UserError(f"{path} is not a Python file. Start from a copy of configs/vidlpro.py.")
    if {"preset", "name"} & overrides.keys():
        raise UserError(f"Choose the model and its preset as in --config={name}:laptop.")
    config = _run_file(path, preset or ("paper" if overrides.get("data.path") else "demo"))
    _check_keys(config, path)
    config.lock()
    if "train.epochs" in overrides:
        config.train.steps = None
    for key, value in overrides.items():
        _override(config, key, value)
    return config
