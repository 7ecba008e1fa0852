"""What surrounds the train step. Run from the project's folder:

python -m benchmarks.overheads loader VIDEO     augmented clips a second on one core
python -m benchmarks.overheads start            seconds to the first step, by the number of records
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from input_pipeline.clips import records as clip_records
from input_pipeline.clips.examples import Augmentation, TrainingClips
from input_pipeline.loader import prefetched
from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.questions import records as question_records
from input_pipeline.records.store import Record, read_info
from input_pipeline.records.writer import write_records
from surgical_jax.media.images import encode_jpeg
from surgical_jax.tables.reader import write_csv
from surgical_jax.training.config import load_config
from surgical_jax.weights.tokenizer import word_tokenizer
from vidlpro_jax.training.data import StepBatches

_CAPTION = "The hook frees the gallbladder from the liver, while the grasper lifts it. " * 3
_PICTURE = encode_jpeg(np.zeros((16, 16, 3), np.uint8))
_RECORDS_AN_OPERATION = 850


def _prepared(video: Path, scratch: Path, count: int = 8) -> Path:
    rows = [(str(video.resolve()), f"{_CAPTION}{n}", "train") for n in range(count)]
    write_csv(scratch / "clips.csv", ("video", "caption", "split"), rows)
    prepare_clips(scratch / "clips.csv", scratch / "records")
    return scratch / "records"


def loader(path: Path, scratch: Path) -> None:
    data, size, steps = load_config("vidlpro:paper").data, 32, 30
    examples = TrainingClips(
        # Grain's shuffle takes milliseconds a draw from a handful of records, unlike in real use.
        clip_records.ClipRecords(_prepared(path, scratch, count=256), "train"),
        data.frames,
        data.image_size,
        Augmentation(data.min_crop_area, data.flip, data.colour_jitter),
        seed=0,
    )
    make = StepBatches(
        examples, word_tokenizer([_CAPTION]), data.text_length, size, np.arange(size)
    )
    if hasattr(os, "sched_setaffinity"):  # macOS lacks it.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    batches = prefetched(make, 0, workers=0)
    next(batches)
    started = time.perf_counter()
    for _ in range(steps):
        next(batches)
    print(f"{steps * size / (time.perf_counter() - started):.0f} clips a second on one core")


def _clips(number: int) -> Iterator[tuple[str, Record]]:
    frames, times = [_PICTURE] * 4, [0, 1000, 2000, 3000]
    for index in range(_RECORDS_AN_OPERATION):
        caption = f"{_CAPTION}{index}"
        clip = clip_records.Clip(f"op{number}", 0, 4000, caption, "", "", frames, (), times)
        yield "train", clip_records.to_record(clip)


def _frames(number: int) -> Iterator[tuple[str, Record]]:
    for index in range(_RECORDS_AN_OPERATION):
        pairs = [(f"What is in place {n}?", f"It is tool {index % 9}.", "", "") for n in range(7)]
        texts = zip(question_records.PAIR_FIELDS, zip(*pairs, strict=True), strict=True)
        yield "train", dict(texts, image=_PICTURE, operation=f"op{number}", name=str(index))


def _seconds_to_first_step(model: str, records: Path, workdir: Path) -> float:
    command = [sys.executable, "-m", f"{model}_jax", "train", f"--config={model}:demo"]
    command += [f"--config.data.path={records}", "--config.train.log_every=1"]
    log, started = workdir / "metrics.jsonl", time.perf_counter()
    with subprocess.Popen([*command, f"--workdir={workdir}"], stderr=subprocess.DEVNULL) as run:
        while not (log.exists() and log.stat().st_size):
            if run.poll() is not None:
                sys.exit(f"Failed: {command}")
            time.sleep(0.02)
        run.kill()
        return time.perf_counter() - started


def start(_: Path, scratch: Path) -> None:
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    Image.new("RGB", (16, 16)).save(frame := scratch / "frame.png")
    header, row = ("image", "question", "answer", "split"), (frame.name, "Why?", "So.", "train")
    write_csv(scratch / "questions.csv", header, [row])
    prepare_questions(scratch / "questions.csv", scratch / "questions")
    sources = {
        "vidlpro": (read_info(_prepared(frame, scratch), "clips"), _clips),
        "pitvqa": (read_info(scratch / "questions", "questions"), _frames),
    }
    for (model, (like, produce)), count in itertools.product(sources.items(), (1_700, 170_000)):
        records = scratch / f"{model}-{count}"
        write_records(
            records,
            kind=like.kind,
            fields=like.fields,
            jobs=range(count // _RECORDS_AN_OPERATION),
            produce=produce,
            settings=like.settings,
            summarize=lambda _, extra=like.extra: extra,  # type: ignore[misc]
        )
        first, again = (_seconds_to_first_step(model, records, records / x) for x in "ab")
        print(f"{model}, {count:,} records: {first:.1f} s at first, then {again:.1f} s", flush=True)


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (loader, start)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("path", nargs="?", type=Path)
    arguments = parser.parse_args()
    if arguments.measure != "start" and not arguments.path:
        parser.error(f"{arguments.measure} needs a path.")
    with tempfile.TemporaryDirectory() as temporary:
        measures[arguments.measure](arguments.path, Path(temporary))
