"""Find the stretches of endoscopic video that are outside the body.

Writes contact_sheet.html, outside.csv and screening.json, and with --blank a copy in which those
stretches are black and that has no sound or metadata. It needs no training, and never changes the
original. A folder of videos gets these for each operation, and running it again does what is new.

This helps a person to review. It is no guarantee of de-identification.

Example:
  vidlpro screen case12.mp4 --out review --blank
  vidlpro screen recordings --cases folders --out review
"""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from vidlpro_jax.commands import _flags

if TYPE_CHECKING:
    from surgical_jax.media.cases import Case
    from vidlpro_jax.screening.results import Blanking

_MOST_LINES = 40


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("give four fractions, such as 0,0,0.3,0.1") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "videos", metavar="VIDEOS", type=Path, help="a video, or a folder of videos or frames"
    )
    _flags.add_output(parser)
    _flags.add_cases(parser)
    copy = parser.add_argument_group("the blanked copy")
    copy.add_argument("--blank", action="store_true", help="also write blanked/blanked.mp4")
    copy.add_argument(
        "--margin", type=float, metavar="S", help="seconds to add on each side (default: 1)"
    )
    copy.add_argument(
        "--also",
        metavar="TABLE",
        help="more stretches to blank, with the columns start, end and operation; they are kept",
    )
    copy.add_argument(
        "--region",
        action="append",
        default=[],
        type=_numbers,
        metavar="LEFT,TOP,RIGHT,BOTTOM",
        help="a part of the picture to blank throughout, in fractions; it is kept too",
    )
    _flags.add_screener(parser.add_argument_group("how frames are judged"))
    _flags.add_cache(parser)
    _flags.add_spreading(parser)


def _blanking(args: argparse.Namespace, cases: list["Case"]) -> "Blanking | None":
    from vidlpro_jax.screening.by_hand import Blank, as_region, read_blanks
    from vidlpro_jax.screening.results import Blanking
    from vidlpro_jax.screening.stretches import MARGIN_SECONDS

    if not args.blank:
        if args.also or args.region or args.margin is not None:
            raise UserError("--margin, --also and --region shape the blanked copy. Add --blank.")
        return None
    also = read_blanks(args.also, cases) if args.also else {}
    for sides in args.region:
        for case in cases:
            also.setdefault(case.name, []).append(Blank(0, math.inf, as_region(sides, "--region")))
    return Blanking(MARGIN_SECONDS if args.margin is None else args.margin, also)


def _describe(result: dict[str, Any], out: Path) -> list[str]:
    from surgical_jax.tables.formatting import as_text
    from surgical_jax.tables.quantities import clock_time
    from vidlpro_jax.screening.contact_sheet import as_flag
    from vidlpro_jax.screening.results import COPY, SHEET

    def total(key: str) -> str:
        return clock_time(1000 * sum(each["end"] - each["start"] for each in result[key]))

    stretches, lines = result["outside"], []
    rows = [
        [clock_time(1000 * each["start"]), clock_time(1000 * each["end"]), f"{each['score']:.2f}"]
        for each in stretches[:_MOST_LINES]
    ]
    if rows:
        lines.append(as_text([["Start", "End", "Score"], *rows]))
    if len(stretches) > _MOST_LINES:
        lines.append(f"and {len(stretches) - _MOST_LINES:,} more.")
    lines.append(
        f"Outside the body: {total('outside')} of {clock_time(1000 * result['duration'])}."
    )
    if result["no_signal"]:
        lines.append(f"Without a signal: {total('no_signal')}.")
    if result["still_text"]:
        lines.append(f"Text may be burnt in at {' '.join(map(as_flag, result['still_text']))}")
    lines += result["notices"]
    lines.append(f"Contact sheet, which holds those pictures: {out / SHEET}")
    if "blanked" in result:
        lines.append(f"Copy, with {total('blanked')} blacked out: {out / COPY}")
    return lines


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.media.cases import find_cases
    from vidlpro_jax.screening import archive, results
    from vidlpro_jax.screening.contact_sheet import NO_GUARANTEE

    skipped: list[dict[str, str]] = []
    cases, screener = find_cases(args.videos, args.cases, skipped=skipped), _flags.screener(args)
    options = {"blanking": _blanking(args, cases), "cache": args.cache, "overwrite": args.overwrite}
    if len(cases) == 1 and not skipped and cases[0].path.resolve() == args.videos.resolve():
        result = results.screen_video(cases[0], args.out, screener, **options)
        return Outcome(result, "\n".join([*_describe(result, args.out), NO_GUARANTEE]))

    options |= {"workers": args.workers, "scheduler": args.scheduler, "skipped": skipped}
    batch = archive.screen_archive(cases, args.out, screener, **options)
    operations = [
        {"operation": name, "video": result["video"], "outside": result["outside"]}
        | {"notices": result.get("notices", [])}
        for name, result in archive.results_of(batch).items()
    ]
    lines = [
        batch.describe(),
        f"With stretches outside the body: {sum(bool(each['outside']) for each in operations):,}.",
        f"Report: {args.out / archive.REPORT}, and a contact sheet in each operation's folder",
        NO_GUARANTEE,
    ]
    return Outcome(batch.to_dict() | {"operations": operations}, "\n".join(lines))
