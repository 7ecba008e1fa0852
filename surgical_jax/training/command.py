"""The flags and the start of a training command, the same for both models."""

import argparse
import importlib
import logging
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.storage.buckets import is_bucket

log = logging.getLogger(__name__)


def add_config_flag(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE_OR_MODEL[:PRESET]",
        default=default,
        help="presets include paper, laptop and demo. Change any key with --config.KEY=VALUE",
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
    from surgical_jax.training.config import load_config

    if not args.config:
        raise UserError("Name a config, such as --config=configs/vidlpro.py.")
    config = load_config(args.config, args.overrides)
    if model and config.name != model:
        raise UserError(f"{args.config} is a config for {config.name}, not for {model}.")
    return config


def run_training(args: argparse.Namespace, model: str, task: str) -> Outcome:
    """`task` is the model's `Task` as module:class. It is imported once the flags have passed."""
    config = config_from(args, model)
    several_hosts = args.distributed or (args.num_processes or 1) > 1
    if config.preset == "demo" and ":" not in args.config:
        if several_hosts:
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
    if several_hosts and is_bucket(args.workdir or "") and not config.data.path:
        raise UserError("Hosts share the demo's data through a folder. Name one as the --workdir.")
    from surgical_jax.training import distributed, trainer

    distributed.initialize(args.distributed, args.coordinator, args.num_processes, args.process_id)
    workdir = args.workdir or Path("runs") / f"{model}-{config.preset}"
    finished = trainer.train(config, workdir, pkgutil.resolve_name(task))
    return Outcome(finished.results, finished.summary)


def add_plan_flags(parser: argparse.ArgumentParser, model: str) -> None:
    add_config_flag(parser, f"{model}:paper")
    parser.add_argument(
        "--topology", metavar="NAME", help="a TPU slice such as v4-8 (default: here)"
    )
    parser.add_argument(
        "--device_memory", type=float, metavar="GIB", help="judge the fit against this much memory"
    )
    parser.add_argument(
        "--tuned", action="store_true", help="tune a TPU's kernels as training does, which is slow"
    )
    parser.add_argument("--workdir", help="the run's workdir, to check access if it is a bucket")
    parser.add_argument(
        "--check",
        action="store_true",
        help="compile nothing: download the backbones, and exit 2 if training lacks anything",
    )


def _listed(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []


def run_plan(
    args: argparse.Namespace, model: str, open_records: Callable[[str], object]
) -> Outcome:
    """The model's `training.build` has `objective_and_batch(config)` and `open_weights(config)`.

    `open_records(path)` raises what the start of a run would.
    """
    config = config_from(args, model)
    from surgical_jax.training import planning
    from surgical_jax.training.sharding import Placement, make_mesh

    devices = planning.tpu_devices(args.topology) if args.topology else None
    build = importlib.import_module(f"{model}_jax.training.build")
    workdir = args.workdir or ""
    ready = planning.check_readiness(config, workdir, build.open_weights, open_records, args.check)
    needs = {"missing": ready.missing, "notes": ready.notes}
    lines = _listed("Training would not start:", ready.missing) + _listed("Note:", ready.notes)
    if args.check:
        if ready.missing:
            raise UserError("\n".join(lines))
        return Outcome(needs, "\n".join(["Nothing is missing.", *lines]))
    if args.topology and config.train.dtype == "auto":
        config.train.dtype = "bfloat16"
    placement = Placement(make_mesh(config.mesh, devices))
    capacity = int(args.device_memory * planning.GIB) if args.device_memory else None
    objective, batch = build.objective_and_batch(config)
    for problem in ready.missing:  # Now too, as compiling takes long.
        log.warning("%s", problem)
    log.info("Compiling the train step. A full-size one takes minutes.")
    found = planning.plan(config, objective, batch, placement, capacity, args.tuned)
    return Outcome(found | needs, "\n".join([planning.describe(found), *lines]))
