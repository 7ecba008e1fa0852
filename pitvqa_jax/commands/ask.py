"""Ask about a picture, a folder of pictures, moments or a clip of a video, or the rows of a table.

Examples:
  pitvqa ask frame.png "Which phase is this?" "Where is the grasper?" --model runs/pitvqa-demo
  pitvqa ask operation.mp4 "Which phase is this?" --time 12:30 --model runs/pitvqa-demo
  pitvqa ask operation.mp4 "What is the surgeon doing?" --start 12:30 --end 12:35 --model MODEL
  pitvqa ask operation.mp4 "Which phase is this?" --every 10 --model MODEL --out phases.csv
  pitvqa ask frames/ "Which phase is this?" --model MODEL --out phases.csv
  pitvqa ask --table questions.csv --model MODEL --out answers.jsonl

A table has the columns image (or video with time, or with start and end) and question. If a job
with --out is stopped, running it again resumes.
"""

import argparse
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pitvqa_jax.commands import _flags
from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from surgical_jax.errors import UserError
from surgical_jax.storage.files import refuse_existing, to_json

if TYPE_CHECKING:
    import numpy as np

    from pitvqa_jax.inference.bulk import FrameQuestions, Tally
    from pitvqa_jax.inference.model import Model
    from surgical_jax.media.images import Box

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Not nargs="?" and "*", which would refuse questions that come after a flag.
    parser.add_argument(
        "image", metavar="IMAGE", help="a picture, a folder of them, or a video"
    ).required = False
    parser.add_argument("questions", metavar="QUESTION", nargs="+").required = False
    add_model_flag(parser)
    add_dtype_flag(parser)
    frames = parser.add_mutually_exclusive_group()
    frames.add_argument("--time", help="the moment in a video: seconds or [h:]mm:ss[.f]")
    frames.add_argument("--every", metavar="SECONDS", help="ask about a video at this interval")
    frames.add_argument("--start", help="with --end: the clip of a video, in the same form")
    parser.add_argument("--end", help="where that clip ends")
    frames.add_argument("--table", metavar="FILE", help="in place of IMAGE and QUESTION")
    parser.add_argument("--out", metavar="FILE", help="a .jsonl or .csv file (default: print)")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    crop = parser.add_mutually_exclusive_group()
    crop.add_argument(
        "--procedure",
        metavar="NAME_OR_FILE",
        help="crop as this procedure says, such as pituitary (default: as the model's frames were)",
    )
    crop.add_argument("--no_crop", action="store_true", help="take every picture as it is")
    _flags.add_adapter_flag(parser)


def _milliseconds(flag: str, text: str) -> int:
    from surgical_jax.tables.quantities import NumberReader

    try:
        return NumberReader().milliseconds(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}.") from error


def _clip_ms(args: argparse.Namespace) -> tuple[int, int]:
    return _milliseconds("--start", args.start), _milliseconds("--end", args.end)


def _check_arguments(args: argparse.Namespace) -> None:
    from surgical_jax.media.sources import VIDEO_SUFFIXES

    if args.table and args.image:
        raise UserError("A table has its own frames and questions. Give no others beside --table.")
    if not args.table and not args.questions:
        raise UserError(
            'Give a picture and a question, as in frame.png "Which phase is this?", or a --table.'
        )
    if (args.start is None) != (args.end is None):
        raise UserError("A clip needs both --start and --end.")
    if args.end is not None and _clip_ms(args)[1] <= _clip_ms(args)[0]:
        raise UserError(f"--end is {args.end}, which is not after --start {args.start}.")
    timed = any(flag is not None for flag in (args.time, args.every, args.start))
    if args.image and not timed and Path(args.image).suffix.lower() in VIDEO_SUFFIXES:
        raise UserError(
            f"{args.image} is a video. Say which moments, as in --time 12:30 or --every 10, or "
            "which clip, with --start and --end."
        )
    if args.out:
        out = Path(args.out)
        if out.suffix.lower() not in (".jsonl", ".csv") or out.is_dir():
            raise UserError(f"Cannot write answers to {out}. Name a .jsonl or .csv file.")
        if args.table and out.resolve() == Path(args.table).resolve():
            raise UserError(f"{out} is the table of questions. Name another output.")
        refuse_existing(args.out, args.overwrite)


