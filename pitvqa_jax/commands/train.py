"""Train PitVQA++. Running the same command again resumes.

Examples:
  pitvqa train --config=pitvqa:demo
  pitvqa train --config=pitvqa:laptop --config.data.path=RECORDS --config.adapters.method=lora
"""

import argparse

from surgical_jax.cli import Outcome
from surgical_jax.training import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_training_flags(parser, "pitvqa")


def run(args: argparse.Namespace) -> Outcome:
    return command.run_training(args, "pitvqa", "pitvqa_jax.training.task:AnsweringTask")
