"""The flags and the start of a training command, the same for both models."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError

log = logging.getLogger(__name__)


def add_config_flag(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE_OR_MODEL[:PRESET]",
        default=default,
        help="presets: paper, laptop, demo. Change any key with --config.KEY=VALUE",
    )


def add_training_flags(parser: argparse.ArgumentParser, model: str | None) -> None:
    add_config_flag(parser, model)
    parser.add_argument("--workdir", help="where the run is kept (default: runs/MODEL-PRESET)")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="detect SLURM, Open MPI or TPU VMs"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the first host's address")
    hosts.add_argument("--num_processes", type=int, metavar="N")
    hosts.add_argument("--process_id", type=int, metavar="I")


def config_from(args: argparse.Namespace, model: str | None) -> Any:
    """The config that the flags name, which must be one for `model` if that is given."""
    from surgical_jax.config import load_config

    if not args.config:
        raise UserError("Name a config, such as --config=configs/vidlpro.py.")
    config = load_config(args.config, args.overrides)
    if model and config.name != model:
        raise UserError(f"{args.config} is a config for {config.name}, not for {model}.")
    return config


def run_training(args: argparse.Namespace, model: str, task_builder: Callable[[], Any]) -> Outcome:
    """`task_builder()` imports and returns the model's builder, once the flags have passed."""
    config = config_from(args, model)
    if config.preset == "demo" and ":" not in args.config:
        if args.distributed or (args.num_processes or 1) > 1:
            raise UserError(
                "A multi-host run must name its data with --config.data.path=RECORDS, or ask for "
                f"the demo with --config={args.config}:demo."
            )
        log.info(
            "No data was named, so this is the demo, on synthetic data. For your own, run "
            f"`{model} prepare MANIFEST --out RECORDS` and add --config.data.path=RECORDS."
        )
    if config.preset != "demo" and not config.data.path:
        raise UserError(
            f"The {config.preset} preset needs --config.data.path=RECORDS. "
            f"Make records with `{model} prepare MANIFEST --out RECORDS`."
        )
    from surgical_jax.training import distributed, trainer

    distributed.initialize(args.distributed, args.coordinator, args.num_processes, args.process_id)
    workdir = args.workdir or Path("runs") / f"{model}-{config.preset}"
    finished = trainer.train(config, workdir, task_builder())
    return Outcome(finished.results, finished.summary)
