"""Write a model, or its converted backbones, as a bundle or for other software.

Examples:
  pitvqa export --model runs/pitvqa-demo --format torch --out exported
  pitvqa export --model fine-tuned-in-torch --out bundle
  pitvqa export --config=pitvqa:laptop --format orbax --out backbones
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.export import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_export_flags(parser, (*command.FORMATS, "adapters"))
    parser.add_argument(
        "--base", metavar="MODEL", help="the base, if --model is an adapters export"
    )


def run(args: argparse.Namespace) -> Outcome:
    return command.run_export(args, "pitvqa")
