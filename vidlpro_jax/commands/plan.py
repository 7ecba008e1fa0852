"""Compile the train step without running it, and print what it needs of each device.

It also says if a backbone, an extra or the records are missing.

Examples:
  vidlpro plan --config=vidlpro:paper --topology v4-8 --config.train.remat=True
  vidlpro plan --config=vidlpro:paper --config.data.path=RECORDS --check
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.training import command
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_plan_flags(parser, "vidlpro")


def _open_records(path: str) -> object:
    from input_pipeline.records.store import read_info

    return read_info(path, "clips")


def run(args: argparse.Namespace) -> Outcome:
    _flags.choose_preset_for_stills(args)
    return command.run_plan(args, "vidlpro", _open_records)
