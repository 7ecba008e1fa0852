"""Write timelines or labels for CVAT, Label Studio or ELAN, to be corrected there.

TIMELINES is the output of `vidlpro phases`, the viewer's labels folder, or any labels that
`vidlpro prepare` reads. What the tool exports afterwards goes to `vidlpro prepare`.

Example:
  vidlpro labels timelines --format elan --out to-correct
  vidlpro labels labels.csv --videos recordings --format cvat --out for-cvat
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.tables.quantities import counted
from vidlpro_jax.commands import _flags

_NEXT = {
    "cvat": "Paste labels.json into a task's raw labels, and upload its XML as CVAT 1.1.",
    "label_studio": "Paste interface.xml into a project's labeling interface, add the videos' "
    "folder as its local storage, and import tasks.json.",
    "elan": "Open each .eaf file in ELAN.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="TIMELINES", help="a folder or one file")
    parser.add_argument("--format", required=True, choices=_NEXT, help="the annotation tool")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the files in DIR")
    _flags.add_footage(parser)
    _flags.add_cases(parser)


def run(args: argparse.Namespace) -> Outcome:
    from vidlpro_jax.study.handover import hand_over

    footage = _flags.footage(args, args.source)
    done = hand_over(args.source, args.format, args.out, footage, args.overwrite)
    lines = [
        *done["notes"],
        *(f"Skipped {each['source']}: {each['reason']}" for each in done["skipped"]),
        f"Wrote the labels of {counted(len(done['videos']), 'video')} to {args.out}.",
        _NEXT[args.format],
    ]
    return Outcome(done, "\n".join(lines))
