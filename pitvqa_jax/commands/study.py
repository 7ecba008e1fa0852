"""Run one of the paper's studies over several seeds. Running the same command again resumes.

Examples:
  pitvqa study adapters --config pitvqa:demo --out studies
  pitvqa study ranks --config pitvqa --config.data.path=RECORDS --seeds 0,1,2 --out studies
  pitvqa study forgetting --config.data.path=FIRST --second_data SECOND --out studies

Studies that share --out share their runs. Each leaves a table and a plot in DIR/NAME.
As a job array: see the tasks with --list, run each with --task N, and finish with --gather.
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.storage.files import claim_folder
from surgical_jax.training import command

_NAMES = ("adapters", "ranks", "forgetting")


def _seeds(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of seeds, such as 0,1,2")
    return list(dict.fromkeys(map(int, words)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=_NAMES)
    command.add_config_flag(parser, "pitvqa")
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--seeds", type=_seeds, default=[0, 1], help="default: 0,1")
    parser.add_argument("--second_data", metavar="RECORDS", help="what `forgetting` adapts to")
    array = parser.add_argument_group("as a job array").add_mutually_exclusive_group()
    array.add_argument("--list", action="store_true", help="number the tasks, and run none")
    array.add_argument(
        "--task", type=int, metavar="N", help="run one variant and seed: $SLURM_ARRAY_TASK_ID"
    )
    array.add_argument(
        "--gather", action="store_true", help="write the table from finished tasks; train nothing"
    )


def run(args: argparse.Namespace) -> Outcome:
    config, out = command.config_from(args, "pitvqa"), Path(args.out).expanduser().resolve()
    if not config.data.path and (config.preset != "demo" or args.second_data):
        raise UserError("Name the records to train on, with --config.data.path=RECORDS.")
    if "seed" in args.overrides:
        raise UserError("A study takes its seeds from --seeds, such as --seeds 0,1,2.")
    claim_folder(out, "study", "Name another --out.")

    from pitvqa_jax.studies.designs import array_tasks, pick_task, require_finished, run_study
    from pitvqa_jax.studies.output import write_study
    from pitvqa_jax.studies.runs import Runs

    runs = Runs(args.config, args.overrides, out, args.second_data, args.gather)
    if args.list:
        tasks = array_tasks(args.name, runs, args.seeds)
        rows = [{"task": t.number, "variant": t.variant.label, "seed": t.seed} for t in tasks]
        return Outcome(rows, "\n".join([*map(str, tasks), f"Use --array=0-{len(tasks) - 1}"]))
    if args.task is not None:
        workdir = pick_task(array_tasks(args.name, runs, args.seeds), args.task).run()
        done = f"Task {args.task} has finished, in {workdir}. Once all have, run with --gather."
        return Outcome({"task": args.task, "workdir": workdir}, done)
    if args.gather:
        require_finished(array_tasks(args.name, runs, args.seeds))
    arms = run_study(args.name, runs, args.seeds)
    results, table = write_study(args.name, arms, args.seeds, out / args.name)
    return Outcome(results, f"{table}\nReport: {Path(args.out, args.name, 'report.html')}")
