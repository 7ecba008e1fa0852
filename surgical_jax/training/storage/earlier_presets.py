"""Lets a run resume after a release has changed the preset that it began with."""

import copy
import logging
from typing import Any, TypeVar

from surgical_jax.training.config import load_config
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.storage.run_record import recipe_of, stored_run
from surgical_jax.training.storage.workdir import Workdir

log = logging.getLogger(__name__)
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
