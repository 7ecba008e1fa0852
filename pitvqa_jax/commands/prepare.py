"""Turn a question manifest or a benchmark's folder into records for training.

    pitvqa prepare questions.csv --out records/mine
    pitvqa prepare ~/datasets/PitVQA --out records/pitvqa

A manifest has the columns image (or video and time), question and answer, and optionally type, key,
operation and split. PitVQA, EndoVis18-VQA and CholecT50 are recognised as downloaded. If the
command is stopped, running it again resumes.
"""

import argparse
from typing import TYPE_CHECKING

from input_pipeline.workers import add_worker_flags
from surgical_jax.cli import Outcome

if TYPE_CHECKING:
    from input_pipeline.record_store import RecordsInfo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a manifest, or a benchmark's folder")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the records")
    parser.add_argument("--overwrite", action="store_true", help="replace records in that folder")
    parser.add_argument(
        "--validation",
        action="append",
        default=[],
        metavar="OPERATION",
        help="hold this operation out, in place of the source's own choice; may be repeated",
    )
    parser.add_argument(
        "--question-set",
        metavar="NAME",
        help="where a download has several, such as Classification (default: the sentences)",
    )
    parser.add_argument(
        "--short-side",
        type=int,
        default=256,
        metavar="PIXELS",
        help="larger frames are shrunk to this (default: %(default)s)",
    )
    add_worker_flags(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.question_prepare import prepare_questions

    info = prepare_questions(
        args.source,
        args.out,
        workers=args.workers,
        scheduler=args.scheduler,
        overwrite=args.overwrite,
        short_side=args.short_side,
        question_set=args.question_set,
        validation=args.validation,
    )
    data = {
        "written": sum(info.extra["pairs"].values()),
        "skipped": info.skipped,
        "frames": info.counts,
        "operations": info.operations,
        **info.extra,
    }
    return Outcome(data, _summary(info, args.out))


def _summary(info: "RecordsInfo", out: str) -> str:
    import shlex

    from input_pipeline.record_writer import describe_skipped
    from input_pipeline.splits import some_of

    pairs, types = info.extra["pairs"], info.extra["types"]
    lines = [f"{sum(pairs.values()):,} pairs about {sum(info.counts.values()):,} frames in {out}"]
    lines += [
        f"  {split:<10} {pairs[split]:>9,} pairs {frames:>8,} frames   "
        + some_of(info.operations[split])
        for split, frames in info.counts.items()
    ]
    if types:
        lines.append("Types: " + some_of((f"{name} {n:,}" for name, n in types.items()), 12))
    if several := info.extra["several_answers"]:
        lines.append(f"Frames where a question has several right answers, all kept: {several:,}")
    if orphans := info.extra["orphans"]:
        lines.append(f"Pictures without questions, left out: {orphans:,}")
    if info.skipped:
        lines.append(describe_skipped(info.skipped))
    lines.append(f"Next: pitvqa train --config=pitvqa:laptop --config.data.path={shlex.quote(out)}")
    return "\n".join(lines)
