"""Compile the train step without running it, and print what it needs of each device.

It also says if a backbone, an extra or the records are missing.

Examples:
  pitvqa plan --config=pitvqa:paper --topology v4-8 --config.train.batch_size=64
  pitvqa plan --config=pitvqa:paper --config.data.path=RECORDS --check
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.training import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_plan_flags(parser, "pitvqa")


def _open_records(path: str) -> object:
    from input_pipeline.records.store import read_info

    return read_info(path, "questions")


def run(args: argparse.Namespace) -> Outcome:
    return command.run_plan(args, "pitvqa", _open_records)
