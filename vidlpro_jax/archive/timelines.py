"""The timeline of every operation in a folder, with their durations and a page about them."""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import vidlpro_jax
from surgical_jax.encoders.predictor import Screen
from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress
from surgical_jax.media.cases import Case, as_case
from surgical_jax.reports.page import without_folders
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.reader import write_csv
from surgical_jax.timeline.timeline import MODEL, PICTURE_FILE
from surgical_jax.timeline.track import PHASES
from vidlpro_jax.archive.batch import (
    Batch,
    Fill,
    cases_of,
    check_output,
    summarise_again,
    update_archive,
)
from vidlpro_jax.archive.case_page import write_case_page
from vidlpro_jax.archive.checks import worth_checking
from vidlpro_jax.archive.ledger import CASE_PAGE, Ledger
from vidlpro_jax.archive.models import SharedModel, is_first_device, share_model, shared_cache
from vidlpro_jax.archive.report import archive_page
from vidlpro_jax.archive.results import LABELS, Archive, read_archive
from vidlpro_jax.archive.summaries import Summary, summarise
from vidlpro_jax.phases.arrays import array_files
from vidlpro_jax.phases.bundle import takes_arrays
from vidlpro_jax.prompts import PromptSource, load_prompts


def _start(
    model: SharedModel, options: Mapping[str, Any], screen: Screen | None, cache: CacheChoice
) -> Fill:
    predictor = model.on_this_device().predictor(**options)
    own = screen if is_first_device() else copy.copy(screen)
    if own:
        own.load()

    def fill(case: Case, draft: Path, progress: Progress) -> None:
        predictor.predict(case, cache=cache, progress=progress, screen=own).write(draft)

    return fill


def _write_durations(path: Path, summaries: Sequence[Summary]) -> None:
    def rows(summary: Summary) -> Iterator[dict[str, object]]:
        tracks = {PHASES: (summary.source, summary.phases | summary.unphased)} | summary.tracks
        for track, (source, times) in tracks.items():
            own = {"operation": summary.name, "track": track, "source": source}
            own["notices"] = " ".join(summary.notices)
            for label, seconds in times.items():
                low, high = summary.intervals.get(label * (track == PHASES), ("", ""))
                yield {"label": label, "seconds": seconds, "low": low, "high": high, **own}

    columns = ["operation", "label", "seconds", "source", "low", "high"]
    columns += ["track"] * any(x.tracks for x in summaries)
    columns += ["notices"] * any(x.notices for x in summaries)
    write_csv(path, columns, (row for each in summaries for row in rows(each)))


def _write_instruments(folder: Path, summaries: Sequence[Summary]) -> None:
    if used := [(x, name, its) for x in summaries for name, its in x.instruments.items()]:
        spans = ([x.name, name, *span] for x, name, its in used for span in its.tolist())
        write_csv(folder / "instrument_use.csv", ["operation", "instrument", "start", "end"], spans)
        totals = ([x.name, name, x.instrument_seconds(name), len(its)] for x, name, its in used)
        columns = ["operation", "instrument", "seconds", "stretches"]
        write_csv(folder / "instrument_totals.csv", columns, totals)


def _write_summaries(archive: Archive, draft: Path, every_page: bool = True) -> None:
    """Copies of one video are one operation.

    An earlier release made no page for a case. Unless `every_page`, only a corrected one gets it.
    """
    ledger, originals, skipped = Ledger(archive.folder), dict[str, str](), list(archive.skipped)
    for name in sorted(archive.cases, key=len):
        receipt = ledger.receipt(name)
        content = (receipt.whole or receipt.content) if receipt else name
        if (first := originals.setdefault(content, name)) != name:
            reason = f"It is a copy of {first}, which is counted in its place."
            skipped.append({"source": name, "reason": reason})
    counted, summaries, links = set(originals.values()), list[Summary](), dict[str, str]()
    for name in filter(counted.__contains__, archive.cases):
        timeline, page = archive.timeline(name), archive.folder_of(name) / CASE_PAGE
        summaries.append(summary := summarise(name, timeline))
        is_wanted = every_page or page.exists() or timeline.source != MODEL
        if is_wanted and (receipt := ledger.receipt(name)):
            write_case_page(page, summary, timeline, receipt)
        links[name] = f"{page.parent.name}/{CASE_PAGE if page.exists() else PICTURE_FILE}"
    findings = worth_checking(summaries, archive.settings["calibrated"])
    _write_durations(draft / "durations.csv", summaries)
    _write_instruments(draft, summaries)
    reasons = [(x.operation, x.kind, x.reason) for own in findings.values() for x in own]
    reasons += [
        (Path(each["source"]).name, "skipped", without_folders(each["reason"])) for each in skipped
    ]
    write_csv(draft / "checks.csv", ["operation", "kind", "reason"], reasons)
    archive_page(summaries, findings, skipped, archive.settings, links).write(draft / "report.html")


