"""ONNX Runtime's speed beside this project's, for a PitVQA++ model.

  pitvqa export --model MODEL --format onnx --out EXPORT
  python -m benchmarks.onnx_pitvqa MODEL EXPORT

Both sides go from a 854 x 480 frame to its answers and referrals, on the CPU in float32. Each
figure is the median of the calls that follow a first one, which compiles. Answers are cut off at
--answer_tokens, since an untrained model never ends one.
"""

import argparse
import dataclasses
import functools
import importlib
import sys
from pathlib import Path
from typing import Any

import jax

from benchmarks.onnx_vidlpro import random_frames, timed
from pitvqa_jax.inference.model import Model
from pitvqa_jax.weights.bundle import read_trained

_PLACES = ("top left", "top right", "bottom left", "bottom right", "centre", "left", "right")
_QUESTIONS = ["Which phase is this?", *(f"Which instrument is at the {x}?" for x in _PLACES)]


def _both(source: str, export: Path, answer_tokens: int) -> tuple[Model, Any]:
    trained = read_trained(source)
    settings = dataclasses.replace(trained.description.preprocessing, answer_tokens=answer_tokens)
    sys.path.append(str(export))
    runner = importlib.import_module("pitvqa_onnx").PitVQA
    loaded = runner.load()
    theirs = runner(loaded.sessions, dataclasses.replace(loaded.processor, preprocessing=settings))
    return Model(trained.described(preprocessing=settings)), theirs


def _entropies(model: Any, frame: Any, questions: list[str]) -> list[float]:
    return [reply.entropy for reply in model.ask(frame, questions)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("export", type=Path)
    parser.add_argument("--answer_tokens", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    models, (frame,) = _both(args.model, args.export, args.answer_tokens), random_frames(1)
    print("| Questions | This project | ONNX Runtime | Largest difference in entropy |")
    print("|---|---|---|---|")
    for questions in (_QUESTIONS[:1], _QUESTIONS):
        calls = (functools.partial(_entropies, model, frame, questions) for model in models)
        (ours, expected), (theirs, found) = (timed(call, args.repeats) for call in calls)
        gap = abs(found - expected).max()
        print(f"| {len(questions)} | {ours:.0f} ms | {theirs:.0f} ms | {gap:.0e} |")


if __name__ == "__main__":
    main()
