"""Screens every case of an archive, and sums them up."""

import copy
import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.reports.page import Page, percent
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.tables.quantities import clock_time, counted
from vidlpro_jax.archive.batch import Batch, Fill, cases_of, update_archive
from vidlpro_jax.archive.models import shared_cache
from vidlpro_jax.screening.contact_sheet import NO_GUARANTEE
from vidlpro_jax.screening.finding import Screener
from vidlpro_jax.screening.results import RESULT, SHEET, TABLE, Blanking, fill_folder, write_table

REPORT = "report.html"


def _start(screener: Screener, blanking: Blanking | None, cache: CacheChoice) -> Fill:
    own = copy.copy(screener)
    own.load()  # A model that cannot be loaded is no fault of one case.
    return functools.partial(fill_folder, own, blanking, cache)


def results_of(batch: Batch) -> dict[str, dict[str, Any]]:
    """Each usable case's screening.json, by its name."""
    return {case.name: read_json(batch.output_of(case.name) / RESULT) for case in batch.cases}


def _summarise(batch: Batch, draft: Path) -> None:
    results = results_of(batch)
    write_table(draft / TABLE, results)
    page = Page("Screening", f"{counted(len(results), 'operation')} in {batch.folder.name}")
    page.notice(f"{NO_GUARANTEE} Look at {SHEET} in each operation's folder.")
    page.table(
        ("Operation", "Length", "Stretches outside", "Time outside", "Share", "Without a signal"),
        (
            (
                name,
                clock_time(1000 * result["duration"]),
                len(result["outside"]),
                clock_time(1000 * result["outside_seconds"]),
                percent(result["outside_seconds"] / result["duration"]),
                clock_time(1000 * sum(each["end"] - each["start"] for each in result["no_signal"])),
            )
            for name, result in results.items()
        ),
    )
    if batch.skipped:
        page.heading("Not screened")
        page.table(("Source", "Reason"), ((x["source"], x["reason"]) for x in batch.skipped))
    page.write(draft / REPORT)


def screen_archive(
    videos: PathLike | Iterable[Case],
    out: PathLike,
    screener: Screener | None = None,
    *,
    cases: PathLike = "files",
    blanking: Blanking | None = None,
    cache: CacheChoice = True,
    **options: Any,
) -> Batch:
    """Writes a folder for each case, outside.csv and report.html. Run again, it does what is new.

    Args:
        videos: A folder, with `cases` as for `find_cases`, or the cases themselves.
        screener, blanking, cache: As for `screen_video`.
        options: `overwrite`, `workers` and `scheduler`, as the command's flags.
    """
    screener, folder = screener or Screener(), Path(out).resolve()
    found, skipped = cases_of(videos, cases)
    # The output may lie in the folder of videos, and its copies are not to be screened again.
    found = [case for case in found if not case.parts[0].resolve().is_relative_to(folder)]
    if not found:
        raise UserError(f"{out} holds the videos, which are never changed. Name another --out.")
    if blanking:
        blanking.check_names([case.name for case in found])
    return update_archive(
        found,
        out,
        functools.partial(_start, screener, blanking, shared_cache(cache)),
        command="screen",
        settings=screener.settings | {"blanking": blanking and dataclasses.asdict(blanking)},
        skipped=[*skipped, *options.pop("skipped", ())],
        summarise=_summarise,
        on_devices=True,
        **options,
    )
