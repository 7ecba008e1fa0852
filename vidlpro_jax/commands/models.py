"""List other labs' pretrained models that can be used by a short name.

An embedder is a --model for phases, index and evaluate. A tower is a model.vision_init for
training. Each is downloaded when it is first used; this list downloads nothing.

Examples:
  vidlpro models
  vidlpro models --json
"""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from surgical_jax.cli import Outcome

if TYPE_CHECKING:
    from surgical_jax.weights.named_models import NamedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def _describe(model: "NamedModel") -> str:
    some = [f"{len(model.cholec80_videos)} of Cholec80's videos"] * bool(model.cholec80_videos)
    lines = {
        "Size": f"{model.million_parameters} million parameters",
        "Licence": model.licence,
        "Trained on": model.training_data,
        "Has seen": ", ".join([*model.datasets, *some]),
        "Real file": "tried" if model.tried else "not tried: tested on random weights only",
        "From": f"{model.origin} {model.file}".strip(),
    }
    title = f"{model.name}: {model.architecture} ({' and '.join(model.uses)})"
    return "\n".join([title, *(f"  {key:<11} {value}" for key, value in lines.items() if value)])


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.weights.named_models import NAMED_MODELS

    models = NAMED_MODELS.values()
    return Outcome(list(map(dataclasses.asdict, models)), "\n\n".join(map(_describe, models)))
