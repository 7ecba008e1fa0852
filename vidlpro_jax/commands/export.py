"""Write a model, or its converted backbones, as a bundle or for other software.

Examples:
  vidlpro export --model runs/vidlpro-demo --format torch --out exported
  vidlpro export --model phase-model --format onnx --out deployed
  vidlpro export --config=vidlpro:laptop --format orbax --out backbones

A model that was fine-tuned and saved in a torch export comes back as a bundle:
  vidlpro export --model tuned --out bundle
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.export import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_export_flags(parser, command.FORMATS)
    parser.add_argument(
        "--step",
        type=float,
        metavar="SECONDS",
        help="for a phase model: from one frame to the next (default: as in training)",
    )


def _export_phase_model(args: argparse.Namespace) -> Outcome:
    if args.format != "onnx":
        raise UserError(
            f"{args.model} is a phase model, which has no {args.format} export. Use --format onnx, "
            "or copy its folder to use it in surgical-jax elsewhere."
        )
    command.check_output(args)
    from vidlpro_jax.export.phases import write_onnx

    return command.write_output(args, lambda folder: write_onnx(folder, args.model, args.step))


def run(args: argparse.Namespace) -> Outcome:
    from vidlpro_jax.weights.kinds import is_phase_model

    if args.model and not args.config and is_phase_model(args.model):
        return _export_phase_model(args)
    if args.step is not None:
        raise UserError("--step is only for a phase model, from `vidlpro fit`. Leave it out.")
    return command.run_export(args, "vidlpro")
