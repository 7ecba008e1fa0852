"""Score anyone's phase predictions against the truth.

Each folder has a file for each video, with the columns frame and phase (the header is optional)
or SurgVLP's path and label. Files are paired by name, and rows by frame number.

Example:
  vidlpro score --truth cholec80/phase_annotations --predictions my-predictions
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.tables.quantities import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag in ("--truth", "--predictions"):
        parser.add_argument(flag, required=True, type=Path, metavar="DIR", help="or one file")
    parser.add_argument(
        "--dataset", metavar="NAME", help="read ids as cholec80, autolaparo or cholect50 does"
    )
    parser.add_argument(
        "--partial", action="store_true", help="accept predictions that leave part of a video out"
    )


def run(args: argparse.Namespace) -> Outcome:
    from vidlpro_jax.evaluation import score_tables as tables
    from vidlpro_jax.evaluation.score_files import score_files

    scores = score_files(args.truth, args.predictions, args.dataset, args.partial)
    lines = [
        f"{scores['count']:,} predictions in {counted(len(scores['by_video']), 'video')}.",
        *scores["notes"],
        "",
        tables.as_text(tables.headline_table({"Predictions": scores})),
        tables.interval_note(scores),
        "",
        tables.as_text(tables.class_table(scores)),
    ]
    return Outcome(scores, "\n".join(lines))
