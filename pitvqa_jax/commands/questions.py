"""Write questions and answers from step and instrument tables.

    pitvqa questions annotations/ --images PitVQA/images --out questions.jsonl
    pitvqa questions annotations/ --videos videos/ --procedure mine.toml --out questions.jsonl

TABLES holds steps_NAME.csv (int_time, str_step: a row for each change) and instruments_NAME.csv
(int_time, str_instrument1, pos_instrument1, ...: a row a second) for each operation. The result is
a manifest for `pitvqa prepare`, with a type and a key fact for every pair.
"""

import argparse
import shlex
from typing import Any

from surgical_jax.cli import Outcome
from surgical_jax.jobs.workers import add_worker_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", metavar="TABLES", help="the folder of annotation tables")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .jsonl or .csv file")
    parser.add_argument("--overwrite", action="store_true", help="replace it and its frames")
    parser.add_argument(
        "--procedure",
        default="pituitary",
        metavar="NAME_OR_FILE",
        help="the phases, steps and sentences, as a TOML file (default: %(default)s)",
    )
    frames = parser.add_mutually_exclusive_group()
    frames.add_argument(
        "--images",
        metavar="DIR",
        help="where video_02/00123.png and the like are, or will be (default: images beside FILE)",
    )
    frames.add_argument(
        "--videos",
        metavar="DIR",
        help="take a frame a second from these videos, dropping blurred and occluded ones",
    )
    parser.add_argument(
        "--min_sharpness",
        type=float,
        metavar="RATIO",
        help="with --videos: lower keeps more blurred frames, and 0 keeps all (default: 0.22)",
    )
    add_worker_flags(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.questions.frames import MIN_SHARPNESS
    from input_pipeline.questions.generation import generate_questions

    counts = generate_questions(
        args.tables,
        args.out,
        procedure=args.procedure,
        images=args.images,
        videos=args.videos,
        min_sharpness=MIN_SHARPNESS if args.min_sharpness is None else args.min_sharpness,
        workers=args.workers,
        scheduler=args.scheduler,
        overwrite=args.overwrite,
    )
    return Outcome(counts, _summary(counts, args))


def _summary(counts: dict[str, Any], args: argparse.Namespace) -> str:
    from input_pipeline.questions.generation import frames_folder
    from input_pipeline.records.splits import some_of
    from input_pipeline.records.writer import describe_skipped

    def listed(numbers: dict[str, int]) -> str:
        return ", ".join(f"{name} {number:,}" for name, number in numbers.items()) or "none"

    total = sum(counts["frames"].values())
    lines = [f"{counts['written']:,} pairs about {total:,} frames in {args.out}"]
    for split, frames in counts["frames"].items():
        lines.append(f"  {split:<10} {frames:>9,} frames   {some_of(counts['operations'][split])}")
    lines.append(f"Types: {listed(counts['types'])}")
    if several := counts["several_answers"]:
        lines.append(f"Frames where a question has several right answers: {several:,}")
    if args.videos:
        listing = frames_folder(args.out) / "dropped.csv"
        lines.append(f"Frames dropped: {listed(counts['dropped'])} (see {listing})")
    elif not counts["images"].is_dir():
        lines.append(f"No pictures are in {counts['images']} yet: put them there, or use --images.")
    if counts["skipped"]:
        lines.append(describe_skipped(counts["skipped"]))
    lines.append(f"Next: pitvqa prepare {shlex.quote(args.out)} --out records")
    return "\n".join(lines)
