"""Pretrain VidLPRO. Running the same command again resumes.

Examples:
  vidlpro train --config=vidlpro:demo
  vidlpro train --config=vidlpro:laptop --config.data.path=RECORDS --workdir=runs/first
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.training import command
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_training_flags(parser, "vidlpro")


def run(args: argparse.Namespace) -> Outcome:
    _flags.choose_preset_for_stills(args)
    return command.run_training(args, "vidlpro", "vidlpro_jax.training.task:PretrainingTask")
