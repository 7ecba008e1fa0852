"""Trains the model that a config names. Running the same command again resumes.

Examples:
  python launch.py --config=configs/vidlpro.py
  python launch.py --config=configs/pitvqa.py:laptop --config.data.path=RECORDS
"""

import argparse
import importlib
import sys

from surgical_jax import cli
from surgical_jax.host import restart_with_huge_pages
from surgical_jax.training import command


def run(args: argparse.Namespace) -> cli.Outcome:
    model = command.config_from(args, None).name
    return importlib.import_module(f"{model}_jax.commands.train").run(args)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    command.add_training_flags(parser, None)
    cli.add_encoding_flag(parser)
    cli.add_json_flag(parser)
    return cli.execute(run, cli.parse(parser, sys.argv[1:]))


if __name__ == "__main__":
    restart_with_huge_pages()
    sys.exit(main())
