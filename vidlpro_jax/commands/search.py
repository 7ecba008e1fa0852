"""Find the moments of an indexed library that a text describes.

Prints the best moments, and writes their thumbnails and a page that shows them.

Example:
  vidlpro search library "the clipper closes the cystic duct"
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
from surgical_jax.tables.quantities import clock_time

if TYPE_CHECKING:
    from vidlpro_jax.inference.search import Moment

logger = logging.getLogger(__name__)

_MOST_MOMENTS = 1000
_THUMBNAIL_THREADS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", metavar="DIR", type=Path, help="from `vidlpro index`")
    parser.add_argument("text", metavar="TEXT", help="what is to be seen")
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


def _thumbnail(moment: "Moment") -> bytes | None:
    from surgical_jax.media.images import encode_jpeg
    from surgical_jax.media.video import read_frames

    try:
        [frame] = read_frames(moment.file, [1000 * moment.file_time], 180)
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
    moments: Sequence["Moment"], text: str, out: Path, notices: list[str]
) -> list[dict[str, Any]]:
    from surgical_jax.reports.page import Card, Page

    rows, cards = [], []
    # Each thumbnail is a seek in another file, which together can take longer than the search.
    with ThreadPoolExecutor(_THUMBNAIL_THREADS) as pool:
        pictures = list(pool.map(_thumbnail, moments))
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
        page = Page(f"“{text}”", "The nearest moments, best first. The nearest may still be wrong.")
        for notice in notices:
            page.notice(notice)
        page.gallery(cards)
        page.write(draft / "search.html")
    return rows


def run(args: argparse.Namespace) -> Outcome:
    import vidlpro_jax
    from surgical_jax.timeline.timeline import SYNTHETIC_MODEL
    from vidlpro_jax.inference.embedder import require_embedder
    from vidlpro_jax.inference.search import read_index, search

    if not 1 <= args.top <= _MOST_MOMENTS:
        raise UserError(f"--top is {args.top}. It must be from 1 to {_MOST_MOMENTS}.")
    if args.out:
        refuse_existing(args.out, args.overwrite)
    index, out = read_index(args.index), args.out or args.index / "last-search"
    if not args.model and Path(index.model).is_absolute() and not Path(index.model).exists():
        raise UserError(f"The index's model is no longer at {index.model}. Name it with --model.")
    name = args.model or index.model
    model = require_embedder(vidlpro_jax.load(name, dtype=args.dtype), name)
    moments = search(index, model, args.text, args.top, exact=not args.approximate)
    notices = [SYNTHETIC_MODEL] * model.synthetic
    rows = _show(moments, args.text, out, notices)
    lines = [*map(_line, moments), *notices]
    return Outcome(
        rows, "\n".join([" Score      Time  File", *lines, f"Page: {out / 'search.html'}"])
    )
