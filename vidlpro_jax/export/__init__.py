"""VidLPRO and phase models in other formats."""

import argparse

from surgical_jax.export.parameters import starting_params, write_orbax
from surgical_jax.weights.bundle import Bundle, write_bundle
from vidlpro_jax.export.onnx import write_onnx
from vidlpro_jax.export.pytorch import write_torch
from vidlpro_jax.export.stablehlo import write_stablehlo
from vidlpro_jax.export.stock import write_timm, write_transformers
from vidlpro_jax.inference.model import read_vidlpro
from vidlpro_jax.training.build import blueprint, make_bundle
from vidlpro_jax.training.run_config import VidLproRunConfig
from vidlpro_jax.weights.description import UNTRAINED


def trained(args: argparse.Namespace) -> Bundle:
    return read_vidlpro(args.model)


def untrained(config: VidLproRunConfig) -> Bundle:
    plan = blueprint(config)
    params = starting_params(plan.objective.init, plan.pretrained(), config.seed)
    return make_bundle(plan, params, matching=UNTRAINED)


WRITERS = {
    "bundle": write_bundle,
    "orbax": write_orbax,
    "transformers": write_transformers,
    "stablehlo": write_stablehlo,
    "timm": write_timm,
    "torch": write_torch,
    "onnx": write_onnx,
}
