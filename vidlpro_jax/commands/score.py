"""Score anyone's phase predictions against the truth.

Predictions are timelines, as `vidlpro phases` writes them, and the truth is any labels that
`vidlpro prepare` reads. Or each side has a file for each video, with the columns frame and phase
(the header is optional) or SurgVLP's path and label, paired by name and frame number.

Example:
  vidlpro score --truth labels.csv --predictions case_12/timeline.csv
  vidlpro score --truth cholec80/phase_annotations --predictions my-predictions
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.tables.formatting import as_text
from surgical_jax.tables.quantities import counted
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag in ("--truth", "--predictions"):
        parser.add_argument(flag, required=True, type=Path, metavar="DIR", help="or one file")
    parser.add_argument(
        "--dataset", metavar="NAME", help="read ids as cholec80, autolaparo or cholect50 does"
    )
    parser.add_argument(
        "--partial", action="store_true", help="accept predictions that leave part of a video out"
    )
    parser.add_argument(
        "--instruments",
        type=Path,
        metavar="TABLE",
        help="true instruments, to score the instruments.csv beside each timeline",
    )
    _flags.add_relaxed_flag(parser)
    _flags.add_footage(parser)
    _flags.add_cases(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.annotations.footage import Footage
    from vidlpro_jax.archive.ledger import ARCHIVE_FILE
    from vidlpro_jax.archive.results import read_archive
    from vidlpro_jax.evaluation import score_tables as tables
    from vidlpro_jax.evaluation.score_files import score_files
    from vidlpro_jax.evaluation.score_timelines import score_timelines, timeline_files

    footage = Footage(args.videos and args.videos.absolute(), args.label_fps)
    footage.group(args.cases, args.truth.absolute())
    options = {"dataset": args.dataset, "partial": args.partial, "relaxed_seconds": args.relaxed}
    timelines = timeline_files(args.predictions)
    if (args.predictions / ARCHIVE_FILE).is_file():  # Leave out those of videos that have gone.
        archive = read_archive(args.predictions)
        current = set(map(archive.folder_of, archive.cases))
        timelines = [path for path in timelines if path.parent in current]
    if timelines:
        scores = score_timelines(
            args.truth, timelines, footage=footage, instruments=args.instruments, **options
        )
    elif args.instruments:
        raise UserError(f"--instruments goes with timelines, and {args.predictions} holds none.")
    else:
        scores = score_files(args.truth, args.predictions, label_fps=args.label_fps, **options)
    unit = "labelled seconds" if timelines else "predictions"
    lines = [
        f"{scores['count']:,} {unit} in {counted(len(scores['by_video']), 'video')}.",
        *scores["notes"],
        "",
        as_text(tables.headline_table({"Predictions": scores})),
        tables.interval_note(scores),
        "",
        as_text(tables.timeline_table({"Predictions": scores})),
        tables.timeline_note(scores),
        "",
        as_text(tables.class_table(scores)),
    ]
    if "instruments" in scores:
        lines += ["", as_text(tables.instrument_table(scores["instruments"]))]
    return Outcome(scores, "\n".join(lines))
