"""The timeline of every operation in a folder, with their durations and a page about them."""

import copy
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import vidlpro_jax
from surgical_jax.encoders.predictor import Screen
from surgical_jax.jobs.progress import Progress
from surgical_jax.media.cases import Case
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.reader import write_csv
from surgical_jax.timeline.timeline import read_timeline
from vidlpro_jax.archive.batch import Batch, Fill, cases_of, check_output, update_archive
from vidlpro_jax.archive.checks import worth_checking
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


def _duration_rows(summaries: Sequence[Summary]) -> Iterator[tuple[str, str, float]]:
    for each in summaries:
        for label, seconds in (*each.phases.items(), *each.unphased.items()):
            yield each.name, label, seconds


def _write_summaries(settings: Mapping[str, Any], batch: Batch, draft: Path) -> None:
    names = (case.name for case in batch.cases)
    summaries = [summarise(name, read_timeline(batch.output_of(name))) for name in names]
    findings = worth_checking(summaries, settings["calibrated"])
    write_csv(draft / "durations.csv", ["operation", "label", "seconds"], _duration_rows(summaries))
    reasons = ((x.operation, x.kind, x.reason) for own in findings.values() for x in own)
    write_csv(draft / "checks.csv", ["operation", "kind", "reason"], reasons)
    archive_page(summaries, findings, batch.skipped, settings).write(draft / "report.html")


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
