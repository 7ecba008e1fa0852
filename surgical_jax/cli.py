"""What every command shares: help, --json, logging and exit codes.

A subcommand is a module with a docstring (summary, then an example), `add_arguments(parser)` and
`run(args) -> Outcome`. It imports heavy libraries inside `run`, so that --help is instant.
"""

import argparse
import contextlib
import dataclasses
import importlib
import io
import logging
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgical_jax.errors import StoppedError, UserError
from surgical_jax.host import DTYPE_HELP, DTYPES, warn_of_mixed_cuda
from surgical_jax.storage.files import to_json
from surgical_jax.storage.permissions import forget_sources
from surgical_jax.tables.text_files import use_encoding

OUR_PACKAGES = ("surgical_jax", "input_pipeline", "vidlpro_jax", "pitvqa_jax", "surgical_viewer")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A command's result, once for programs (--json) and once for people."""

    data: Any
    text: str


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


def log_to_stderr() -> None:
    handler = _AboveProgressBars()
    handler.setFormatter(_Formatter())
    for package in OUR_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(logging.INFO)
        logger.propagate = False


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON value")


def add_encoding_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of text files that are not Unicode, such as windows-1251 (default: detected)",
    )


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a bundle, a workdir or a hub name")


def add_dtype_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=DTYPES, default="auto", help=DTYPE_HELP)


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """Parses `argv`, gathering --config.KEY=VALUE flags into `overrides`."""
    overrides, rest = {}, []
    # The shell leaves the ~ of --out=~/results as it is.
    words = (re.sub(r"^(--[\w.-]+=)~/", lambda m: f"{m[1]}{Path.home()}/", word) for word in argv)
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words, "--")
            if not equals and overrides[key].startswith("--"):
                parser.error(f"--config.{key} needs a value, as in --config.{key}=VALUE")
        elif word == "--":
            rest += [word, *words]
        elif word.startswith("--"):  # --max-frames is --max_frames.
            name, equals, value = word[2:].partition("=")
            rest.append(f"--{name.replace('-', '_')}{equals}{value}")
        else:
            rest.append(word)
    args = parser.parse_args(rest)
    if overrides and not getattr(args, "config", None):
        parser.error(f"--config.{next(iter(overrides))} only has a meaning beside --config")
    args.overrides = overrides
    return args


def execute(run: Callable[[argparse.Namespace], Outcome], args: argparse.Namespace) -> int:
    """Runs a command, prints its outcome and returns the exit code."""
    log_to_stderr()
    warn_of_mixed_cuda()
    forget_sources()
    args.stdout = sys.stdout  # For a command that prints as it goes.
    try:
        # Whatever a library prints must not end up in the JSON.
        with contextlib.redirect_stdout(sys.stderr), use_encoding(getattr(args, "encoding", None)):
            outcome = run(args)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except StoppedError as stopped:
        print(stopped, file=sys.stderr)
        return stopped.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    try:
        if isinstance(
            out := sys.stdout, io.TextIOWrapper
        ):  # A terminal may lack a label's letters.
            out.reconfigure(encoding="utf-8" if args.json else None, errors="backslashreplace")
        text = to_json(outcome.data) if args.json else outcome.text
        print(text, end="\n" * bool(text), flush=True)
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def main(program: str, package: str, argv: list[str] | None = None) -> int:
    """Runs the subcommand that `argv` names, from the modules of `package`."""
    argv = sys.argv[1:] if argv is None else argv
    folder = importlib.import_module(package).__path__
    names = [found.name for found in pkgutil.iter_modules(folder) if found.name[0] != "_"]
    parser = argparse.ArgumentParser(
        prog=program, epilog=f"Each command has an example: {program} train --help"
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in argv[:1] if argv and argv[0] in names else names:
        module = importlib.import_module(f"{package}.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(subparser)
        add_encoding_flag(subparser)
        add_json_flag(subparser)
        subparser.set_defaults(run=module.run)
    args = parse(parser, argv)
    return execute(args.run, args)
