"""A clip manifest, a table of labelled videos or a benchmark's folder, made into records."""

import dataclasses
import functools
import itertools
import logging
from pathlib import Path
from typing import Any

from input_pipeline.clips.cutting import Extract, cut_clips, extract_frames, plan_jobs
from input_pipeline.clips.manifest import OPTIONAL_COLUMNS, read_clips
from input_pipeline.clips.records import FIELDS, KIND
from input_pipeline.clips.settings import ClipSettings
from input_pipeline.clips.summary import write_contact_sheet
from input_pipeline.phases.benchmarks import read_phase_dataset
from input_pipeline.phases.labelled_videos import read_label_table, store_video
from input_pipeline.records.splits import VALIDATION_SHARE
from input_pipeline.records.store import RecordsInfo
from input_pipeline.records.writer import write_records
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.tables.reader import read_table

logger = logging.getLogger(__name__)

_COLUMNS = "the columns video and caption, or for labelled videos video, start, end and label"


def _plan(
    source: Path, settings: ClipSettings, extract: Extract, share: float, dataset: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `write_records` that depend on the kind of source, and what to record."""
    if source.is_dir():
        if settings.fps != 1:
            raise UserError("Benchmarks are stored at one frame a second. Leave out --fps.")
        labelled = read_phase_dataset(source, dataset)
    elif source.suffix.lower() in VIDEO_SUFFIXES:
        raise UserError(f"{source} is a video. Name a table that lists it, with {_COLUMNS}.")
    else:
        rows = read_table(source, ["video"], OPTIONAL_COLUMNS)
        first = next(rows, None)
        if first is None:
            raise UserError(f"{source} has no rows.")
        rows = itertools.chain([first], rows)
        if "caption" in first.cells:
            if "start" in first.cells and "end" not in first.cells:
                logger.warning("%s has no end column: clips run to their video's end.", source)
            return {
                "jobs": plan_jobs(read_clips(rows, share), settings),
                "produce": functools.partial(cut_clips, settings, extract),
                "job_size": lambda job: sum(len(each.clips) for each in job),
                "unit": "clip",
            }, {"content": "clips"}
        if "label" not in first.cells:
            raise UserError(f"{source} has no 'caption' column. It needs {_COLUMNS}.")
        labelled = read_label_table(rows, settings)
    return {
        "jobs": labelled.videos,
        "produce": functools.partial(store_video, settings),
        "job_size": lambda video: video.frame_count,
        "unit": "frame",
        "skipped": labelled.skipped,
    }, {
        "content": "operations",
        "dataset": labelled.name,
        "labels": list(labelled.labels),
        "notes": labelled.notes,
    }


def prepare_clips(
    source: PathLike,
    out: PathLike,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    synthetic: bool = False,
    overwrite: bool = False,
    validation_share: float = VALIDATION_SHARE,
    dataset: str | None = None,
    extract: Extract = extract_frames,
    **frames: Any,
) -> RecordsInfo:
    """Writes records and their contact sheet. `frames` are the fields of `ClipSettings`.

    Overwriting replaces only the records' own files. `extract` can wrap `extract_frames`, for
    instance with a cache.
    """
    settings = ClipSettings(**frames)
    work, extra = _plan(Path(source).absolute(), settings, extract, validation_share, dataset)
    info = write_records(
        out,
        kind=KIND,
        fields=FIELDS,
        settings=dataclasses.asdict(settings),
        workers=workers,
        scheduler=scheduler,
        synthetic=synthetic,
        overwrite=overwrite,
        summarize=lambda records: extra,
        **work,
    )
    write_contact_sheet(out)
    return info
