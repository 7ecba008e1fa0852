"""Frames of synthetic operations, with questions in the six categories of PitVQA++."""

from pathlib import Path

import numpy as np

from input_pipeline.questions.pairs import Pair
from input_pipeline.questions.procedure import frame_pairs
from input_pipeline.synthetic import render
from input_pipeline.synthetic.operations import load_domain, name_operations
from surgical_jax.storage.files import PathLike, write_json_lines

_INSTRUMENT_COUNT_ODDS = (0.1, 0.35, 0.35, 0.2)
_ASKED_ONCE = ("phase", "step", "activity")


def write_questions(
    folder: PathLike,
    *,
    operations: int = 50,
    seed: int = 0,
    validation: int | None = None,
    test: int | None = None,
    frames_per_operation: int = 96,
    held_out_frames: int = 24,
    domain: str = "endoscopic",
) -> Path:
    """Writes images/ and the manifest questions.jsonl, whose path it returns.

    Args:
        folder: Where to write.
        operations: The number of operations, held-out ones included.
        seed: The same seed gives the same data.
        validation: How many operations validate. By default a quarter, from one to five.
        test: How many operations are for testing. By default a quarter, and at most five.
        frames_per_operation: The number of frames in a training operation.
        held_out_frames: The most frames in a validation or test operation.
        domain: "endoscopic", or "robotic", which has another look and other sentences.
    """
    folder, world, rows = Path(folder), load_domain(domain), []
    steps = world.procedure.steps
    prefix = "synthetic" if domain == "endoscopic" else f"synthetic_{domain}"
    named = name_operations(operations, seed, validation=validation, test=test, prefix=prefix)
    for name, split, rng in named:
        (folder / "images" / name).mkdir(parents=True, exist_ok=True)
        scope = render.random_scope(world, rng)
        frames = frames_per_operation
        if split != "train":
            frames = min(frames, held_out_frames)
        for number, index in enumerate(np.sort(np.resize(rng.permutation(len(steps)), frames))):
            count = rng.choice(len(_INSTRUMENT_COUNT_ODDS), p=_INSTRUMENT_COUNT_ODDS)
            instruments = render.random_instruments(world, count, rng)
            frame = render.draw_frame(scope, steps[index], instruments, render.random_point(rng, 1))
            image = f"images/{name}/{number:05d}.jpg"
            frame.save(folder / image, quality=88)
            shown = [(instrument.name, instrument.position) for instrument in instruments]
            for pair in _thin(frame_pairs(world.procedure, steps[index], shown), rng):
                row = {"image": image, **pair._asdict(), "operation": name, "split": split}
                rows.append(row)
    write_json_lines(folder / "questions.jsonl", rows)
    return folder / "questions.jsonl"


def _thin(pairs: list[Pair], rng: np.random.Generator) -> list[Pair]:
    """Keeps one pair of each category that the tissue alone decides, lest those dominate."""
    chosen = {pairs[index].type: pairs[index] for index in rng.permutation(len(pairs))}
    return [pair for pair in pairs if pair.type not in _ASKED_ONCE or pair == chosen[pair.type]]
