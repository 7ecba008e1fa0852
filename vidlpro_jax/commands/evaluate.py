"""Score a model's phase recognition on labelled records, or its retrieval of captions.

Writes results.json, report.html, the table as Markdown and LaTeX, and the folders truth and
predictions, which `vidlpro score` reads. Repeat --model to put several models in one table.

A model from `vidlpro fit` is scored on every labelled frame of whole operations.

Example:
  vidlpro evaluate --model models/mine --data records/new --out eval --causal
  vidlpro evaluate --model runs/vidlpro-paper --data records/cholec80 --out eval --frames 1,4,45
  vidlpro evaluate --model runs/vidlpro-paper --model siglip --data records/cholec80 --out table
"""

import argparse
import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgical_jax.cli import Outcome, add_dtype_flag
from surgical_jax.errors import UserError
from vidlpro_jax.commands import _flags

if TYPE_CHECKING:
    from vidlpro_jax.evaluation.benchmark import Benchmark
    from vidlpro_jax.inference.embedder import Embedder

logger = logging.getLogger(__name__)

_PAPER_SECONDS = 45.0


def _frame_counts(text: str) -> list[int]:
    return list(dict.fromkeys(_flags.frame_count(part) for part in text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        required=True,
        action="append",
        help="a bundle, a workdir, a hub name, or one of `vidlpro models`; repeat it to compare",
    )
    add_dtype_flag(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="from `vidlpro prepare`")
    _flags.add_output(parser)
    _flags.add_features(parser)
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
        metavar="NAME",
        help="clips: whole clips of one phase, as in the paper (the default); "
        "frames: every labelled second, from the window centred on it (the default with the next "
        "three)",
    )
    parser.add_argument("--causal", action="store_true", help="never look ahead of a frame")
    parser.add_argument(
        "--smooth", type=float, default=0.0, metavar="S", help="average over this many seconds"
    )
    _flags.add_relaxed_flag(parser)
    parser.add_argument(
        "--split", help="one, several with commas, or all (default: test, else validation)"
    )
    parser.add_argument(
        "--clip_seconds",
        type=float,
        metavar="S",
        help=f"the length of a clip or window (default: {_PAPER_SECONDS:g}; for SurgCLIP alone "
        "under protocol frames, its published 16)",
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


def _open_benchmark(args: argparse.Namespace, default_seconds: float) -> "Benchmark":
    from input_pipeline.clips.protocols import Protocol
    from vidlpro_jax.evaluation.benchmark import open_benchmark

    seconds = default_seconds if args.clip_seconds is None else args.clip_seconds
    protocol = Protocol(args.protocol, seconds, args.stride, args.causal, args.smooth, args.relaxed)
    return open_benchmark(args.data, protocol, args.split, args.prompts, args.shots, args.seed)


def _load(name: str, dtype: str) -> "Embedder":
    import vidlpro_jax
    from vidlpro_jax.inference.embedder import require_embedder

    return require_embedder(vidlpro_jax.load(name, dtype=dtype), name)


def _score(
    args: argparse.Namespace, model: "Embedder", benchmark: "Benchmark", rerank: int, folder: Path
) -> dict[str, Any]:
    from surgical_jax.storage.files import write_json
    from vidlpro_jax.evaluation.benchmark import evaluate, write_predictions
    from vidlpro_jax.evaluation.report import write_report

    evaluation = evaluate(model, benchmark, args.frames, rerank)
    results = evaluation.results | {"probe_seed": args.seed if args.shots else None}
    write_json(folder / "results.json", results)
    write_predictions(folder, benchmark, evaluation)
    write_report(folder, benchmark, evaluation)
    return results


def _score_one(
    args: argparse.Namespace, name: str, benchmark: "Benchmark", folder: Path
) -> tuple[dict[str, Any], str]:
    from vidlpro_jax.evaluation.report import summary

    model = _load(name, args.dtype)
    if args.protocol == "frames" and (published := model.preprocessing.benchmark_window):
        benchmark = _open_benchmark(args, published)
    results = _score(args, model, benchmark, args.rerank, folder)
    return results, summary(results)


def _rerank_of(name: str, model: "Embedder", rerank: int) -> int:
    if rerank and model.why_it_cannot_match:
        logger.warning("%s has no matching head that has learnt, so --rerank leaves it out.", name)
        return 0
    return rerank


def _compare(
    args: argparse.Namespace, names: list[str], benchmark: "Benchmark", folder: Path
) -> tuple[dict[str, Any], str]:
    from surgical_jax.storage.files import write_json
    from vidlpro_jax.evaluation.benchmark import file_name
    from vidlpro_jax.evaluation.report import comparison_summary, write_comparison

    # Each is loaded once beforehand, so that a mistyped last name does not waste the others' work.
    reranks = {name: _rerank_of(name, _load(name, args.dtype), args.rerank) for name in names}
    compared = []
    for number, name in enumerate(names, 1):
        own = f"{number}-{file_name(name)}"
        results = _score(args, _load(name, args.dtype), benchmark, reranks[name], folder / own)
        compared.append({"model": name, "folder": own, **results})
    write_json(folder / "results.json", {"models": compared})
    write_comparison(folder, compared)
    return {"models": compared}, comparison_summary(compared)


@contextlib.contextmanager
def _one_runs_results(args: argparse.Namespace) -> Iterator[Path]:
    """Yields a draft. Folders that only an earlier evaluation wrote go when it is in place."""
    from surgical_jax.storage.files import read_json, whole_directory

    earlier = set[str]()
    with contextlib.suppress(UserError, AttributeError):
        models = read_json(args.out / "results.json").get("models", ())
        earlier = {"truth", "predictions", "all-predictions", *(x["folder"] for x in models)}
    with whole_directory(args.out, args.overwrite) as draft:
        yield draft
        earlier -= {path.name for path in draft.iterdir()}
    for folder in args.out.iterdir():
        if folder.name in earlier:
            shutil.rmtree(folder)


def _score_phase_model(args: argparse.Namespace, name: str) -> Outcome:
    from vidlpro_jax.phases.fitting.evaluate import evaluate
    from vidlpro_jax.phases.fitting.report import summary

    if len(set(args.model)) > 1:
        raise UserError(f"{name} is a phase model, and has a table of its own. Evaluate it alone.")
    flags = ("frames", "prompts", "smooth", "clip_seconds", "rerank", "shots")
    given = {flag: getattr(args, flag) for flag in flags}
    given |= {"protocol": args.protocol not in (None, "frames"), "stride": args.stride != 1}
    _flags.refuse_for_phase_model(name, given)
    with _one_runs_results(args) as folder:
        options = args.split, args.causal, args.relaxed, args.dtype
        results = evaluate(name, args.data, folder, *options, _flags.features(args))
    return Outcome(results, f"{summary(results)}\nReport: {args.out / 'report.html'}")


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.storage.files import refuse_existing
    from vidlpro_jax.weights.kinds import is_phase_model

    if min(args.rerank, args.shots, args.seed) < 0:
        raise UserError("--rerank, --shots and --seed cannot be negative.")
    refuse_existing(args.out, args.overwrite)
    if fitted := [name for name in args.model if is_phase_model(name)]:
        return _score_phase_model(args, fitted[0])
    if args.features or args.features_fps:
        raise UserError("--features is for a model from `vidlpro fit --features`. Leave it out.")
    by_frame = args.causal or args.smooth or args.relaxed
    args.protocol = args.protocol or ("frames" if by_frame else "clips")
    benchmark, names = _open_benchmark(args, _PAPER_SECONDS), list(dict.fromkeys(args.model))
    with _one_runs_results(args) as folder:
        if len(names) == 1:
            results, text = _score_one(args, names[0], benchmark, folder)
        else:
            results, text = _compare(args, names, benchmark, folder)
    return Outcome(results, f"{text}\nReport: {args.out / 'report.html'}")
