"""Compile the train step without running it, and print what it needs of each device.

Example:
  pitvqa plan --config=pitvqa:paper --topology v4-8 --config.train.batch_size=64
"""

import argparse
from typing import Any

from surgical_jax.cli import Outcome
from surgical_jax.training import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_plan_flags(parser, "pitvqa")


def objective_and_batch(config: Any) -> Any:
    from pitvqa_jax.training.build import blueprint

    return blueprint(config)


def run(args: argparse.Namespace) -> Outcome:
    return command.run_plan(args, "pitvqa", objective_and_batch)
