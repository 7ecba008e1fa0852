"""Make records from a clip manifest, labelled videos or a benchmark's folder.

SOURCE is one of:
  a manifest with the columns video and caption (and start, end, label, operation, split)
  a table or workbook with the columns video, start, end and label (and step, or track)
  an export of CVAT, Label Studio, ELAN or BORIS, or a folder of them; SOURCE#NAME picks a track
  the folder of Cholec80, AutoLaparo, CholecT50, MultiBypass140, JIGSAWS, Cataract-101,
  Cataract-1K, HeiChole or PitVis, as downloaded

Running the same command again resumes.

Example:
  vidlpro prepare clips.csv --out records/mine
  vidlpro prepare annotations --videos recordings --out records/labelled
  vidlpro prepare labels.csv --videos archive --cases folders --out records/archive
  vidlpro prepare downloads/cholec80 --out records/cholec80
"""

import argparse

from input_pipeline.clips.settings import add_record_flags, record_flags
from input_pipeline.records.splits import VALIDATION_SHARE
from surgical_jax.cli import Outcome
from surgical_jax.jobs.workers import add_worker_flags
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a table, an export or a folder")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the records")
    parser.add_argument("--overwrite", action="store_true", help="replace the records in DIR")
    parser.add_argument(
        "--validation_share",
        type=float,
        metavar="FRACTION",
        help="of the operations, held out if the table has no splits "
        f"(default: {VALIDATION_SHARE} for captioned clips; labelled videos are not split)",
    )
    parser.add_argument(
        "--instruments",
        metavar="TABLE",
        help="instruments in view: rows of video, start, end and label that may overlap, or an "
        "export's track",
    )
    _flags.add_footage(parser)
    _flags.add_cases(parser)
    parser.add_argument("--dataset", metavar="NAME", help="the benchmark, if SOURCE holds several")
    add_record_flags(parser)
    add_worker_flags(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.clips.summary import summarize_clips
    from input_pipeline.prepare.clips import prepare_clips

    prepare_clips(
        args.source,
        args.out,
        workers=args.workers,
        scheduler=args.scheduler,
        overwrite=args.overwrite,
        validation_share=args.validation_share,
        dataset=args.dataset,
        instruments=args.instruments,
        videos=args.videos,
        label_fps=args.label_fps,
        cases=args.cases,
        **record_flags(args),
    )
    return summarize_clips(args.out)
