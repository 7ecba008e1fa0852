"""Turn a question manifest or a benchmark's folder into records for training.

    pitvqa prepare questions.csv --out records/mine
    pitvqa prepare ~/datasets/PitVQA --out records/pitvqa

A manifest has the columns image (or video with time, or with start and end), question and answer,
and optionally type, key, operation, split, wordings, held_out_wordings and cropped_to. Questions
about absent things are added to it. PitVQA, EndoVis18-VQA and CholecT50 are recognised as
downloaded. If the command is stopped, running it again resumes.
"""

import argparse
import shlex
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.jobs.workers import add_worker_flags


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
        "--question_set",
        metavar="NAME",
        help="where a download has several, such as Classification (default: the sentences)",
    )
    parser.add_argument(
        "--short_side",
        type=int,
        default=256,
        metavar="PIXELS",
        help="larger frames are shrunk to this (default: %(default)s)",
    )
    add_worker_flags(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.prepare.questions import prepare_questions
    from input_pipeline.questions.summary import CONTACT_SHEET, describe_counts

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
    lines = [
        *describe_counts(info),
        f"Check that frames and answers belong together: {Path(args.out, CONTACT_SHEET)}",
        f"Next: pitvqa train --config=pitvqa:laptop --config.data.path={shlex.quote(args.out)}",
    ]
    return Outcome(data, "\n".join(lines))
