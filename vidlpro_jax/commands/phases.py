"""Make a timeline of the phases in one video.

Writes timeline.csv, timeline.vtt (chapters), timeline.png and timeline.json. A model from
`vidlpro fit` knows its phases, and adds instruments.csv if it learnt any. Any other model needs
--prompts. What the model saw is cached, so running it again with other settings takes seconds.

MODEL can also be siglip or surgclip, which need no training: see `vidlpro models`.

Example:
  vidlpro phases case12.mp4 --model models/mine --out case12
  vidlpro phases case12.mp4 --model runs/vidlpro-laptop --prompts cholec80 --out case12 --smooth 15
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from surgical_jax.cli import Outcome, add_model_flag
from surgical_jax.errors import UserError
from vidlpro_jax.commands import _flags

if TYPE_CHECKING:
    from vidlpro_jax.inference.timeline import Timeline

_MOST_LINES = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", metavar="VIDEO", type=Path, help="or a folder of numbered frames")
    add_model_flag(parser)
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
    _flags.add_cache(parser)
    _flags.add_windows(parser)


def _by_phase_model(args: argparse.Namespace) -> tuple["Timeline", str]:
    from vidlpro_jax.phases.model import load

    names = ("prompts", "smooth", "window", "frames")
    _flags.refuse_for_phase_model(args.model, {name: getattr(args, name) for name in names})
    model = load(args.model)
    timeline = model.phases(args.video, causal=args.causal, step=args.step, cache=args.cache)
    ahead = "does not look ahead" if args.causal else "uses the whole video"
    return timeline, f"The timeline {ahead}. Confidence is calibrated for videos like those fitted."


def _by_prompts(args: argparse.Namespace) -> tuple["Timeline", str]:
    from vidlpro_jax.inference.loading import load_embedder
    from vidlpro_jax.prompts import load_prompts

    if args.prompts is None:
        raise UserError(
            f"{args.model} does not know your phases. Describe them with --prompts "
            f"({_flags.PROMPTS_HELP}), or name a model from `vidlpro fit`."
        )
    prompts = load_prompts(args.prompts)
    names = ("window", "step", "frames", "smooth", "causal", "cache")
    options = {name: getattr(args, name) for name in names}
    timeline = load_embedder(args.model).phases(args.video, prompts, **options)
    smoothing = f"Smoothed over {args.smooth:g} s" if args.smooth else "Not smoothed"
    ahead = (
        f"looks {timeline.look_ahead:g} s ahead" if timeline.look_ahead else "does not look ahead"
    )
    return timeline, f"{smoothing}. The timeline {ahead}. Confidence is not calibrated."


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.files import refuse_existing
    from surgical_jax.media.sources import check_name
    from surgical_jax.media.video import probe
    from surgical_jax.tables.quantities import clock_time
    from vidlpro_jax.evaluation.score_tables import as_text
    from vidlpro_jax.inference.ribbons import NO_SIGNAL
    from vidlpro_jax.weights.kinds import is_phase_model

    # Mistakes should not wait for the model to load.
    refuse_existing(args.out, args.overwrite)
    check_name(args.video.absolute())
    probe(args.video)
    timeline, note = (_by_phase_model if is_phase_model(args.model) else _by_prompts)(args)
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
        advice = "" if timeline.calibrated else " A larger --smooth joins short ones."
        lines.append(f"and {len(segments) - _MOST_LINES:,} more.{advice}")
    lines.append(note)
    if timeline.settings["synthetic"]:
        lines.append("This model was trained on synthetic data and knows no real surgery.")
    return Outcome(timeline.to_dict(), "\n".join([*lines, f"Timeline: {args.out}"]))
