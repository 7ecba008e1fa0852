"""Name the phase of an operation as it happens, and estimate the time that remains.

It prints a line of JSON for each step, and drops frames if it cannot keep up. It ends at Ctrl+C, or
after --wait seconds without a signal, and then writes the files of `vidlpro phases --causal`. With
--json it prints only that timeline. The video itself is not recorded.

Example:
  vidlpro live /dev/video0 --model models/mine --out case12
  vidlpro live rtsp://camera.local/feed --model models/mine
  vidlpro live recorder/case12.ts --model models/mine --out case12
"""

import argparse
import contextlib
import json
import logging
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from surgical_jax.errors import UserError

if TYPE_CHECKING:
    from vidlpro_jax.phases.model import Estimate

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a capture device or its number, an address, or a file"
    )
    add_model_flag(parser)
    add_dtype_flag(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the timeline (default: live-DATE-TIME)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output in DIR")
    parser.add_argument(
        "--step", type=float, metavar="S", help="seconds between frames (default: as in training)"
    )
    parser.add_argument(
        "--wait", type=float, default=60, metavar="S", help="for a lost signal (default: 60)"
    )


def _line(now: "Estimate", seen: bool) -> str:
    line = {key: getattr(now, key) for key in ("time", "label", "confidence", "instruments")}
    for key in ("remaining_seconds", "remaining_low", "remaining_high"):
        line[key] = now.label and round(getattr(now, key))
    return json.dumps(line | {"seen": seen} | ({"tracks": now.tracks} if now.tracks else {}))


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.jobs.stopping import stop_requests
    from surgical_jax.media.live import LiveVideo
    from surgical_jax.storage.files import refuse_existing
    from surgical_jax.timeline.timeline import SYNTHETIC_MODEL, Timeline
    from vidlpro_jax.archive.case_page import write_with_page
    from vidlpro_jax.phases.bundle import takes_arrays
    from vidlpro_jax.phases.live import follow
    from vidlpro_jax.phases.model import load
    from vidlpro_jax.weights.kinds import is_phase_model

    out, result = args.out or Path(time.strftime("live-%Y%m%d-%H%M%S")), {}
    refuse_existing(out, args.overwrite)
    if not is_phase_model(args.model) or takes_arrays(args.model):
        raise UserError(f"{args.model} is not a phase model of pictures. Make one: vidlpro fit")
    predictor = load(args.model, args.dtype).predictor(args.step, causal=True)
    if predictor.encoder.synthetic:
        logger.warning("%s", SYNTHETIC_MODEL)

    def report(now: "Estimate", seen: bool) -> None:
        # If the program that reads the lines ends, the operation is still followed.
        with contextlib.suppress(OSError):
            if not args.json:
                print(_line(now, seen), file=args.stdout, flush=True)

    def keep(timeline: Timeline) -> None:
        write_with_page(timeline, out, overwrite=True)  # The user may have put files there since.
        result.update(timeline.to_dict())
        logger.info("%s", "\n".join([*timeline.notices, f"Timeline: {out}"]))

    # A closed terminal ends it too, except under nohup.
    hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    with stop_requests(*hangup) as stop:
        step = predictor.settings["step"]
        video = LiveVideo(args.source, step, args.wait, lambda: stop.signal_number)
        follow(predictor, video, report, keep)
    return Outcome(result, "")
