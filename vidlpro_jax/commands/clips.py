"""Cut a phase out of every case, on the exact frame, for teaching or rating.

TIMELINES is the output of `vidlpro phases`, the viewer's labels folder, or any labels that
`vidlpro prepare` reads. The clips have no sound and no metadata.

Example:
  vidlpro clips timelines --label "clipping and cutting" --out clipping
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.storage.files import refuse_existing
from surgical_jax.tables.quantities import counted
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="TIMELINES", help="a folder or one file")
    parser.add_argument(
        "--label", action="append", metavar="NAME", help="a phase; may be repeated (default: all)"
    )
    _flags.add_output(parser)
    _flags.add_footage(parser)
    _flags.add_cases(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.records.splits import some_of
    from input_pipeline.records.writer import describe_skipped
    from vidlpro_jax.study.clips import cut_clips
    from vidlpro_jax.study.reading import read_timelines

    refuse_existing(args.out, args.overwrite)
    footage = _flags.footage(args, args.source)
    timelines = read_timelines(args.source, footage, same_footage=True)
    done = cut_clips(timelines, args.label or (), args.out, footage, args.overwrite)
    lines = [
        *dict.fromkeys(footage.notes),
        *done["notices"],
        done["without"] and f"No such segment in {some_of(done['without'])}.",
        describe_skipped(done["skipped"]),
        f"Wrote {counted(done['count'], 'clip')}, listed in {args.out / 'clips.csv'}.",
    ]
    return Outcome(done, "\n".join(filter(None, lines)))
