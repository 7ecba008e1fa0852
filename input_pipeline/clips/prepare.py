"""A clip manifest, a table of labelled videos or a benchmark's folder, made into records."""

import dataclasses
import functools
import itertools
import logging
from pathlib import Path
from typing import Any

from input_pipeline.clips.cutting import Extract, cut_clips, extract_frames, plan_jobs
from input_pipeline.clips.manifest import OPTIONAL_COLUMNS, read_clips
from input_pipeline.clips.records import FIELDS, FIELDS_WITH_INSTRUMENTS, KIND
from input_pipeline.clips.settings import ClipSettings
from input_pipeline.clips.summary import write_contact_sheet
from input_pipeline.phases.benchmarks import read_phase_dataset
from input_pipeline.phases.instrument_tables import add_instrument_rows
from input_pipeline.phases.jobs import plan_labelled, store_labelled
from input_pipeline.phases.labelled_videos import read_label_table
from input_pipeline.records.earlier_splits import earlier_splits
from input_pipeline.records.splits import VALIDATION_SHARE, some_of
from input_pipeline.records.store import RecordsInfo
from input_pipeline.records.writer import write_records
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.tables.reader import Row, read_table

logger = logging.getLogger(__name__)

_COLUMNS = "the columns video and caption, or for labelled videos video, start, end and label"


def _plan(
    source: Path,
    settings: ClipSettings,
    extract: Extract,
    share: float | None,
    dataset: str | None,
    instruments: Path | None,
    out: PathLike,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `write_records` that depend on the kind of source, and what to record."""
    if source.is_dir():
        if settings.fps != 1:
            raise UserError("Benchmarks are stored at one frame a second. Leave out --fps.")
        labelled = read_phase_dataset(source, dataset)
    elif source.suffix.lower() in VIDEO_SUFFIXES:
        raise UserError(f"{source} is a video. Name a table that lists it, with {_COLUMNS}.")
    else:
        rows = read_table(source, ["video"], (*OPTIONAL_COLUMNS, "instruments", "time", "second"))
        first = next(rows, None)
        if first is None:
            raise UserError(f"{source} has no rows.")
        rows = itertools.chain([first], rows)
        if "caption" in first.cells:
            if instruments:
                raise UserError(
                    f"--instruments goes with phase labels, and {source} has captions. Remove its "
                    "caption column."
                )
            if "start" in first.cells and "end" not in first.cells:
                logger.warning("%s has no end column: clips run to their video's end.", source)
            stated = set()

            def noting_splits(row: Row) -> Row:
                stated.add(row.has("split"))
                return row

            drawn = VALIDATION_SHARE if share is None else share
            clips = read_clips(map(noting_splits, rows), drawn, earlier_splits(out, drawn))
            return {
                "fields": FIELDS,
                "jobs": plan_jobs(clips, settings),
                "produce": functools.partial(cut_clips, settings, extract),
                "job_size": lambda job: sum(len(each.clips) for each in job),
                "unit": "clip",
            }, {
                "content": "clips",
                "splits_given": bool(share) or any(stated),
                "validation_share": drawn,
            }
        if "label" not in first.cells:
            raise UserError(f"{source} has no 'caption' column. It needs {_COLUMNS}.")
        labelled = read_label_table(rows, settings, share or 0, earlier_splits(out, share or 0))
    if instruments:
        rows = read_table(instruments, ["video", "start", "end", "label"])
        add_instrument_rows(labelled, rows, instruments)
    names = labelled.instruments.names
    without = dict.fromkeys(v.operation for v in labelled.videos if v.name not in labelled.in_view)
    if names and without:
        labelled.notes.append(f"{some_of(without)}: no instrument labels, so phases only.")
    return {
        "fields": FIELDS_WITH_INSTRUMENTS if names else FIELDS,
        "jobs": plan_labelled(labelled),
        "produce": functools.partial(store_labelled, settings),
        "job_size": lambda video: video.frame_count,
        "unit": "frame",
        "skipped": labelled.skipped,
    }, {
        "content": "operations",
        "dataset": labelled.name,
        "labels": list(labelled.labels),
        "notes": labelled.notes,
        "instruments": names,
        "splits_given": labelled.splits_given,
        "validation_share": share or 0,
    }


def prepare_clips(
    source: PathLike,
    out: PathLike,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    synthetic: bool = False,
    overwrite: bool = False,
    validation_share: float | None = None,
    dataset: str | None = None,
    extract: Extract = extract_frames,
    instruments: PathLike | None = None,
    **frames: Any,
) -> RecordsInfo:
    """Writes records and their contact sheet. `frames` are the fields of `ClipSettings`.

    Overwriting replaces only the records' own files. `extract` can wrap `extract_frames`, for
    instance with a cache. Without a `validation_share`, a fifth of a clip manifest's operations
    is held out, and a label table is not split.
    """
    settings = ClipSettings(**frames)
    table = Path(instruments).absolute() if instruments else None
    work, extra = _plan(
        Path(source).absolute(), settings, extract, validation_share, dataset, table, out
    )
    info = write_records(
        out,
        kind=KIND,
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
