"""PitVQA++ in other formats."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

from pitvqa_jax.export.onnx import write_onnx
from pitvqa_jax.export.peft_files import write_peft
from pitvqa_jax.export.pytorch import write_torch
from pitvqa_jax.export.stablehlo import write_stablehlo
from pitvqa_jax.export.stock import write_timm, write_transformers
from pitvqa_jax.modeling.model import init_params
from pitvqa_jax.training.build import starting_point
from pitvqa_jax.training.run_config import PitVqaRunConfig
from pitvqa_jax.weights.adapter_files import read_adapters, write_adapters
from pitvqa_jax.weights.bundle import (
    Description,
    Preprocessing,
    Trained,
    as_description,
    from_bundle,
)
from pitvqa_jax.weights.fine_tuned import read_bundle_or_torch
from surgical_jax.errors import UserError
from surgical_jax.export.parameters import starting_params, write_orbax
from surgical_jax.weights.bundle import Bundle, write_bundle

Writer = Callable[[Path, Bundle, str], None]


def trained(args: argparse.Namespace) -> Bundle:
    if args.base:
        return read_adapters(args.model, args.base)
    bundle = read_bundle_or_torch(args.model)
    from_bundle(bundle, args.model)  # Checks it.
    return bundle


def _of_frames(write: Writer) -> Writer:
    """For a format whose image encoder takes one frame."""

    def checked(folder: Path, bundle: Bundle, dtype: str) -> None:
        if as_description(bundle.config).model.video.frames > 1:
            raise UserError(
                "This model looks at clips, and that format holds no video encoder. Export it as "
                "bundle, adapters or orbax."
            )
        write(folder, bundle, dtype)

    return checked


def untrained(config: PitVqaRunConfig) -> Bundle:
    start = starting_point(config)
    params = starting_params(
        functools.partial(init_params, start.model), start.weights(), config.seed
    )
    preprocessing = Preprocessing(start.model.vision.image_size)
    description = Description(start.model, preprocessing, start.provenance)
    return Trained(description, params, start.tokenizer).to_bundle()


def _write_adapters_and_peft(folder: Path, bundle: Bundle, dtype: str) -> None:
    write_adapters(folder, bundle, dtype)
    with (folder / "README.md").open("a", encoding="utf-8") as readme:
        readme.write(write_peft(folder, bundle, dtype))


WRITERS = {
    "bundle": write_bundle,
    "orbax": write_orbax,
    "transformers": _of_frames(write_transformers),
    "stablehlo": _of_frames(write_stablehlo),
    "timm": _of_frames(write_timm),
    "adapters": _write_adapters_and_peft,
    "torch": _of_frames(write_torch),
    "onnx": _of_frames(write_onnx),
}
