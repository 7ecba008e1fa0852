"""The timeline of every operation in a folder, with their durations and a page about them."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import vidlpro_jax
from surgical_jax.encoders.predictor import Screen
from surgical_jax.jobs.progress import Progress
from surgical_jax.media.cases import Case
from surgical_jax.reports.page import without_folders
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.reader import write_csv
from surgical_jax.timeline.timeline import read_timeline
from vidlpro_jax.archive.batch import Batch, Fill, cases_of, check_output, update_archive
from vidlpro_jax.archive.checks import worth_checking
from vidlpro_jax.archive.ledger import Ledger
from vidlpro_jax.archive.models import SharedModel, is_first_device, share_model, shared_cache
from vidlpro_jax.archive.report import archive_page
from vidlpro_jax.archive.summaries import Summary, summarise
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
    rows = (
        {"operation": x.name, "label": label, "seconds": seconds, "notices": " ".join(x.notices)}
        for x in summaries
        for label, seconds in (x.phases | x.unphased).items()
    )
    columns = ["operation", "label", "seconds"] + ["notices"] * any(x.notices for x in summaries)
    write_csv(path, columns, ({name: row[name] for name in columns} for row in rows))


def _write_summaries(settings: Mapping[str, Any], batch: Batch, draft: Path) -> None:
    """Copies of one video are one operation."""
    ledger, originals, skipped = Ledger(batch.folder), dict[str, str](), list(batch.skipped)
    for case in sorted(batch.cases, key=lambda case: len(case.name)):
        receipt = ledger.receipt(case.name)
        content = (receipt.whole or receipt.content) if receipt else case.name
        if (first := originals.setdefault(content, case.name)) != case.name:
            reason = f"It is a copy of {first}, which is counted in its place."
            skipped.append({"source": case.name, "reason": reason})
    counted = set(originals.values())
    names = (case.name for case in batch.cases if case.name in counted)
    summaries = [summarise(name, read_timeline(batch.output_of(name))) for name in names]
    findings = worth_checking(summaries, settings["calibrated"])
    _write_durations(draft / "durations.csv", summaries)
    reasons = [(x.operation, x.kind, x.reason) for own in findings.values() for x in own]
    reasons += [
        (Path(each["source"]).name, "skipped", without_folders(each["reason"])) for each in skipped
    ]
    write_csv(draft / "checks.csv", ["operation", "kind", "reason"], reasons)
    archive_page(summaries, findings, skipped, settings).write(draft / "report.html")


def archive_phases(
    videos: PathLike | Iterable[Case],
    model: Any,
    out: PathLike,
    *,
    cases: PathLike = "files",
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
        prompts, window, step, frames, smooth, causal, cache: As for the model's `phases`. The
            window, the step and the smoothing are in seconds.
        workers, scheduler: Cases in hand at once, or the address of a Dask cluster.
        dtype: For a model that is named. One that is loaded keeps its own.
        screen: A `Screener`. What it finds outside the body gets no phase.
    """
    found, skipped = cases_of(videos, cases)
    check_output(out, overwrite)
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
    if screen:
        screen.load()  # A wrong name must fail before --overwrite has removed anything.
        settings["screen"] = screen.settings
    return update_archive(
        found,
        out,
        functools.partial(_start, shared, options, screen, shared_cache(cache)),
        command="phases",
        settings=settings,
        skipped=skipped,
        summarise=functools.partial(_write_summaries, settings),
        overwrite=overwrite,
        **shared.spreading(workers, scheduler),
    )