def follow_corrections(out: Path) -> None:
    """Brings the tables and the pages up to date with the archive's labels. No model is needed."""
    summarise_again(out, lambda draft: _write_summaries(read_archive(out), draft, every_page=False))


def _labels_place(out: Path, labels: PathLike | None) -> str:
    """From `out`. The last run's is kept, so that a forgotten flag drops no correction."""
    if labels is None:
        try:
            return read_archive(out).labels
        except UserError:
            return LABELS
    path = Path(labels).expanduser().resolve()
    return str(path.relative_to(out) if path.is_relative_to(out) else path)


def archive_phases(
    videos: PathLike | Iterable[Case],
    model: Any,
    out: PathLike,
    *,
    cases: PathLike = "files",
    labels: PathLike | None = None,
    prompts: PromptSource | None = None,
    window: float | None = None,
    step: float | None = None,
    frames: int | None = None,
    smooth: float = 0.0,
    causal: bool = False,
    screen: Screen | None = None,
    cache: bool | PathLike = True,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    dtype: str = "auto",
) -> Batch:
    """`vidlpro phases FOLDER`, with its flags as keywords. `read_archive` opens the result.

    Args:
        videos: A folder, with `cases` as for `find_cases`, or the cases themselves.
        model: A path or a name. A model that is already loaded works on its own device only.
        out, overwrite: The archive's folder, and whether to replace results of other settings.
        labels: The viewer's folder of corrections, which take the model's place in the tables and
            the pages. By default it is that of the last run, and at first `labels` in `out`.
        prompts, window, step, frames, smooth, causal, cache: As for the model's `phases`. The
            window, the step and the smoothing are in seconds.
        workers, scheduler: Cases in hand at once, or the address of a Dask cluster.
        dtype: For a model that is named. One that is loaded keeps its own.
        screen: A `Screener`. What it finds outside the body gets no phase.
    """
    if isinstance(model, str | os.PathLike) and isinstance(videos, str | os.PathLike):
        videos = list(map(as_case, array_files(videos))) if takes_arrays(model) else videos
    found, skipped = cases_of(videos, cases)
    check_output(out, overwrite)
    folder = Path(out).resolve()
    archive = Archive(folder, "phases", {}, {}, [], _labels_place(folder, labels))
    archive.open_labels()  # A mistake in them must not wait for every video to be read.
    shared = share_model(model, vidlpro_jax.load, dtype)
    options: dict[str, Any] = {
        "window": window,
        "step": step,
        "frames": frames,
        "smooth": smooth,
        "causal": causal,
    }
    options |= {"prompts": None if prompts is None else load_prompts(prompts)}
    settings = shared.settings() | shared.loaded.predictor(**options).settings
    with contextlib.suppress(UserError):  # An archive of every step goes on with every step.
        earlier = read_archive(folder).settings
        if "coarse_step" in settings.keys() - earlier.keys() and all(
            earlier.get(key) == settings[key] for key in ("weights", "step", "causal")
        ):
            options["step"] = settings["step"]
            del settings["coarse_step"]
    if screen:
        screen.load()  # A wrong name must fail before --overwrite has removed anything.
        settings["screen"] = screen.settings

    def write_summaries(batch: Batch, draft: Path) -> None:
        done = {case.name: case for case in batch.cases}
        finished = dataclasses.replace(
            archive, settings=settings, cases=done, skipped=batch.skipped
        )
        _write_summaries(finished, draft)

    return update_archive(
        found,
        out,
        functools.partial(_start, shared, options, screen, shared_cache(cache)),
        command="phases",
        settings=settings,
        skipped=skipped,
        summarise=write_summaries,
        noted={"labels": archive.labels},
        overwrite=overwrite,
        **shared.spreading(workers, scheduler),
    )
