"""The `export` command, given a model's own formats."""

import argparse
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.storage.files import refuse_existing, whole_directory
from surgical_jax.storage.permissions import note_source
from surgical_jax.training.command import add_config_flag, config_from

FORMATS = ("bundle", "orbax", "transformers", "stablehlo", "timm", "torch", "onnx")


def add_export_flags(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument(
        "--model", help="a bundle, a finished run's workdir, a hub name, or a torch export"
    )
    add_config_flag(parser, None)
    parser.add_argument("--format", choices=formats, default="bundle")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--overwrite", action="store_true")


def run_export(args: argparse.Namespace, model: str) -> Outcome:
    """The model's `export` module has `trained(args)`, `untrained(config)` and `WRITERS`."""
    if bool(args.model) == bool(args.config):
        raise UserError("Give --model for a trained model, or --config for converted backbones.")
    config = config_from(args, model) if args.config else None
    check_output(args)
    export = importlib.import_module(f"{model}_jax.export")
    bundle = export.trained(args) if config is None else export.untrained(config)
    return write_output(
        args, lambda folder: export.WRITERS[args.format](folder, bundle, args.dtype)
    )


def check_output(args: argparse.Namespace) -> None:
    """Refuses what is bound to fail, before any weights are read or downloaded."""
    refuse_existing(args.out, args.overwrite)
    if args.format == "onnx":
        from surgical_jax.export.onnx_graphs import require_onnx

        require_onnx(args.dtype)


def write_output(args: argparse.Namespace, write: Callable[[Path], None]) -> Outcome:
    if args.model:  # Its weights are as private as the data that they were trained on.
        for file in Path(args.model).expanduser().rglob("*.safetensors"):
            note_source(file)
    with whole_directory(args.out, args.overwrite) as folder:
        write(folder)
        files = sorted(entry.name + "/" * entry.is_dir() for entry in folder.iterdir())
    return Outcome(
        {"format": args.format, "out": args.out, "files": files},
        f"Wrote {', '.join(files)} in {args.out}. README.md there says how to use them.",
    )
