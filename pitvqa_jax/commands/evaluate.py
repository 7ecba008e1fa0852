"""Generate and score a model's answers, beside the blind lookup and the wrong images.

Example:
  pitvqa evaluate --model runs/pitvqa-demo --data runs/pitvqa-demo/data/records --out scores

It writes results.json, report.html and predictions.jsonl. The model's referral threshold is applied
and reported; `pitvqa calibrate` fits another.
"""

import argparse
from pathlib import Path

from pitvqa_jax.commands import _flags
from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from surgical_jax.storage import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flag(parser)
    add_dtype_flag(parser)
    _flags.add_data_flags(parser)
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--overwrite", action="store_true", help="replace results in that folder")
    parser.add_argument(
        "--split",
        choices=("train", "validation", "test"),
        help="default: test, or else validation, or else train",
    )
    _flags.add_adapter_flag(parser)


def run(args: argparse.Namespace) -> Outcome:
    files.refuse_existing(args.out, args.overwrite)
    from input_pipeline.records.store import read_info
    from pitvqa_jax.evaluation import benchmark, report
    from pitvqa_jax.weights.bundle import read_trained

    splits = read_info(args.data, "questions").counts
    split = args.split or next(name for name in ("test", "validation", "train") if name in splits)
    trained = read_trained(args.model)
    trained = trained.without_adapters() if args.no_adapters else trained
    calibration = trained.description.referral
    with files.whole_directory(args.out, args.overwrite) as folder:
        with (folder / "predictions.jsonl").open("w", encoding="utf-8") as lines:

            def write(prediction: benchmark.Prediction) -> None:
                print(files.to_json(benchmark.prediction_row(prediction, calibration)), file=lines)

            scored = benchmark.score_records(
                trained, args.data, split, args.max_frames, args.dtype, observe=write
            ).with_referral(calibration)
        files.write_json(folder / "results.json", scored.results)
        page = report.evaluation_page("PitVQA++ evaluation", scored, calibration)
        page.write(folder / "report.html")
    summary = report.summary(scored.results, calibration)
    return Outcome(scored.results, f"{summary}\nReport: {Path(args.out, 'report.html')}")
