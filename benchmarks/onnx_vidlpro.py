"""ONNX Runtime's speed beside this project's, for a VidLPRO model or a phase model.

  vidlpro export --model MODEL --format onnx --out EXPORT
  python -m benchmarks.onnx_vidlpro MODEL EXPORT

Both sides take one input at a time, from a 854 x 480 frame or a text to its result, on the CPU in
float32. Each figure is the median of the calls that follow a first one, which compiles.

With --videos, it compares a phase model's export with `vidlpro phases --causal` instead.
"""

import argparse
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import vidlpro_jax
from surgical_jax.media.video import Recording
from vidlpro_jax.weights.kinds import is_phase_model

_TEXT = "the hook separates the gallbladder from the liver while the grasper lifts it"
Call = Callable[[], Any]


def random_frames(count: int) -> np.ndarray:
    blocks = np.random.default_rng(0).integers(60, 256, (count, 30, 61, 3), np.uint8)
    return blocks.repeat(16, 1).repeat(14, 2)


def _towers(model: Any, export: Path) -> dict[str, tuple[Call, Call]]:
    theirs = runpy.run_path(str(export / "vidlpro_onnx.py"))["VidLPRO"]()
    clip = [random_frames(model.preprocessing.num_frames)]
    return {
        f"A clip of {len(clip[0])} frames": (
            lambda: model.embed_videos(clip),
            lambda: theirs.embed_videos(clip),
        ),
        "A text": (lambda: model.embed_texts(_TEXT), lambda: theirs.embed_texts(_TEXT)),
    }


def _phase_step(model: Any, export: Path) -> dict[str, tuple[Call, Call]]:
    theirs = runpy.run_path(str(export / "phases_onnx.py"))["Stream"]()
    ours, (frame,) = model.stream(theirs.config["step_seconds"]), random_frames(1)
    return {
        "A phase model's step": (
            lambda: list(ours.push(frame).probabilities.values()),
            lambda: list(theirs.push(frame)[0].values()),
        )
    }


def _compare_timelines(model: Any, export: Path, videos: list[Path]) -> None:
    stream = runpy.run_path(str(export / "phases_onnx.py"))["Stream"]()
    for video in videos:
        timeline = model.phases(video, causal=True, step=stream.config["step_seconds"])
        expected = np.column_stack([timeline.probabilities, *timeline.instruments.values()])
        found = np.full_like(expected, np.nan)
        stream.reset()
        for tick, frame in enumerate(Recording(video).frames(np.rint(1000 * timeline.edges[:-1]))):
            phases, instruments = stream.push(frame)
            found[tick] = [*phases.values(), *instruments.values()] or np.nan
        # A frame without a signal on only one side then counts as a difference of 1 or more.
        difference = np.abs(np.nan_to_num(found, nan=-1) - np.nan_to_num(expected, nan=-1)).max()
        lost = np.isnan(expected[:, 0]).sum()
        print(
            f"{video.name}: {len(found)} frames, {lost} without a signal, within {difference:.1e}"
        )


def timed(call: Call, repeats: int) -> tuple[float, np.ndarray]:
    """The median in milliseconds, and the last result."""
    result, times = call(), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), np.asarray(result)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("export", type=Path)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--videos", type=Path, nargs="+")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    model = vidlpro_jax.load(args.model)
    if args.videos:
        _compare_timelines(model, args.export, args.videos)
        return
    make_calls = _phase_step if is_phase_model(args.model) else _towers
    print("| Input | This project | ONNX Runtime | Largest difference |\n|---|---|---|---|")
    for name, calls in make_calls(model, args.export).items():
        (ours, expected), (theirs, found) = (timed(call, args.repeats) for call in calls)
        print(
            f"| {name} | {ours:.0f} ms | {theirs:.0f} ms | {np.abs(found - expected).max():.0e} |"
        )


if __name__ == "__main__":
    main()
