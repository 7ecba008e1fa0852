"""Finds in seconds, on a login node, what would stop a job after hours in the queue."""

import dataclasses
import importlib.metadata
import re
from collections.abc import Callable
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.trackers.clients import named_trackers
from surgical_jax.weights.named_models import fetch
from surgical_jax.weights.sources import needs_download


@dataclasses.dataclass
class Readiness:
    missing: list[str] = dataclasses.field(default_factory=list)  # Each would stop training.
    notes: list[str] = dataclasses.field(default_factory=list)

    def attempt(self, key: str, check: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return check(*arguments)
        except UserError as error:
            self.missing.append(f"{key}: {error}")
            return None


def _weight_sources(config: RunConfig) -> dict[str, str]:
    if config.train.init_from:
        return {"train.init_from": config.train.init_from}
    model = config["model"]
    return {f"model.{key}": model[key] for key in model if key.endswith("_init") and model[key]}


def _has_accelerator_plugin() -> bool:
    names = (found.name or "" for found in importlib.metadata.distributions())
    return any(re.fullmatch(r"libtpu.*|jax[-_](cuda|rocm)\d*[-_]pjrt", name) for name in names)


def check_readiness(
    config: RunConfig,
    workdir: str,
    open_weights: Callable[[Any], object] | None,
    open_records: Callable[[str], object] | None,
    download: bool,
) -> Readiness:
    """Tries what the start of a run would, and lists every failure.

    Args:
        config: The run's config.
        workdir: Its workdir, or "".
        open_weights: The model's own loader, which matches every tensor's name and shape.
        open_records: The model's own reader of a records folder's description.
        download: Whether to fetch weights from the hub. If not, the hub is asked if it has them.
    """
    found = Readiness()
    for key, source in _weight_sources(config).items():
        place = found.attempt(key, fetch, source)
        if place and found.attempt(key, needs_download, place) and not download:
            found.notes.append(
                f"{source} is not downloaded yet. For compute nodes with no network, fetch it now "
                "by adding --check."
            )
    if open_weights and not (found.missing or found.notes):
        found.attempt("The model", open_weights, config)
    if open_records and config.data.path:
        found.attempt("data.path", open_records, config.data.path)
    if buckets.is_bucket(workdir):
        found.attempt("--workdir", buckets.names, workdir)
    found.attempt("train.report_to", named_trackers, config.train.report_to)
    if config.preset == "paper" and not _has_accelerator_plugin():
        found.notes.append(
            "This installation of JAX can use only the CPU. In the surgical-jax folder, run: "
            'pip install ".[cuda]" or ".[tpu]"'
        )
    return found
