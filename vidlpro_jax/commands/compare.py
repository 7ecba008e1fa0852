"""Compare the phases of groups of operations, or follow them along a date or a number.

TIMELINES is the output of `vidlpro phases`, the viewer's labels folder, or any labels that
`vidlpro prepare` reads. CASES has a row for each video or operation, and any columns of your own.

Example:
  vidlpro compare timelines --table cases.csv --by experience --unit surgeon --out study
  vidlpro compare timelines --table cases.csv --by date --label dissection --out learning-curve
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.storage.files import refuse_existing
from surgical_jax.tables.formatting import as_text
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="TIMELINES", help="a folder or one file")
    parser.add_argument("--table", required=True, type=Path, metavar="CASES", help="or a workbook")
    parser.add_argument("--by", required=True, metavar="COLUMN", help="groups, numbers or dates")
    parser.add_argument("--unit", metavar="COLUMN", help="what is independent, such as the surgeon")
    _flags.add_output(parser)
    fewer = parser.add_argument_group(
        "fewer comparisons, which need less correction (default: all)"
    )
    fewer.add_argument("--groups", nargs="+", default=(), metavar="NAME", help="in this order")
    fewer.add_argument(
        "--label", action="append", metavar="NAME", help="a phase or an instrument; may be repeated"
    )
    fewer.add_argument(
        "--measure",
        action="append",
        choices=("seconds", "share", "count", "instrument_seconds"),
        help="may be repeated; the first is that of figure.pdf and table.tex",
    )
    _flags.add_footage(parser)
    _flags.add_cases(parser)


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.reports.page import without_folders
    from vidlpro_jax.study import report
    from vidlpro_jax.study.comparison import compare
    from vidlpro_jax.study.reading import read_timelines

    refuse_existing(args.out, args.overwrite)
    footage = _flags.footage(args, args.source)
    timelines = read_timelines(args.source, footage)
    chosen = args.groups, args.measure or (), args.label or ()
    study = compare(timelines, args.table, args.by, args.unit, *chosen)
    skipped = [f"Skipped {each.source}: {each.reason}" for each in footage.skipped]
    study.notices = list(map(without_folders, [*study.notices, *skipped]))
    report.write_report(study, args.out, args.overwrite)
    lines = [
        *dict.fromkeys(footage.notes),
        *(f"{as_text(table)}\n" for table in report.tables(study, report.measures_of(study)[0])),
        report.method(study),
        report.summary(study),
        *study.notices,
        f"Every measure, with figures: {args.out / 'report.html'}",
    ]
    return Outcome(study.to_dict(), "\n".join(lines))
