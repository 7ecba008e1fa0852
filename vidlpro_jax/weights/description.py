"""A VidLPRO bundle's config.json."""

import dataclasses
from typing import Any

from surgical_jax.files import PathLike
from surgical_jax.weights.bundle import read_bundle_config, restore_description
from surgical_jax.weights.provenance import Provenance
from vidlpro_jax.modeling.model import KIND, ModelConfig
from vidlpro_jax.weights.kinds import refuse_other_labs_model


@dataclasses.dataclass(frozen=True)
class Description:
    """`preprocessing` says how the training frames were prepared, so prediction can do the same."""

    model: ModelConfig
    preprocessing: dict[str, Any]
    training: Provenance


def read_description(source: PathLike) -> Description:
    """Reads that of a bundle, a workdir or a hub name, and none of the weights."""
    refuse_other_labs_model(source)
    return restore_description(Description, read_bundle_config(source, KIND), source)
