"""Make a timeline of the phases in one video.

Writes timeline.csv, timeline.vtt (chapters), timeline.png and timeline.json. The video's
embeddings are cached, so running it again with other prompts or smoothing takes seconds.

Example:
  vidlpro phases case12.mp4 --model runs/vidlpro-laptop --prompts cholec80 --out case12 --smooth 15
"""

import argparse
from pathlib import Path

from surgical_jax.cli import Outcome, add_model_flag
from vidlpro_jax.commands import _flags

_MOST_LINES = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", metavar="VIDEO", type=Path, help="or a folder of numbered frames")
    add_model_flag(parser)
    parser.add_argument(
        "--prompts", required=True, metavar="NAME_OR_FILE", help=_flags.PROMPTS_HELP
    )
    _flags.add_output(parser)
    parser.add_argument(
        "--smooth", type=float, default=0.0, metavar="S", help="average over this many seconds"
    )
    parser.add_argument(
        "--causal", action="store_true", help="never look ahead, as a live system could not"
    )
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument(
        "--cache", default=True, metavar="DIR", help="default: ~/.cache/surgical-jax/embeddings"
    )
    cache.add_argument("--no_cache", dest="cache", action="store_false", help="keep no embeddings")
    _flags.add_windows(parser)


def run(args: argparse.Namespace) -> Outcome:
    import vidlpro_jax
    from surgical_jax.files import refuse_existing
    from surgical_jax.media.sources import check_name
    from surgical_jax.media.video import probe
    from surgical_jax.tables.quantities import clock_time
    from vidlpro_jax.evaluation.score_tables import as_text
    from vidlpro_jax.inference.ribbons import NO_SIGNAL
    from vidlpro_jax.prompts import load_prompts

    # Mistakes should not wait for the model to load.
    refuse_existing(args.out, args.overwrite)
    prompts = load_prompts(args.prompts)
    check_name(args.video.absolute())
    probe(args.video)
    model = vidlpro_jax.load(args.model)
    names = ("window", "step", "frames", "smooth", "causal", "cache")
    timeline = model.phases(args.video, prompts, **{name: getattr(args, name) for name in names})
    timeline.write(args.out, args.overwrite)

    segments = timeline.segments
    rows = [
        [
            clock_time(1000 * each.start),
            clock_time(1000 * each.end),
            each.label or f"({NO_SIGNAL})",
            "" if each.confidence is None else f"{each.confidence:.0%}",
        ]
        for each in segments[:_MOST_LINES]
    ]
    lines = [as_text([["Start", "End", "Phase", "Confidence"], *rows])]
    if len(segments) > _MOST_LINES:
        lines.append(
            f"and {len(segments) - _MOST_LINES:,} more. A larger --smooth joins short ones."
        )
    smoothing = f"Smoothed over {args.smooth:g} s" if args.smooth else "Not smoothed"
    ahead = (
        f"looks {timeline.look_ahead:g} s ahead" if timeline.look_ahead else "does not look ahead"
    )
    lines.append(f"{smoothing}. The timeline {ahead}. Confidence is not calibrated.")
    if model.synthetic:
        lines.append("This model was trained on synthetic data and knows no real surgery.")
    return Outcome(timeline.to_dict(), "\n".join([*lines, f"Timeline: {args.out}"]))
