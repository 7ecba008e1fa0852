"""Score a model's zero-shot phase recognition on labelled records.

Writes results.json, report.html, the table as Markdown and LaTeX, and the folders truth and
predictions, which `vidlpro score` reads.

Example:
  vidlpro evaluate --model runs/vidlpro-paper --data records/cholec80 --out eval --frames 1,4,45
"""

import argparse

from surgical_jax.cli import Outcome, add_model_flag
from surgical_jax.errors import UserError
from vidlpro_jax.commands import _flags


def _frame_counts(text: str) -> list[int]:
    return list(dict.fromkeys(_flags.frame_count(part) for part in text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flag(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="from `vidlpro prepare`")
    _flags.add_output(parser)
    parser.add_argument(
        "--frames",
        type=_frame_counts,
        default=[],
        metavar="N,N,...",
        help="the frame counts to score (default: as in training)",
    )
    parser.add_argument(
        "--prompts",
        metavar="NAME_OR_FILE",
        help=f"{_flags.PROMPTS_HELP} (default: the benchmark's, else the labels themselves)",
    )
    parser.add_argument(
        "--protocol",
        default="clips",
        metavar="NAME",
        help="clips: whole clips of one phase, as in the paper (the default); "
        "frames: every labelled second, from the window centred on it",
    )
    parser.add_argument(
        "--split", help="one, several with commas, or all (default: test, else validation)"
    )
    parser.add_argument(
        "--clip_seconds",
        type=float,
        default=45.0,
        metavar="S",
        help="the length of a clip or window (default: %(default)g)",
    )
    parser.add_argument(
        "--stride", type=int, default=1, metavar="N", help="protocol frames scores every Nth"
    )
    parser.add_argument(
        "--rerank",
        type=int,
        nargs="?",
        const=3,
        default=0,
        metavar="K",
        help="also let the matching head choose among the K nearest classes (default K: 3)",
    )
    parser.add_argument(
        "--shots",
        type=int,
        default=0,
        metavar="K",
        help="also fit a linear probe on K examples a class from the train split",
    )
    parser.add_argument("--seed", type=int, default=0, help="draws the probe's examples")


def run(args: argparse.Namespace) -> Outcome:
    import vidlpro_jax
    from input_pipeline.clips.protocols import Protocol
    from surgical_jax.files import refuse_existing, whole_directory, write_json
    from vidlpro_jax.evaluation.benchmark import evaluate, open_benchmark, write_predictions
    from vidlpro_jax.evaluation.report import summary, write_report
    from vidlpro_jax.inference.embedder import require_embedder

    if min(args.rerank, args.shots, args.seed) < 0:
        raise UserError("--rerank, --shots and --seed cannot be negative.")
    refuse_existing(args.out, args.overwrite)
    protocol = Protocol(args.protocol, args.clip_seconds, args.stride)
    benchmark = open_benchmark(args.data, protocol, args.split, args.prompts, args.shots, args.seed)
    with whole_directory(args.out, args.overwrite) as folder:
        model = require_embedder(vidlpro_jax.load(args.model), args.model)
        evaluation = evaluate(model, benchmark, args.frames, args.rerank)
        results = evaluation.results | {"probe_seed": args.seed if args.shots else None}
        write_json(folder / "results.json", results)
        write_predictions(folder, benchmark, evaluation)
        write_report(folder, benchmark, evaluation)
    return Outcome(results, f"{summary(results)}\nReport: {args.out / 'report.html'}")
