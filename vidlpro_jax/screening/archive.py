"""Screens every case of an archive, and sums them up."""

import contextlib
import copy
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress
from surgical_jax.media.cases import Case
from surgical_jax.reports.page import Page, percent
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike, keep_copy, read_json
from surgical_jax.tables.quantities import clock_time, counted
from vidlpro_jax.archive.batch import Batch, Fill, cases_of, update_archive
from vidlpro_jax.archive.ledger import Ledger, read_listing
from vidlpro_jax.archive.models import shared_cache
from vidlpro_jax.screening.by_hand import KeptBlank, read_kept, write_kept
from vidlpro_jax.screening.contact_sheet import NO_GUARANTEE
from vidlpro_jax.screening.finding import Screener
from vidlpro_jax.screening.results import (
    COPY,
    LINK,
    RESULT,
    SHEET,
    TABLE,
    Blanking,
    blanks_of_earlier_release,
    check_copy_folder,
    fill_folder,
    has_current_copy,
    remove_copy,
    write_table,
)

REPORT = "report.html"


def _start(
    screener: Screener,
    blanking: Blanking | None,
    kept: list[KeptBlank],
    cache: CacheChoice,
    out: Path,
) -> Fill:
    own = copy.copy(screener)
    own.load()  # A model that cannot be loaded is no fault of one case.

    def fill(case: Case, draft: Path, progress: Progress) -> None:
        if blanking:
            check_copy_folder(Ledger(out).output_of(case.name))
        fill_folder(own, blanking, kept, cache, case, draft, progress)

    return fill


def _keep_blanks(
    kept: list[KeptBlank], cases: list[Case], refused: set[str], ledger: Ledger
) -> None:
    """Stores them, and removes each copy that is out of date. Its case is then done again."""
    write_kept(ledger.folder, kept)
    by_name = {case.name: case for case in cases}
    for receipt in ledger.receipts():
        folder = ledger.output_of(receipt.name)
        case = by_name.get(receipt.name) or Case(receipt.name, tuple(map(Path, receipt.parts)))
        has_copy = any(Path(name).name == COPY.name for name in receipt.files)
        # The copy of a video that has been taken away stays, as its other results do.
        is_checked = has_copy and any(part.exists() for part in case.parts)
        if is_checked and (case.name in refused or not has_current_copy(folder, case, kept)):
            if folder / LINK in ledger.edited(receipt):
                keep_copy(folder / LINK)
            remove_copy(folder)


def _copy_settings(blanking: Blanking, out: Path) -> dict[str, Any]:
    """Blanks are each case's own. Earlier releases had them here, and their archives resume."""
    also = {}
    with contextlib.suppress(UserError, KeyError, TypeError):
        also = read_listing(out)["settings"]["blanking"]["also"]
    return {"margin": blanking.margin, "also": also}


def results_of(batch: Batch) -> dict[str, dict[str, Any]]:
    """Each usable case's screening.json, by its name."""
    return {case.name: read_json(batch.output_of(case.name) / RESULT) for case in batch.cases}


def _summarise(batch: Batch, draft: Path) -> None:
    results = results_of(batch)
    write_table(draft / TABLE, results)
    page = Page("Screening", f"{counted(len(results), 'operation')} in {batch.folder.name}")
    page.notice(f"{NO_GUARANTEE} Look at {SHEET} in each operation's folder.")
    doubted: dict[str, list[str]] = {}
    for name, result in results.items():
        for notice in result.get("notices", ()):
            doubted.setdefault(notice, []).append(name)
    for notice, names in doubted.items():
        is_of_all = len(names) == len(results) > 1
        page.notice(notice if is_of_all else f"{', '.join(names)}: {notice}")
    page.table(
        (
            "Operation",
            "Length",
            "Stretches outside",
            "Time outside",
            "Share",
            "Without a signal",
            "Still text",
        ),
        (
            (
                name,
                clock_time(1000 * result["duration"]),
                len(result["outside"]),
                clock_time(1000 * result["outside_seconds"]),
                percent(result["outside_seconds"] / result["duration"]),
                clock_time(1000 * sum(each["end"] - each["start"] for each in result["no_signal"])),
                len(result["still_text"]) if "still_text" in result else "",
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
    kept, refused = read_kept(folder), set()
    for case in found:
        try:
            kept += blanks_of_earlier_release(Ledger(folder).output_of(case.name), case)
            kept += blanking.added(case) if blanking else []
        except UserError:  # It costs this case alone, whose turn gives the reason.
            refused.add(case.name)
    return update_archive(
        found,
        out,
        functools.partial(_start, screener, blanking, kept, shared_cache(cache), folder),
        command="screen",
        settings=screener.settings | {"blanking": blanking and _copy_settings(blanking, folder)},
        skipped=[*skipped, *options.pop("skipped", ())],
        prepare=functools.partial(_keep_blanks, kept, found, refused),
        summarise=_summarise,
        on_devices=True,
        **options,
    )
