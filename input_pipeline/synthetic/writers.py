"""Synthetic operations as H.264 videos with captions and phases, or as frames with questions."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image

from input_pipeline.questions.pairs import Pair
from input_pipeline.questions.premises import draw_for
from input_pipeline.questions.procedure import Step, absent_pairs, frame_pairs
from input_pipeline.synthetic import render
from input_pipeline.synthetic.render import Domain, load_domain
from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike, whole_file, write_json_lines
from surgical_jax.tables.reader import write_csv

_MOTIONS = {"left": -1, "right": 1, "up": -1j, "down": 1j}
_CAPTIONS = (
    "{phase}",
    "{phase} with the {tools}",
    "during {phase}, the {tool} moves {motion}",
    "the surgeon uses the {tools} to {activity} during {phase}",
    "{phase}: the {tool} enters from the {position} for {step}",
    "we {activity} with the {tool}, which is part of {phase}",
    "this is the {phase} phase, and {step} is under way",
    "the {tool} at the {position} moves {motion} as {phase} goes on",
)
_PROMPTS = ("{phase}", "this is the {phase} phase", "the surgeon is at work during {phase}")


_MOST_HELD_OUT = 5


def name_operations(
    count: int, seed: int, *, validation: int | None, test: int | None, prefix: str = "synthetic"
) -> Iterator[tuple[str, str, np.random.Generator]]:
    """Yields each operation's name, split and generator. The last ones are held out.

    A split of size None takes a quarter of the operations, and at most five.
    """
    quarter = min(count // 4, _MOST_HELD_OUT)
    validation = max(quarter, 1) if validation is None else validation
    test = quarter if test is None else test
    training = count - validation - test
    if training < 1:
        raise UserError(
            f"Holding out {validation + test} of {count} synthetic operations leaves none for "
            "training. Ask for more operations."
        )
    splits = ["train"] * training + ["validation"] * validation + ["test"] * test
    for number, split in enumerate(splits, 1):
        yield f"{prefix}_{number:02d}", split, np.random.default_rng([seed, number])


@dataclasses.dataclass(frozen=True)
class _Shot:
    step: Step
    instruments: list[render.Instrument]
    motion: str


def write_clips(
    folder: PathLike,
    *,
    operations: int = 30,
    seed: int = 0,
    validation: int | None = None,
    clips_per_operation: int = 24,
    clip_seconds: int = 4,
    fps: int = 2,
) -> Path:
    """Writes videos/, prompts.csv and the manifest clips.jsonl, whose path it returns.

    Args:
        folder: Where to write.
        operations: The number of operations, held-out ones included.
        seed: The same seed gives the same data.
        validation: How many operations validate. By default a quarter, from one to five.
        clips_per_operation: The number of captioned clips in each video.
        clip_seconds: The length of a clip, in seconds.
        fps: The videos' frames a second.
    """
    folder, domain, rows = Path(folder), load_domain("endoscopic"), []
    steps = domain.procedure.steps
    for name, split, rng in name_operations(operations, seed, validation=validation, test=0):
        order = np.sort(np.resize(rng.permutation(len(steps)), clips_per_operation))
        shots = [_random_shot(domain, steps[index], rng) for index in order]
        video = f"videos/{name}.mp4"
        _encode(folder / video, _film(domain, shots, clip_seconds * fps, rng), fps)
        for index, shot in enumerate(shots):
            row = {
                "video": video,
                "start": index * clip_seconds,
                "end": (index + 1) * clip_seconds,
                "caption": _caption(shot, rng),
                "label": shot.step.phase,
                "operation": name,
                "split": split,
            }
            rows.append(row)
    write_prompts(folder / "prompts.csv")
    write_json_lines(folder / "clips.jsonl", rows)
    return folder / "clips.jsonl"


def write_operation(folder: PathLike, *, seed: int = 0, fps: int = 4) -> Path:
    """Writes operation.mp4, whose path it returns, with phases.csv and prompts.csv beside it.

    The operation lasts about two minutes, and is none of those that `write_clips` renders.
    """
    folder, domain, shot_seconds = Path(folder), load_domain("endoscopic"), 4
    video, rng = folder / "operation.mp4", np.random.default_rng([seed, 0])
    shots = [
        _random_shot(domain, step, rng)
        for step in domain.procedure.steps
        for _ in range(rng.integers(1, 5))
    ]
    _encode(video, _film(domain, shots, shot_seconds * fps, rng), fps)
    rows, start = [], 0
    for phase in domain.procedure.phases:
        end = start + shot_seconds * sum(shot.step.phase == phase for shot in shots)
        rows.append({"video": video.name, "start": start, "end": end, "label": phase})
        start = end
    write_csv(folder / "phases.csv", ("video", "start", "end", "label"), rows)
    write_prompts(folder / "prompts.csv")
    return video


def write_prompts(path: PathLike) -> None:
    rows = [
        {"label": phase, "prompt": prompt.format(phase=phase)}
        for phase in load_domain("endoscopic").procedure.phases
        for prompt in _PROMPTS
    ]
    write_csv(path, ("label", "prompt"), rows)


def _random_shot(domain: Domain, step: Step, rng: np.random.Generator) -> _Shot:
    instruments = render.random_instruments(domain, int(rng.integers(1, 3)), rng)
    return _Shot(step, instruments, str(rng.choice(list(_MOTIONS))))


def _caption(shot: _Shot, rng: np.random.Generator) -> str:
    return _CAPTIONS[rng.integers(len(_CAPTIONS))].format(
        phase=shot.step.phase,
        step=shot.step.name,
        activity=shot.step.activity,
        tool=shot.instruments[0].name,
        tools=" and the ".join(instrument.name for instrument in shot.instruments),
        position=shot.instruments[0].position,
        motion=shot.motion,
    )


def _film(
    domain: Domain, shots: Sequence[_Shot], frames_per_shot: int, rng: np.random.Generator
) -> Iterator[Image.Image]:
    scope, drift = render.random_scope(domain, rng), 0j
    for shot in shots:
        start, aim = drift, render.random_point(rng, 1)
        moving, *resting = shot.instruments
        for progress in np.linspace(0, 1, frames_per_shot):
            drift = start + (aim - start) * progress
            shift = moving.shift + 36 * (progress - 0.5) * _MOTIONS[shot.motion]
            instruments = [*resting, dataclasses.replace(moving, shift=shift)]
            yield render.draw_frame(scope, shot.step, instruments, drift)


def _encode(path: Path, frames: Iterator[Image.Image], fps: int) -> None:
    with whole_file(path) as draft, av.open(str(draft), "w", format="mp4") as container:
        # One thread keeps the bytes the same on machines with more or fewer cores.
        options = {"preset": "superfast", "crf": "26", "threads": "1"}
        stream = container.add_stream("libx264", rate=fps, options=options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = render.WIDTH, render.HEIGHT, "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
        container.mux(stream.encode())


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
            scene = world.procedure, steps[index], shown
            absent = absent_pairs(*scene, itertools.product(world.instruments, render.CORNERS))
            drawn = draw_for(image, absent)
            drawn += draw_for(image, [pair for pair in absent if pair not in drawn])
            for pair in _thin(frame_pairs(*scene), rng) + drawn:
                row = {"image": image, **pair._asdict(), "operation": name, "split": split}
                rows.append(row)
    write_json_lines(folder / "questions.jsonl", rows)
    return folder / "questions.jsonl"


def _thin(pairs: list[Pair], rng: np.random.Generator) -> list[Pair]:
    """Keeps one pair of each category that the tissue alone decides, lest those dominate."""
    chosen = {pairs[index].type: pairs[index] for index in rng.permutation(len(pairs))}
    return [pair for pair in pairs if pair.type not in _ASKED_ONCE or pair == chosen[pair.type]]
