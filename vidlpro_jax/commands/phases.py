"""Make a timeline of the phases in a video, or in every video of a folder.

Writes timeline.csv, timeline.vtt (chapters), timeline.png, timeline.json and summary.html, a page
with a picture of each phase. A model from `vidlpro fit` knows its phases, and adds a table for each
further track that it learnt, such as instruments.csv. Any other model needs --prompts. What the
model saw is cached, so running it again with other settings takes seconds. A model that was fitted
with --features takes .npy or .npz files in place of videos.

A folder of videos gives a folder of those files for each operation, durations.csv and report.html.
Run it again to resume, or after adding videos: only new and changed ones are read. A case that you
have corrected in the viewer counts as corrected, in the tables and in its summary.html.

MODEL can also be siglip, surgclip or clip, which need no training: see `vidlpro models`.

Example:
  vidlpro phases case12.mp4 --model models/mine --out case12
  vidlpro phases case12.mp4 --model runs/vidlpro-laptop --prompts cholec80 --out case12 --smooth 15
  vidlpro phases recordings --cases folders --model models/mine --out timelines
"""

import argparse
from pathlib import Path
from typing import Any

from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from surgical_jax.errors import UserError
from vidlpro_jax.commands import _flags

_MOST_LINES = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "video", metavar="VIDEO", type=Path, help="or a folder of videos, or of numbered frames"
    )
    add_model_flag(parser)
    add_dtype_flag(parser)
    parser.add_argument(
        "--prompts", metavar="NAME_OR_FILE", help=f"{_flags.PROMPTS_HELP} (not for a phase model)"
    )
    _flags.add_output(parser)
    parser.add_argument(
        "--smooth", type=float, default=0.0, metavar="S", help="average over this many seconds"
    )
    parser.add_argument(
        "--causal", action="store_true", help="never look ahead, as a live system could not"
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="DIR",
        help="the viewer's corrections, for a folder of videos "
        "(default: as in the last run, and at first labels in the output folder)",
    )
    _flags.add_cases(parser)
    _flags.add_cache(parser)
    _flags.add_windows(parser)
    _flags.add_screen(parser, "mark the stretches outside the body, and give them no phase")
    _flags.add_spreading(parser)


def _is_one_recording(args: argparse.Namespace) -> bool:
    """A file, or a folder of numbered frames with no video under it."""
    from surgical_jax.media.cases.finding import FILES, FOLDERS
    from surgical_jax.media.cases.folders import Folder
    from surgical_jax.media.sources import walk

    if args.cases not in (FILES, FOLDERS):
        return False
    if not args.video.is_dir():
        return True
    folders = (Folder(*found) for found in walk(args.video))
    top = next(folders, None)
    if top is None or top.videos or not top.pictures:
        return False
    return not any(x.videos or (x.has_frames and not top.has_frames) for x in folders)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """Those of the model's `predictor`. Flags that do not suit it are refused before it loads."""
    from vidlpro_jax.prompts import load_prompts
    from vidlpro_jax.weights.kinds import is_phase_model

    if is_phase_model(args.model):
        names = ("prompts", "smooth", "window", "frames")
        _flags.refuse_for_phase_model(args.model, {name: getattr(args, name) for name in names})
    elif args.prompts is None:
        raise UserError(
            f"{args.model} does not know your phases. Describe them with --prompts "
            f"({_flags.PROMPTS_HELP}), or name a model from `vidlpro fit`."
        )
    flags = ("window", "step", "frames", "smooth", "causal")
    prompts = None if args.prompts is None else load_prompts(args.prompts)
    return {name: getattr(args, name) for name in flags} | {"prompts": prompts}


def _method(settings: dict[str, Any]) -> str:
    look_ahead, smooth = settings["look_ahead"], settings.get("smooth")
    if settings["calibrated"]:
        ahead = "uses the whole video" if look_ahead else "does not look ahead"
        if coarse := settings.get("coarse_step"):
            ahead += f", at a frame every {coarse:g} s and more where needed (--step reads all)"
        return f"The timeline {ahead}. Confidence is calibrated for videos like those fitted."
    smoothing = f"Smoothed over {smooth:g} s" if smooth else "Not smoothed"
    ahead = f"looks {look_ahead:g} s ahead" if look_ahead else "does not look ahead"
    return f"{smoothing}. The timeline {ahead}. Confidence is not calibrated."


def _archive(args: argparse.Namespace) -> Outcome:
    from vidlpro_jax.archive.timelines import archive_phases

    names = ("cases", "labels", "cache", "overwrite", "workers", "scheduler", "dtype")
    options = _options(args) | {name: getattr(args, name) for name in names}
    options["screen"] = _flags.optional_screener(args)
    batch = archive_phases(args.video, args.model, args.out, **options)
    places = f"Durations: {args.out / 'durations.csv'}\nReport: {args.out / 'report.html'}"
    return Outcome(batch.to_dict(), f"{batch.describe()}\n{places}")


def _one_recording(args: argparse.Namespace) -> Outcome:
    import vidlpro_jax
    from surgical_jax.media.sources import check_name
    from surgical_jax.media.video import probe
    from surgical_jax.storage.files import refuse_existing
    from surgical_jax.tables.formatting import as_text
    from surgical_jax.tables.quantities import clock_time
    from vidlpro_jax.archive.case_page import write_with_page
    from vidlpro_jax.phases.arrays import is_array_file

    # Mistakes should not wait for the model to load.
    if args.scheduler or args.workers:
        raise UserError(f"{args.video} is one recording. Leave out --scheduler and --workers.")
    if args.labels:
        raise UserError(f"{args.video} is one recording. For --labels, name its folder.")
    refuse_existing(args.out, args.overwrite)
    check_name(args.video.absolute())
    if not is_array_file(args.video):
        probe(args.video)
    options, screen = _options(args), _flags.optional_screener(args)
    predictor = vidlpro_jax.load(args.model, dtype=args.dtype).predictor(**options)
    timeline = predictor.predict(args.video, cache=args.cache, screen=screen)
    write_with_page(timeline, args.out, args.overwrite)

    segments = timeline.segments
    rows = [
        [
            clock_time(1000 * each.start),
            clock_time(1000 * each.end),
            each.label or f"({each.note})",
            "" if each.confidence is None else f"{each.confidence:.0%}",
        ]
        for each in segments[:_MOST_LINES]
    ]
    lines = [as_text([["Start", "End", "Phase", "Confidence"], *rows])]
    if len(segments) > _MOST_LINES:
        advice = "" if timeline.calibrated else " A larger --smooth joins short ones."
        lines.append(f"and {len(segments) - _MOST_LINES:,} more.{advice}")
    lines.append(_method(timeline.settings))
    lines += timeline.notices
    return Outcome(timeline.to_dict(), "\n".join([*lines, f"Timeline: {args.out}"]))


def run(args: argparse.Namespace) -> Outcome:
    return (_one_recording if _is_one_recording(args) else _archive)(args)
