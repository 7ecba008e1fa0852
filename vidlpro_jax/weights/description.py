"""A VidLPRO bundle's config.json."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypedDict

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.bundle import read_bundle_config, restore_description
from surgical_jax.weights.provenance import Provenance
from vidlpro_jax.modeling.model import KIND, ModelConfig
from vidlpro_jax.weights.kinds import refuse_other_labs_model

_NEEDED = {
    "short_side",
    "fps",
    "max_frames",
    "crop",
    "clip_seconds",
    "num_frames",
    "image_size",
    "text_length",
}


class Matching(TypedDict):
    """How often the matching head put a clip's own caption above another, in `pairs` tries."""

    accuracy: float | None
    pairs: int
    learnt: bool


UNTRAINED: Matching = {"accuracy": None, "pairs": 0, "learnt": False}


@dataclasses.dataclass(frozen=True)
class Description:
    """`matching` is None where it was not measured, as in bundles of earlier releases.

    `preprocessing` has the fields of a `Preprocessing`.
    """

    model: ModelConfig
    preprocessing: dict[str, Any]
    training: Provenance
    matching: Matching | None = None

    def why_it_cannot_match(self) -> str:
        """Empty unless the matching head is known not to have learnt."""
        if self.matching is None or self.matching["learnt"]:
            return ""
        reason = "nothing shows that it has"
        if self.matching["pairs"]:
            reason = (
                f"it put a clip's own caption above another in {self.matching['accuracy']:.0%} "
                f"of {self.matching['pairs']:,} tries, which is too little"
            )
        return (
            f"a matching head that has learnt. As for this model's, {reason}. Use its "
            "similarities instead, or train it further with train.init_from"
        )


def as_description(config: Mapping[str, Any], source: PathLike = "the model") -> Description:
    """`config` is a bundle's config.json."""
    description = restore_description(Description, config, source)
    if missing := _NEEDED.difference(description.preprocessing):
        raise UserError(f"The config.json of {source} is damaged: it has no {min(missing)}.")
    # Before runs measured their matching head, the laptop preset left it at chance.
    if description.matching is None and description.training.preset == "laptop":
        return dataclasses.replace(description, matching=UNTRAINED)
    return description


def read_description(source: PathLike) -> Description:
    """Reads that of a bundle, a workdir or a hub name, and none of the weights."""
    refuse_other_labs_model(source)
    return as_description(read_bundle_config(source, KIND), source)
