"""Compile the train step without running it, and print what it needs of each device.

It also says if a backbone, an extra or the records are missing.

Examples:
  pitvqa plan --config=pitvqa:paper --topology v4-8 --config.train.batch_size=64
  pitvqa plan --config=pitvqa:paper --config.data.path=RECORDS --check
"""

import argparse
from typing import TYPE_CHECKING

from pitvqa_jax.training.run_config import PitVqaRunConfig
from surgical_jax.cli import Outcome
from surgical_jax.training import command

if TYPE_CHECKING:
    from surgical_jax.training.objective import Batch, Objective


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_plan_flags(parser, "pitvqa")


def objective_and_batch(config: PitVqaRunConfig) -> "tuple[Objective, Batch]":
    from pitvqa_jax.training.build import blueprint

    return blueprint(config)


def _open_weights(config: PitVqaRunConfig) -> object:
    from pitvqa_jax.training.build import starting_point

    return starting_point(config).weights()


def _open_records(path: str) -> object:
    from input_pipeline.records.store import read_info

    return read_info(path, "questions")


def run(args: argparse.Namespace) -> Outcome:
    return command.run_plan(args, "pitvqa", objective_and_batch, _open_weights, _open_records)
