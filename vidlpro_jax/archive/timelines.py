"""The timeline of every operation in a folder, with their durations and a page about them."""

import copy
import dataclasses
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.reader import write_csv
from vidlpro_jax.archive.batch import Batch, cases_of, check_output, run_cases
from vidlpro_jax.archive.checks import worth_checking
from vidlpro_jax.archive.models import SharedModel, is_first_device, share_model, shared_cache
from vidlpro_jax.archive.report import archive_page
from vidlpro_jax.archive.results import read_description
from vidlpro_jax.archive.spreading import Progress, Work
from vidlpro_jax.archive.summaries import Summary, summarise
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.outside import Screen
from vidlpro_jax.inference.sliding_windows import plan_windows
from vidlpro_jax.inference.timeline import check_smoothing, phase_timeline
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.prompts import Prompts, PromptSource, class_vectors, load_prompts

# Matplotlib's settings are shared by all threads.
_drawing = threading.Lock()


class LoadableScreen(Screen, Protocol):
    """As `vidlpro_jax.screening.finding.Screener`. A copy of one loads its model anew."""

    def judge(self) -> object:
        """Loads its model."""


@dataclasses.dataclass(frozen=True)
class _Start:
    model: SharedModel
    screen: LoadableScreen | None
    options: Mapping[str, Any]

    def __call__(self) -> Work:
        model = self.model.on_this_device()
        is_fitted = isinstance(model, PhaseModel)
        phases = model.phases if is_fitted else functools.partial(phase_timeline, model)
        screen = self.screen if is_first_device() else copy.copy(self.screen)
        if screen:
            screen.judge()  # A copy loads its own model, and a failure to do so is no video's.

        def work(case: Case, draft: Path, progress: Progress) -> None:
            timeline = phases(case, progress=progress, screen=screen, **self.options)
            with _drawing:
                timeline.write(draft)

        return work


def _prompted_settings(
    model: Embedder, prompts: Prompts, smooth: float, **windows: Any
) -> dict[str, Any]:
    """With every default filled in, so that two ways of asking for the same thing are equal."""
    check_smoothing(smooth)
    planned = plan_windows(model, **windows)
    class_vectors(model.embed_texts, prompts)  # A prompt that it refuses is no fault of a video.
    return {
        "prompts": prompts,
        "window": planned.length * planned.tick_ms / 1000,
        "step": planned.step * planned.tick_ms / 1000,
        "frames": planned.frames,
        "smooth": float(smooth),
    }


def _duration_rows(summaries: Sequence[Summary]) -> Iterator[tuple[str, str, float]]:
    for each in summaries:
        for label, seconds in (*each.phases.items(), *each.unphased.items()):
            yield each.name, label, seconds


def _write_summaries(settings: Mapping[str, Any], batch: Batch, draft: Path) -> None:
    names = (case.name for case in batch.cases)
    summaries = [summarise(name, read_description(batch.output_of(name))) for name in names]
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
    screen: LoadableScreen | None = None,
    cache: bool | PathLike = True,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    dtype: str = "auto",
) -> Batch:
    """`vidlpro phases FOLDER`, with its flags as keywords. `read_archive` opens the result.

    Args:
        videos: A folder, or the cases themselves.
        model: A path or a name. A model that is already loaded works on its own device only.
        dtype: For a model that is named. One that is loaded keeps its own.
        screen: A `Screener`. What it finds outside the body gets no phase.
    """
    found, skipped = cases_of(videos, cases)
    check_output(out, overwrite)
    shared = share_model(model, vidlpro_jax.load, dtype)
    options: dict[str, Any] = {"step": step, "causal": causal}
    zero_shot = {"prompts": prompts, "smooth": smooth, "window": window, "frames": frames}
    settings = shared.settings() | {"causal": causal}
    if isinstance(shared.loaded, PhaseModel):
        if given := [name for name, value in zero_shot.items() if value]:
            raise UserError(f"A phase model knows its phases. Leave out {' and '.join(given)}.")
        settings |= {"calibrated": True, "step": float(shared.loaded.stream(step).step_seconds)}
    elif prompts is None:
        raise UserError("This model does not know your phases. Describe them with prompts.")
    else:
        options |= zero_shot | {"prompts": load_prompts(prompts)}
        settings |= {"calibrated": False} | _prompted_settings(shared.loaded, **options)
    if screen:
        screen.judge()  # A wrong name must fail before --overwrite has removed anything.
        settings["screen"] = screen.settings
    return run_cases(
        found,
        out,
        _Start(shared, screen, options | {"cache": shared_cache(cache)}),
        command="phases",
        settings=settings,
        skipped=skipped,
        summarise=functools.partial(_write_summaries, settings),
        overwrite=overwrite,
        **shared.spreading(workers, scheduler),
    )