def _frames(args: argparse.Namespace) -> Callable[[], Iterable["FrameQuestions"]]:
    from pitvqa_jax.inference import bulk
    from surgical_jax.media.video import Recording

    if args.table:
        return functools.partial(bulk.table_frames, args.table)
    if args.start is not None:
        start, end = _clip_ms(args)
        return functools.partial(bulk.video_frames, args.image, [start], args.questions, end)
    if args.time is not None:
        times: Iterable[int] = [_milliseconds("--time", args.time)]
    elif args.every is not None:
        if (step := _milliseconds("--every", args.every)) <= 0:
            raise UserError(f"--every is {args.every}. Give a number of seconds, such as 10.")
        times = range(0, Recording(args.image).info.duration_ms, step)
    elif Path(args.image).is_dir():
        return functools.partial(bulk.folder_frames, args.image, args.questions)
    else:
        return lambda: [bulk.picture_frame(args.image, args.questions)]
    return functools.partial(bulk.video_frames, args.image, times, args.questions)


def _cropping(args: argparse.Namespace) -> tuple[bool | None, "Box | None"]:
    """`Model.ask`'s `crop`, and the box to cut out before it."""
    if not args.procedure:
        return False if args.no_crop else None, None
    from input_pipeline.questions.procedure import load_procedure

    return False, load_procedure(args.procedure).crop


def _load(args: argparse.Namespace, once: bool = False) -> "Model":
    from pitvqa_jax.inference.model import load

    model = load(args.model, adapters=not args.no_adapters, dtype=args.dtype, once=once)
    for notice in model.notices:
        log.warning(notice)
    return model


def _describe(row: dict[str, Any]) -> str:
    from pitvqa_jax.referral.familiar import EXPLANATIONS
    from surgical_jax.meanings import question_key

    reason = row["reason"]
    verdict = f"REFERRED to a clinician. {EXPLANATIONS[reason]} Its guess: " if reason else ""
    cut = "" if row["complete"] else " [cut off]"
    uncertainty = f"confidence {row['confidence']:.0%}, entropy {row['entropy']:.3f}"
    frame = row.get("image") or row.get("video")
    moment = f" at {row['time']:g} s" if "time" in row else ""
    moment += f" from {row['start']:g} s to {row['end']:g} s" if "end" in row else ""
    heading = f"{frame}{moment}: " if frame else ""
    reworded = row["read_as"] and question_key(row["read_as"]) != question_key(row["question"])
    question = row["question"] + (f"  (read as: {row['read_as']})" if reworded else "")
    return f"{heading}{question}\n  {verdict}{row['answer']}{cut}  ({uncertainty})"


def _ask_once(args: argparse.Namespace) -> Outcome:
    from pitvqa_jax.inference.bulk import cut_to, notice_cell
    from surgical_jax.media.images import read_image
    from surgical_jax.media.question_clips import Clip, read_clip
    from surgical_jax.media.video import Recording

    if args.start is not None:
        seen: np.ndarray | Clip = read_clip(Recording(args.image), *_clip_ms(args))
    elif args.time is not None:
        seen = Recording(args.image).frame_at(_milliseconds("--time", args.time))
    else:
        seen = read_image(args.image)
    crop, box = _cropping(args)
    model = _load(args, once=True)
    answers = model.ask(cut_to(seen, box), args.questions, crop=crop)
    rows = [dataclasses.asdict(answer) | notice_cell(model) for answer in answers]
    return Outcome(rows, "\n".join(map(_describe, rows)))


def _summary(tally: "Tally", out: str) -> str:
    reasons = ", ".join(f"{n:,} {reason.replace('_', ' ')}" for reason, n in tally.referred.items())
    return f"{tally.written:,} answers in {out}. Referred: {reasons or 'none'}."


def run(args: argparse.Namespace) -> Outcome:
    _check_arguments(args)
    timed = args.time is not None or args.start is not None
    several = args.table or args.every is not None or (not timed and Path(args.image).is_dir())
    if not (several or args.out):
        return _ask_once(args)
    frames, cropping = _frames(args), _cropping(args)
    next(iter(frames()), None)  # A wrong path or header is reported before the model is loaded.
    from input_pipeline.records.writer import describe_skipped
    from pitvqa_jax.inference import bulk
    from pitvqa_jax.weights.bundle import KIND
    from surgical_jax.nn.prediction import unusual_dtype
    from surgical_jax.weights.bundle import read_bundle_config

    stored, model = read_bundle_config(args.model, KIND), _load(args)
    settings = [stored, args.no_adapters, *unusual_dtype(model).values()]
    identity = hashlib.sha256(to_json(settings).encode()).hexdigest()
    job = bulk.Job(model, frames, identity, *cropping)
    if args.out:
        tally = bulk.write_answers(job, Path(args.out), args.overwrite)
        outcome = Outcome(dataclasses.asdict(tally), _summary(tally, args.out))
    else:
        rows, tally = bulk.answer_rows(job)
        outcome = Outcome(rows, "\n".join(map(_describe, rows)))
    if tally.skipped:
        log.warning("%s", describe_skipped(tally.skipped))
    return outcome
