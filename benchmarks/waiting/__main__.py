"""Times what users wait for. Commands run from start to end, beside a plain PyTorch script.

python -m benchmarks.waiting timeline PHASE_MODEL VIDEO   by default, and at every step
python -m benchmarks.waiting ask PITVQA_MODEL FRAME       `pitvqa ask`, and the torch export's own
python -m benchmarks.waiting answer PITVQA_MODEL RECORDS  a loaded model, with and without drafts

Rounds alternate between the rows. An untimed run first fills the compilation cache.
"""

import argparse
import collections
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax.frames import spread
from pitvqa_jax.inference.model import Model
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.host import huge_page_variables, restart_with_huge_pages
from surgical_jax.media.video import read_frames
from surgical_jax.nn.compilation import use_compilation_cache
from vidlpro_jax.phases.model import load

Rows = dict[str, Callable[[], object]]
_QUESTION = "Which phase of the operation is this?"
_FRAMES = 40


def _python(*words: object) -> Callable[[], object]:
    environment = os.environ | huge_page_variables(os.environ)
    command = [sys.executable, *map(str, words)]
    return functools.partial(subprocess.check_output, command, env=environment)


def timeline(args: argparse.Namespace, scratch: Path) -> Rows:
    command = ["-m", "vidlpro_jax", "phases", args.data, "--model", args.model, "--no_cache"]
    command += ["--overwrite", "--out", scratch / "out"]
    [frame], rows = read_frames(args.data, [0]), {}
    for dtype in args.dtypes:
        load(args.model, dtype).bundle.backbone.embed([[frame]])
        rows[dtype] = _python(*command, "--dtype", dtype)
    settings = load(args.model).predictor().settings
    script = ["-m", "benchmarks.waiting.torch_timeline", args.data, args.model, args.tower]
    for step in (1, settings["step"], settings.get("coarse_step", 1)):
        rows[f"every {step:g} s"] = _python(*command, "--step", step)
        rows[f"pytorch, {step:g} s"] = _python(*script, scratch / "phases.csv", step)
    return rows


def ask(args: argparse.Namespace, scratch: Path) -> Rows:
    pitvqa, model = ("-m", "pitvqa_jax"), f"--model={args.model}"
    _python(*pitvqa, "export", model, "--format=torch", "--out", scratch / "torch")()
    rows = {
        dtype: _python(*pitvqa, "ask", args.data, _QUESTION, model, "--dtype", dtype)
        for dtype in args.dtypes
    }
    rows["pytorch"] = _python(scratch / "torch" / "example.py", args.data, _QUESTION)
    for run in rows.values():
        run()
    return rows


def answer(args: argparse.Namespace, _: Path) -> Rows:
    """One question about each of some validation frames. It also compares the two ways' answers."""
    records, trained = QuestionRecords(args.data, "validation"), read_trained(args.model)
    frames, choose = (
        map(records.__getitem__, spread(len(records), _FRAMES)),
        np.random.default_rng(0),
    )
    asked = [(f.image, f.pairs[choose.integers(len(f.pairs))].question) for f in frames]

    def answers(model: Model) -> list[str]:
        return [model.ask(image, question)[0].answer for image, question in asked]

    rows: Rows = {}
    for dtype in args.dtypes:
        plain, drafted = (Model(trained, dtype, drafts) for drafts in (False, True))
        same = sum(map(str.__eq__, answers(plain), answers(drafted)))
        print(f"{dtype}: drafts give the same answer to {same} of {len(asked)} questions")
        rows[dtype] = functools.partial(answers, plain)
        rows[f"{dtype}, drafted"] = functools.partial(answers, drafted)
    return rows


def main(argv: list[str] | None = None) -> None:
    measures = {measure.__name__: measure for measure in (timeline, ask, answer)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tower", default="facebook/dinov2-small", help="the phase model's")
    args, seconds = parser.parse_args(argv), collections.defaultdict(list)
    use_compilation_cache()
    with tempfile.TemporaryDirectory() as scratch:
        rows = measures[args.measure](args, Path(scratch))
        for name, run in list(rows.items()) * args.rounds:
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
            print(f"{name}: {seconds[name][-1]:.2f} s", file=sys.stderr, flush=True)
    for name, taken in seconds.items():
        print(f"{name:<20}{statistics.median(taken):8.2f} s ({min(taken):.2f} to {max(taken):.2f})")


if __name__ == "__main__":
    restart_with_huge_pages()
    main()
