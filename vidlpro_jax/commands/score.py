"""Score phase predictions against the truth, or one rater against another.

Each side is the output of `vidlpro phases`, the viewer's labels folder, or any labels that
`vidlpro prepare` reads. Or each side has a file for each video, with the columns frame and phase
(the header is optional) or SurgVLP's path and label, paired by name and frame number.

Example:
  vidlpro score --truth labels.csv --predictions case_12/timeline.csv
  vidlpro score --truth first-rater --predictions second-rater
  vidlpro score --truth cholec80/phase_annotations --predictions my-predictions
"""

import argparse
from pathlib import Path
from typing import Any

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.tables.formatting import as_text
from surgical_jax.tables.quantities import clock_time, counted
from vidlpro_jax.commands import _flags

_LONGEST_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag in ("--truth", "--predictions"):
        parser.add_argument(flag, required=True, type=Path, metavar="DIR", help="or one file")
    parser.add_argument(
        "--dataset", metavar="NAME", help="read ids as cholec80, autolaparo or cholect50 does"
    )
    parser.add_argument(
        "--partial", action="store_true", help="accept predictions that leave part of a video out"
    )
    parser.add_argument(
        "--instruments",
        type=Path,
        metavar="TABLE",
        help="true instruments, to score the instruments.csv beside each timeline",
    )
    _flags.add_relaxed_flag(parser)
    _flags.add_footage(parser)
    _flags.add_cases(parser)


def _agreement_lines(scores: dict[str, Any]) -> list[str]:
    kappa = "n/a" if scores["kappa"] is None else f"{scores['kappa']:.3f}"
    lines = ["", f"Cohen's kappa, where both sides have a phase: {kappa}."]
    if (found := scores.get("boundary_differences")) and found["matched"]:
        bias = found["bias_seconds"]
        lines.append(
            f"Boundaries on both sides: {found['matched']:,} of the truth's {found['count']:,}. "
            f"They differ by a median of {found['median_seconds']:.1f} s and at most "
            f"{found['largest_seconds']:.1f} s. On average the predictions' are {abs(bias):.1f} s "
            f"{'earlier' if bias < 0 else 'later'}."
        )
    if stretches := sorted(scores.get("disagreements", ()), key=lambda x: x["start"] - x["end"]):
        rows = [
            [x["video"], *(clock_time(1000 * x[key]) for key in ("start", "end"))]
            + [x[side] or "(no phase)" for side in ("truth", "predicted")]
            for x in stretches[:_LONGEST_SHOWN]
        ]
        lines += [
            f"Disagreements, longest first ({len(rows)} of {len(stretches):,}; --json has all):",
            as_text([["Video", "From", "To", "Truth", "Predictions"], *rows]),
        ]
    return lines


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.annotations.footage import Footage
    from vidlpro_jax.evaluation import score_tables as tables
    from vidlpro_jax.evaluation.score_files import score_files
    from vidlpro_jax.study.agreement import kappa
    from vidlpro_jax.study.reading import holds_timelines, read_timelines
    from vidlpro_jax.study.score_timelines import score_timelines

    options = {"dataset": args.dataset, "partial": args.partial, "relaxed_seconds": args.relaxed}
    timelines = []
    if holds_timelines(args.predictions):
        footage = _flags.footage(args, args.truth)
        # Each rater may have known the videos under other folders, which one `Footage` refuses.
        other = Footage(footage.folder, footage.label_fps)
        other.group(args.cases, args.truth.absolute())
        timelines = read_timelines(args.predictions, other)
        footage.notes += other.notes
        footage.skipped += other.skipped
        scores = score_timelines(
            args.truth, timelines, footage=footage, instruments=args.instruments, **options
        )
    elif args.instruments:
        raise UserError(f"--instruments goes with timelines, and {args.predictions} holds none.")
    else:
        scores = score_files(args.truth, args.predictions, label_fps=args.label_fps, **options)
    scores["kappa"] = kappa(scores)
    unit = "labelled seconds" if timelines else "predictions"
    lines = [
        f"{scores['count']:,} {unit} in {counted(len(scores['by_video']), 'video')}.",
        *scores["notes"],
        "",
        as_text(tables.headline_table({"Predictions": scores})),
        tables.interval_note(scores),
        "",
        as_text(tables.timeline_table({"Predictions": scores})),
        tables.timeline_note(scores),
        "",
        as_text(tables.class_table(scores)),
    ]
    if "instruments" in scores:
        lines += ["", as_text(tables.instrument_table(scores["instruments"]))]
    for name, its in scores.get("tracks", {}).items():
        lines += ["", as_text(tables.track_table(name, {"Predictions": its}))]
    return Outcome(scores, "\n".join(lines + _agreement_lines(scores)))
