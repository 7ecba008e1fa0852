"""Fit a model of phases, and of steps, instruments and other tracks, to a few labelled operations.

It learns from every labelled operation, or from the train split if you gave splits. MODEL becomes
a bundle for `phases`, `evaluate` and the viewer, and holds report.html and results.json, the scores
of a cross-validation by operation. Features are cached, so a second fit is quick.

Example:
  vidlpro fit --data records/mine --out models/mine
  vidlpro fit --data records/mine records/frames --out models/mine --backbone dinov2-base
  vidlpro fit --data labels.csv --features my-features --out models/mine
  vidlpro fit --data records/mine --init_from models/theirs --rename names.csv --out models/mine
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="RECORDS",
        help="from `vidlpro prepare`: whole operations, and any scattered labelled frames",
    )
    parser.add_argument("--out", required=True, type=Path, metavar="MODEL", help="its folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the model in MODEL")
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="an image tower, a VidLPRO model, or one of `vidlpro models` (default: dinov2-small)",
    )
    parser.add_argument(
        "--folds",
        type=int,
        metavar="N",
        help="of the cross-validation (default: one an operation for up to 8, and otherwise 5)",
    )
    _flags.add_features(parser)
    parser.add_argument("--init_from", metavar="MODEL", help="another phase model to start from")
    parser.add_argument(
        "--rename", type=Path, metavar="TABLE", help="rows of from and to, for that model's labels"
    )
    for name, example in (("procedure", "gastric bypass"), ("cameras", "10 mm, 30 degrees, HD")):
        text = f"for the model card, such as '{example}'"
        parser.add_argument(f"--{name}", default="", metavar="TEXT", help=text)
    _flags.add_relaxed_flag(parser)
    _flags.add_cache(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.records.splits import some_of
    from vidlpro_jax.phases.fitting.fit import fit
    from vidlpro_jax.phases.fitting.report import summary, video_numbers

    names = ("init_from", "rename", "procedure", "cameras")
    results = fit(
        args.data,
        args.out,
        args.backbone,
        args.folds,
        features=_flags.features(args),
        relaxed_seconds=args.relaxed,
        cache=args.cache,
        overwrite=args.overwrite,
        **{name: getattr(args, name) for name in names},
    )
    lines = [summary(results)]
    if aside := results["set_aside"]:
        lines.append(f"The splits set aside {some_of(aside)}. `vidlpro evaluate` scores them.")
    key = ", ".join(f"{number} is {name}" for name, number in video_numbers(results).items())
    lines.append(f"The model's folder holds no video's name. In its report, {key}.")
    lines += [f"Model: {args.out}", f"Report: {args.out / 'report.html'}"]
    return Outcome(results, "\n".join(lines))
