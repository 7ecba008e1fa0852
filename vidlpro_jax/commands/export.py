"""Write a model, or its converted backbones, as a bundle or for other software.

Examples:
  vidlpro export --model runs/vidlpro-demo --format transformers --out exported
  vidlpro export --config=vidlpro:laptop --format orbax --out backbones
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.export import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_export_flags(parser, (*command.FORMATS, "torch", "onnx"))


def run(args: argparse.Namespace) -> Outcome:
    return command.run_export(args, "vidlpro")
