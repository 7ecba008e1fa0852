"""The files that `vidlpro screen` writes for one case."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, part_of
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span, merged, widened
from surgical_jax.media.video import probe
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import (
    PathLike,
    read_json,
    refuse_existing,
    whole_directory,
    write_json,
)
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.reader import read_table, write_csv
from vidlpro_jax.screening.blanking import write_blanked
from vidlpro_jax.screening.contact_sheet import contact_sheet
from vidlpro_jax.screening.finding import Screener
from vidlpro_jax.screening.stretches import MARGIN_SECONDS, check_margin

RESULT, TABLE, SHEET, COPY = "screening.json", "outside.csv", "contact_sheet.html", "blanked.mp4"
_COLUMNS = ("operation", "start", "end", "score", "file", "file_start", "last_file", "file_end")


@dataclasses.dataclass(frozen=True)
class Blanking:
    """How to make the copy. `also` has stretches that a person found, by the case's name."""

    margin: float = MARGIN_SECONDS
    also: Mapping[str, Sequence[tuple[float, float]]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_margin(self.margin)

    def check_names(self, names: Collection[str]) -> None:
        """A stretch under a mistyped name would stay in the copy."""
        if unknown := [name for name in self.also if name not in names]:
            raise UserError(
                f"There are stretches to blank for {unknown[0]!r}, which is not among the "
                f"operations. Use the names in {TABLE}, such as {next(iter(names))!r}."
            )

    def added(self, case: Case) -> list[Span]:
        """The case's `also`, with the margin."""
        duration, stretches = probe(case).duration_ms / 1000, self.also.get(case.name, ())
        for start, end in stretches:
            if not 0 <= start <= min(end, duration):
                raise UserError(
                    f"{case} lasts {clock_time(1000 * duration)}, so it has no stretch from "
                    f"{start:g} to {end:g} s to blank. Correct the times."
                )
        return widened(stretches, self.margin, duration)


def read_stretches(table: PathLike, cases: Sequence[Case]) -> dict[str, list[Span]]:
    """For `Blanking.also`. With one case, the table needs no column `operation`."""
    stretches: dict[str, list[Span]] = {}
    required, optional = (["operation"], []) if len(cases) > 1 else ([], ["operation"])
    for row in read_table(table, ["start", "end", *required], optional, timed=True):
        start, end = row.milliseconds("start"), row.milliseconds("end")
        if end < start:
            raise UserError(f"{row.where}: the stretch ends before it starts. Correct its times.")
        name = row.text("operation") if required or row.has("operation") else cases[0].name
        stretches.setdefault(name, []).append(Span(start / 1000, end / 1000))
    return stretches


def write_table(path: Path, results: Mapping[str, Mapping[str, Any]]) -> None:
    """A row for each stretch of each case. For a case of one file, that file has the same times."""
    rows = (
        {"operation": name, "file": result["video"], "last_file": result["video"]}
        | {"file_start": stretch["start"], "file_end": stretch["end"]}
        | stretch
        for name, result in results.items()
        for stretch in result["outside"]
    )
    write_csv(path, _COLUMNS, rows)


def fill_folder(
    screener: Screener,
    blanking: Blanking | None,
    cache: CacheChoice,
    case: Case,
    folder: Path,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Screens a case and writes its files. Returns what screening.json holds."""

    added = blanking.added(case) if blanking else []
    screening = screener.screen(case, cache, part_of(progress, 0, 0.5 if blanking else 1))
    result, blanked = screening.to_dict(), None
    if blanking:
        blanked = merged([*screening.to_blank(blanking.margin), *added])
        write_blanked(case, blanked, folder / COPY, progress=part_of(progress, 0.5, 1))
        result |= {"margin": blanking.margin, "blanked": list(map(screening.describe, blanked))}
    contact_sheet(screening, blanked).write(folder / SHEET)
    write_table(folder / TABLE, {case.name: result})
    write_json(folder / RESULT, result)
    return result


def _holds_our_copy(out: Path) -> bool:
    try:
        return "blanked" in read_json(out / RESULT)
    except (UserError, TypeError):
        return False


def screen_video(
    video: VideoSource,
    out: PathLike,
    screener: Screener | None = None,
    *,
    blanking: Blanking | None = None,
    cache: CacheChoice = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes one case's files into `out`, and returns what screening.json holds.

    Args:
        video, cache: As for `Screener.screen`.
        screener: By default, `Screener()`.
        blanking: Also writes a blanked copy.
        overwrite: Replaces earlier output in `out`.
    """
    case, out = as_case(video), Path(out)
    refuse_existing(out, overwrite)
    if (out / COPY).resolve() in [part.resolve() for part in case.parts]:
        raise UserError(
            f"{out / COPY} is to be screened, and is never changed. Name another --out."
        )
    if blanking:
        blanking.check_names([case.name])
    # An earlier copy must not pass for the result of this screening.
    is_outdated = not blanking and _holds_our_copy(out)
    with whole_directory(out, overwrite) as draft:
        result = fill_folder(screener or Screener(), blanking, cache, case, draft)
    if is_outdated:
        (out / COPY).unlink(missing_ok=True)
    return result
