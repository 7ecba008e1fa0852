"""Fit the referral threshold and the checks for the unfamiliar, and save them in the model.

Examples:
  pitvqa calibrate --model runs/first --data RECORDS --overwrite
  pitvqa calibrate --model runs/first --data RECORDS --coverage 0.9 --overwrite
  pitvqa calibrate --model runs/first --data RECORDS --error_rate 0.05 --uncertainty max_entropy

The threshold is fitted on the validation operations, and reported on the test operations if there
are any. Familiar pictures are those like the model's training frames or the validation frames.

By default at most 10% of the answers that are not referred may be wrong, and a model that cannot
reach that refers every answer. If a target that you name cannot be reached, it stays as it was.
"""

import argparse
import dataclasses
from pathlib import Path

from pitvqa_jax.commands import _flags
from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from surgical_jax.errors import UserError
from surgical_jax.storage.files import read_json, write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flag(parser)
    add_dtype_flag(parser)
    _flags.add_data_flags(parser)
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--coverage", type=float, help="the share of questions to answer")
    target.add_argument("--error_rate", type=float, help="the share of those that may be wrong")
    parser.add_argument(
        "--uncertainty",
        choices=("confidence", "entropy", "max_entropy"),
        default="confidence",
        help="what ranks answers: confidence (default), or their tokens' mean or largest entropy",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the model's threshold")


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.records.splits import some_of
    from input_pipeline.records.store import read_info
    from pitvqa_jax.evaluation import benchmark, report
    from pitvqa_jax.evaluation.familiarity import refit_familiar
    from pitvqa_jax.referral.calibration import DEFAULT_ERROR_RATE, Target, calibrate
    from pitvqa_jax.weights.bundle import read_trained
    from surgical_jax.weights.bundle import locate_bundle
    from surgical_jax.weights.provenance import with_hashed_names

    named = args.coverage is not None or args.error_rate is not None
    target = Target(
        args.uncertainty, args.coverage, args.error_rate if named else DEFAULT_ERROR_RATE
    )
    info, trained = read_info(args.data, "questions"), read_trained(args.model)
    stored = Path(locate_bundle(args.model), "config.json").expanduser()
    if not stored.is_file():
        raise UserError(f"{args.model} is on the hub. Download it, and name its folder.")
    if trained.description.referral.threshold is not None and not args.overwrite:
        raise UserError(f"{args.model} has a threshold already. Pass --overwrite to replace it.")
    validation = info.operations.get("validation", ())
    if seen := benchmark.leaks_into(trained.description, info, validation).operations:
        raise UserError(
            f"The model has trained on {some_of(seen)}, so a threshold fitted there would refer "
            "too little. Prepare records with other validation operations."
        )

    familiar = refit_familiar(trained, args.data, args.dtype)
    trained = trained.described(familiar=familiar)

    def score(split: str) -> benchmark.Scored:
        return benchmark.score_records(
            trained, args.data, split, args.max_frames, args.dtype, controls=False
        )

    scored = score("validation")
    calibration = calibrate(
        target, scored.outcomes, scored.results["operations"], familiar.opinion.trials()
    )
    if named and (calibration.threshold is None or calibration.refers_all):
        raise UserError(f"{calibration.note} The model was left as it was.")
    results = (
        (score("test") if "test" in info.counts else scored).with_referral(calibration).results
    )
    fitted = dataclasses.asdict(calibration)
    changes = {"referral": fitted, "familiar": dataclasses.asdict(familiar)}
    write_json(stored, with_hashed_names(read_json(stored)) | changes)
    data = fitted | {"test": results["referral"]["applied"] if "test" in info.counts else None}
    return Outcome(
        data, "\n".join([*report.threshold_lines(results, calibration), familiar.describe()])
    )
