"""Ask about a picture, or about a moment of a video.

Examples:
  pitvqa ask frame.png "Which phase is this?" "Where is the grasper?" --model runs/pitvqa-demo
  pitvqa ask operation.mp4 "Which phase is this?" --time 12:30 --model runs/pitvqa-demo
"""

import argparse
import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from pitvqa_jax.commands import _flags
from surgical_jax.cli import Outcome, add_model_flag
from surgical_jax.errors import UserError

if TYPE_CHECKING:
    import numpy as np

    from pitvqa_jax.inference.model import Answer

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a picture, or a video with --time")
    parser.add_argument("questions", metavar="QUESTION", nargs="+")
    add_model_flag(parser)
    parser.add_argument("--time", help="the moment in a video: seconds or [h:]mm:ss[.f]")
    parser.add_argument(
        "--procedure",
        metavar="NAME_OR_FILE",
        help="crop the frame as `pitvqa questions --videos` does for it, such as pituitary",
    )
    _flags.add_adapter_flag(parser)


def _read_frame(source: str, time: str | None) -> "np.ndarray":
    from surgical_jax.media.images import read_image
    from surgical_jax.media.sources import VIDEO_SUFFIXES

    if time is None:
        if Path(source).suffix.lower() in VIDEO_SUFFIXES:
            raise UserError(f"{source} is a video. Say which moment, as in --time 12:30.")
        return read_image(source)
    from surgical_jax.media.video import Recording
    from surgical_jax.tables.quantities import NumberReader

    try:
        milliseconds = NumberReader().milliseconds(time)
    except ValueError as error:
        raise UserError(f"--time: {error}.") from error
    return Recording(source).frame_at(milliseconds)


def _describe(answer: "Answer") -> str:
    verdict = "REFERRED to a clinician. The model's guess: " if answer.referred else ""
    cut = "" if answer.complete else " [cut off]"
    uncertainty = f"entropy {answer.entropy:.3f}, largest {answer.max_entropy:.3f}"
    return f"{answer.question}\n  {verdict}{answer.answer}{cut}  ({uncertainty})"


def run(args: argparse.Namespace) -> Outcome:
    frame = _read_frame(args.image, args.time)
    if args.procedure:
        from input_pipeline.questions.procedure import load_procedure
        from surgical_jax.media.images import cut_out

        frame = cut_out(frame, load_procedure(args.procedure).crop)
    from pitvqa_jax.inference.model import load

    model = load(args.model, adapters=not args.no_adapters)
    answers = model.ask(frame, args.questions)
    if not model.calibrated:
        log.warning(model.referral)
    if model.synthetic:
        log.warning("This model learnt from synthetic frames, and knows nothing of real ones.")
    return Outcome(list(map(dataclasses.asdict, answers)), "\n".join(map(_describe, answers)))
