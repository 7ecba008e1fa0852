"""What a person asked to have blanked. It is kept with the output, and tied to each file's content.

So it outlasts --overwrite, other settings, a video's new name, and another way of joining files.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.identity import whole_hash
from surgical_jax.media.images import Box
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.reader import read_table, write_csv
from surgical_jax.tables.rows import Row

BY_HAND = "blanked_by_hand.csv"
_SIDES = ("left", "top", "right", "bottom")
_COLUMNS = ("operation", "file", "start", "end", *_SIDES, "sha256")


class Blank(NamedTuple):
    """Seconds in which a `region` of the picture is to be black, or if None all of it."""

    start: float
    end: float
    region: Box | None = None


class KeptBlank(NamedTuple):
    """A blank in one file's own times."""

    operation: str
    file: str
    sha256: str
    blank: Blank

    def repeats(self, other: "KeptBlank") -> bool:
        """Whether it blanks all that `other` did, in whatever the same file holds."""
        own, its = self.blank, other.blank
        is_alike = (self.file, own.region) == (other.file, its.region)
        return is_alike and own.start <= its.start and its.end <= own.end


def as_region(sides: Sequence[float], where: str) -> Box:
    if len(sides) == len(_SIDES):
        left, top, right, bottom = sides
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise UserError(
        f"{where}: a region is its left, top, right and bottom, as fractions of the picture from 0 "
        "to 1. For example, the top left corner is 0,0,0.3,0.1."
    )


def _blank(row: Row) -> Blank:
    start, end = row.milliseconds("start"), row.milliseconds("end")
    if end < start:
        raise UserError(f"{row.where}: the stretch ends before it starts. Correct its times.")
    sides = [row.number(side) for side in _SIDES if row.has(side)]
    return Blank(start / 1000, end / 1000, as_region(sides, row.where) if sides else None)


def read_blanks(table: PathLike, cases: Sequence[Case]) -> dict[str, list[Blank]]:
    """For `Blanking.also`. With one case, the table needs no column `operation`."""
    blanks: dict[str, list[Blank]] = {}
    required, optional = (["operation"], []) if len(cases) > 1 else ([], ["operation"])
    for row in read_table(table, ["start", "end", *required], [*optional, *_SIDES], timed=True):
        name = row.text("operation") if required or row.has("operation") else cases[0].name
        blanks.setdefault(name, []).append(_blank(row))
    return blanks


def read_kept(folder: Path) -> list[KeptBlank]:
    if not (folder / BY_HAND).exists():
        return []
    rows = read_table(folder / BY_HAND, _COLUMNS)
    return [
        KeptBlank(x.text("operation"), x.text("file"), x.text("sha256"), _blank(x)) for x in rows
    ]


def write_kept(folder: Path, kept: Iterable[KeptBlank]) -> None:
    rows = [
        [name, file, start, end, *(region or [""] * len(_SIDES)), sha256]
        for name, file, sha256, (start, end, region) in dict.fromkeys(kept)
    ]
    if rows:
        write_csv(folder / BY_HAND, _COLUMNS, rows)


def tie(case: Case, blanks: Iterable[tuple[Any, ...]]) -> list[KeptBlank]:
    """Each of a case's blanks, once for each file that it touches."""
    recording, tied = Recording(case), []
    for start, end, region in (Blank(*each) for each in blanks):
        if not 0 <= start <= min(end, recording.info.duration_ms / 1000):
            raise UserError(
                f"{case} lasts {clock_time(recording.info.duration_ms)}, so it has no stretch "
                f"from {start:g} to {end:g} s to blank. Correct the times."
            )
        region = region and as_region(region, str(case))
        for part in recording.spans:
            first, last = max(1000 * start, part.start_ms), min(1000 * end, part.end_ms)
            if first <= last:
                first, last = (round(time - part.start_ms) / 1000 for time in (first, last))
                blank = Blank(first, last, region)
                tied.append(KeptBlank(case.name, str(part.path), whole_hash(part.path), blank))
    return tied


def blanks_of(case: Case, kept: Sequence[KeptBlank]) -> list[Blank]:
    """Those of the case's files, in the case's times. A file that has changed since is refused."""
    if not kept:
        return []
    parts = [(part, whole_hash(part.path)) for part in Recording(case).spans]
    hashes, files = {sha256 for _, sha256 in parts}, set(map(str, case.parts))
    current = [each for each in kept if each.sha256 in hashes]
    for each in kept:
        is_named = each.operation == case.name or each.file in files
        if is_named and not any(other.repeats(each) for other in current):
            raise UserError(
                f"{each.blank.start:g} to {each.blank.end:g} s of {each.file} was blanked by hand, "
                f"and {case} does not hold that video now. Check its rows in {BY_HAND}: delete "
                "them, and give those that still apply with --also."
            )
    found = {
        Blank(round(part.start_ms / 1000 + start, 3), round(part.start_ms / 1000 + end, 3), region)
        for part, its_hash in parts
        for _, _, sha256, (start, end, region) in kept
        if sha256 == its_hash
    }
    return sorted(found, key=lambda blank: (blank.start, blank.end, blank.region or ()))
