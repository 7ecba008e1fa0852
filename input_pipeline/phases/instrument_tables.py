"""A table of video, start, end and instrument, joined to the videos that have phase labels."""

import collections
from collections.abc import Iterable
from pathlib import Path

from input_pipeline.clips.manifest import read_span
from input_pipeline.phases.instruments import InView
from input_pipeline.phases.labelled_videos import LabelledSet
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.tables.rows import Row


def add_instrument_rows(found: LabelledSet, rows: Iterable[Row], table: Path) -> None:
    """A row finds its video by path, else by name: the two tables may lie in different folders."""
    by_path = {video.path.resolve(): video.name for video in found.videos}
    by_name = collections.defaultdict(set)
    for video in found.videos:
        for name in (video.name, video.path.name, video.path.stem):
            by_name[name.casefold()].add(video.name)

    def video_name(path: Path, where: str) -> str | None:
        if name := by_path.get(path.resolve()):
            return name
        # A file that exists is another video, whatever it is called.
        alike = set() if path.exists() else by_name[path.name.casefold()]
        if len(alike) > 1:
            raise UserError(
                f"{where}: {path.name} can be {' or '.join(sorted(alike))}. Give its path, "
                "relative to the table."
            )
        return min(alike, default=None)

    names: dict[Path, str | None] = {}
    for row in rows:
        path = row.path("video")
        if path not in names:
            names[path] = video_name(path, row.where)
        if partner := names[path]:
            start, end = read_span(row)
            found.in_view.setdefault(partner, []).extend(
                InView(start, end, instrument)
                for instrument in found.instruments.in_cell(row, "label", separators="|")
            )
    strangers = [path.name for path, name in names.items() if not name]
    if not names:
        raise UserError(f"{table} has no rows.")
    if len(strangers) == len(names) and found.videos:
        raise UserError(
            f"{table} names {some_of(strangers)}, and the phase labels are of "
            f"{some_of(video.path.name for video in found.videos)}. Name the same videos in both."
        )
    if strangers:
        found.notes.append(f"{some_of(strangers)}: instruments but no phase labels, so left out.")
