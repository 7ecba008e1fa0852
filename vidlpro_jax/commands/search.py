"""Find the moments of an indexed library that a text describes, or that look like a picture.

Prints the best moments, and writes their thumbnails and a page that shows them.

Example:
  vidlpro search library "the clipper closes the cystic duct"
  vidlpro search library --like case_12.mp4 --time 14:05
"""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgical_jax.cli import Outcome, add_dtype_flag
from surgical_jax.errors import UserError
from surgical_jax.storage.files import refuse_existing, whole_directory
from surgical_jax.tables.quantities import NumberReader, clock_time
from vidlpro_jax.commands import _flags

if TYPE_CHECKING:
    from vidlpro_jax.inference.search import Example, Moment

logger = logging.getLogger(__name__)

_MOST_MOMENTS = 1000
_THUMBNAIL_THREADS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", metavar="DIR", type=Path, help="from `vidlpro index`")
    parser.add_argument("text", nargs="?", metavar="TEXT", help="what is to be seen")
    parser.add_argument(
        "--like", type=Path, metavar="PICTURE_OR_VIDEO", help="an example, in place of TEXT"
    )
    parser.add_argument(
        "--time", metavar="T", help="the moment of that video, in seconds or as [h:]mm:ss"
    )
    parser.add_argument("--top", type=int, default=10, metavar="N", help="default: %(default)s")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--exact", action="store_true", help="score every window (the default)")
    how.add_argument(
        "--approximate", action="store_true", help="score a shortlist of videos, which is quicker"
    )
    parser.add_argument("--model", help="where the index's model is, if it has moved")
    add_dtype_flag(parser)
    parser.add_argument(
        "--out", type=Path, help="a folder for the page and thumbnails (default: DIR/last-search)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output in OUT")


def _query(args: argparse.Namespace) -> "str | Example":
    from surgical_jax.media.images import IMAGE_SUFFIXES
    from surgical_jax.media.sources import VIDEO_SUFFIXES
    from vidlpro_jax.inference.search import Example

    if (args.text is None) == (args.like is None):
        raise UserError("Give either a TEXT or --like PICTURE_OR_VIDEO.")
    if args.text is not None and not args.text.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        if args.time:
            raise UserError("--time goes with --like VIDEO. Leave it out for a text.")
        return str(args.text)
    if not (source := args.like or Path(args.text)).exists():
        raise UserError(f"{source} does not exist. Name a picture or a video.")
    if args.approximate:
        raise UserError("--approximate is for a text. Leave it out for a picture.")
    try:
        return Example(source, NumberReader().milliseconds(args.time) / 1000 if args.time else None)
    except ValueError as error:
        raise UserError(f"--time: {error}.") from error


def _thumbnail(file: Any, time: float) -> bytes | None:
    from surgical_jax.media.images import encode_jpeg
    from surgical_jax.media.video import read_frames

    try:
        [frame] = read_frames(file, [1000 * time], 180)
    except UserError as error:
        logger.warning("No thumbnail: %s", error)
        return None
    return encode_jpeg(frame)


def _line(moment: "Moment") -> str:
    place = moment.video
    if moment.file != moment.video:
        place = f"{moment.operation}: {clock_time(1000 * moment.file_time)} in {moment.file}"
    return f"{moment.score:6.3f}  {clock_time(1000 * moment.time):>8}  {place}"


def _show(
    moments: Sequence["Moment"], query: "str | Example", out: Path, notices: list[str]
) -> list[dict[str, Any]]:
    from surgical_jax.reports.page import Card, Page

    rows, cards = [], []
    # Each thumbnail is a seek in another file, which together can take longer than the search.
    with ThreadPoolExecutor(_THUMBNAIL_THREADS) as pool:
        pictures = list(pool.map(lambda x: _thumbnail(x.file, x.file_time), moments))
    with whole_directory(out, overwrite=True) as draft:
        (draft / "thumbnails").mkdir()
        for rank, (moment, picture) in enumerate(zip(moments, pictures, strict=True), 1):
            name = f"thumbnails/{rank}.jpg"
            if picture:
                (draft / name).write_bytes(picture)
            rows.append(
                {**dataclasses.asdict(moment), "thumbnail": out / name if picture else None}
            )
            fields = {"File": moment.file, "Time": clock_time(1000 * moment.file_time)}
            if moment.file != moment.video:
                fields |= {"Case": moment.operation, "Time in it": clock_time(1000 * moment.time)}
            cards.append(
                Card([picture] if picture else [], fields | {"Score": f"{moment.score:.3f}"})
            )
        title = f"“{query}”"
        if not isinstance(query, str):
            title = f"Like {Path(str(query.source)).name}"
            title += "" if query.time is None else f" at {clock_time(1000 * query.time)}"
        page = Page(title, "The nearest moments, best first. The nearest may still be wrong.")
        if not isinstance(query, str) and (picture := _thumbnail(query.source, query.time or 0)):
            page.figure(picture, "The example")
        for notice in notices:
            page.notice(notice)
        page.gallery(cards)
        page.write(draft / "search.html")
    return rows


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.timeline.timeline import SYNTHETIC_MODEL
    from vidlpro_jax.inference.search import read_index, search

    if not 1 <= args.top <= _MOST_MOMENTS:
        raise UserError(f"--top is {args.top}. It must be from 1 to {_MOST_MOMENTS}.")
    query = _query(args)
    if args.out:
        refuse_existing(args.out, args.overwrite)
    index, out = read_index(args.index), args.out or args.index / "last-search"
    if not args.model and Path(index.model).is_absolute() and not Path(index.model).exists():
        raise UserError(f"The index's model is no longer at {index.model}. Name it with --model.")
    model = _flags.load_encoder(args.model or index.model, args.dtype)
    moments = search(index, model, query, args.top, exact=not args.approximate)
    notices = [SYNTHETIC_MODEL] * model.synthetic
    rows = _show(moments, query, out, notices)
    lines = [*map(_line, moments), *notices]
    return Outcome(
        rows, "\n".join([" Score      Time  File", *lines, f"Page: {out / 'search.html'}"])
    )
