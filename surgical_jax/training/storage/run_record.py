"""A run's config.json, which makes sure that a workdir only ever holds one run.

It also lets a run resume after a release has changed the preset that it began with.
"""

import contextlib
import copy
import importlib.metadata
import logging
import platform
from typing import Any, TypeVar

from surgical_jax.errors import UserError
from surgical_jax.storage.files import check_format_version, read_json, write_json
from surgical_jax.training.config import dotted, load_config
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.storage.workdir import Workdir

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_SAVED = "checkpoints/[0-9]*"

_OUR_ENTRIES = ("checkpoints", "model", "metrics.jsonl", "results.json", "report.html")
_LIBRARIES = (
    "surgical-jax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "grain",
    "numpy",
)
# These say where and how a run is computed, so a resumed run may change them.
_FREE_KEYS = (
    "preset",
    "data.path",
    "data.workers",
    "data.stills_preset",
    "mesh.",
    "train.log_every",
    "train.eval_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.micro_batches",
    "train.remat",
    "train.attention",
    "train.report_to",
)
_LENGTH_KEYS = ("train.steps", "train.epochs")


def recipe_of(config: dict[str, Any]) -> dict[str, Any]:
    """The dotted keys that decide what a run learns, with their values."""
    return {key: value for key, value in dotted(config).items() if not key.startswith(_FREE_KEYS)}


def stored_run(workdir: Workdir) -> dict[str, Any] | None:
    """The record of the run that has trained here, if one has."""
    path = workdir.local / "config.json"
    stored = read_json(path) if path.exists() else None
    if not isinstance(stored, dict) or "data_fingerprint" not in stored:
        if taken := [name for name in ("config.json", *_OUR_ENTRIES) if workdir.has(name)]:
            raise UserError(
                f"{workdir} holds a {taken[0]} that is not from a training run. "
                "Name another --workdir."
            )
        return None
    check_format_version(stored, FORMAT_VERSION, path)
    return stored if any(map(workdir.has, (_SAVED, "best-checkpoint/[0-9]*", "model"))) else None


def _changes(stored: dict[str, Any], config: dict[str, Any]) -> dict[str, str]:
    before, now = recipe_of(stored["config"]), recipe_of(config)
    if before["name"] != now["name"]:
        return {"name": f"it trains {before['name']}, not {now['name']}"}
    # A key that the stored run lacks was added by a later release, with the old behaviour.
    return {
        key: f"{key} was {before[key]!r} and is now {now[key]!r}"
        for key in sorted(before.keys() & now.keys())
        if before[key] != now[key]
    }


def _another_run(workdir: Workdir, reason: str) -> UserError:
    return UserError(
        f"{workdir} holds a different run: {reason}. Undo the change to resume that run, or name "
        "another --workdir."
    )


def check_recipe(workdir: Workdir, config: dict[str, Any]) -> None:
    if stored := stored_run(workdir):
        changes = [
            text for key, text in _changes(stored, config).items() if key not in _LENGTH_KEYS
        ]
        if changes:
            more = f"; and {len(changes) - 6} more" if len(changes) > 6 else ""
            raise _another_run(workdir, "; ".join(changes[:6]) + more)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def claim(workdir: Workdir, config: dict[str, Any], fingerprint: str, steps: int) -> Any:
    """Writes config.json. Returns the results instead, if this very run has finished here."""
    stored, results = stored_run(workdir), workdir.local / "results.json"
    earlier_steps = []
    if stored:
        if stored["data_fingerprint"] != fingerprint:
            was = stored["data_fingerprint"]
            raise _another_run(workdir, f"its records have changed ({was}, now {fingerprint})")
        if steps < stored["steps"]:
            raise _another_run(workdir, f"train.steps was {stored['steps']} and is now {steps}")
        earlier_steps = stored["earlier_steps"]
        if steps > stored["steps"]:
            if not workdir.has(_SAVED):
                raise UserError(
                    f"{workdir} has no checkpoint to go on from. Name another --workdir, with "
                    "--config.train.init_from to start from this one's model."
                )
            log.warning(
                "Lengthening the run: train.steps was %d and is now %d. The learning rate follows "
                "the new schedule from here, so the result differs from a run that long from the "
                "start.",
                stored["steps"],
                steps,
            )
            earlier_steps.append(stored["steps"])
            workdir.remove("results.json")
        elif results.exists() and workdir.has("model"):
            return read_json(results)
    record = {
        "format_version": FORMAT_VERSION,
        "config": config,
        "steps": steps,
        "earlier_steps": earlier_steps,
        "data_fingerprint": fingerprint,
        "versions": _versions(),
    }
    write_json(workdir.local / "config.json", record)
    workdir.publish("config.json")
    return None


def has_finished(workdir: Workdir, config: dict[str, Any], fingerprint: str) -> bool:
    """Whether this very run has finished here, at this length. It needs no device and no lock."""
    check_recipe(workdir, config)
    stored = stored_run(workdir)
    return bool(
        stored
        and stored["data_fingerprint"] == fingerprint
        and not _changes(stored, config)
        and workdir.has("results.json")
        and workdir.has("model")
    )


Config = TypeVar("Config", bound=RunConfig)
# What a run did if it is older than a key. For any other key, that is the value in `paper`.
_BEFORE_THE_KEY = {"recipe_version": 1, "model.imagenet_pixels": False}


def earlier_settings(workdir: Workdir, config: dict[str, Any]) -> dict[str, Any]:
    """What to change in `config` for a run here that began with a lower `recipe_version`.

    The run's own values replace the preset's. Keys that the user has set are left, so that a
    change to one is still refused.
    """
    stored, name, preset = stored_run(workdir), config["name"], config["preset"]
    before = stored["config"] if stored else {}
    same_preset = (before.get("name"), before.get("preset")) == (name, preset)
    if not same_preset or before.get("recipe_version", 1) >= config.get("recipe_version", 1):
        return {}
    log.info("%s began with an earlier %s preset, and keeps its settings.", workdir, preset)
    today, paper = (recipe_of(load_config(f"{name}:{p}").to_dict()) for p in (preset, "paper"))
    own = paper | _BEFORE_THE_KEY | recipe_of(before)
    return {key: own[key] for key, value in recipe_of(config).items() if value == today[key]}


def with_settings(config: Config, settings: dict[str, Any]) -> Config:
    if not settings:
        return config
    changed: Any = copy.deepcopy(config)
    changed.update_from_flattened_dict(
        {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    )
    return changed
