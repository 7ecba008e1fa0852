"""A clip manifest, the labels of one's own videos or a benchmark's folder, made into records."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_benchmark, read_instruments, read_labels
from input_pipeline.annotations.tables import NEEDED
from input_pipeline.clips.cutting import Extract, cut_clips, extract_frames, plan_jobs, suitable_fps
from input_pipeline.clips.manifest import read_clips
from input_pipeline.clips.records import FIELDS, FIELDS_WITH_INSTRUMENTS, KIND
from input_pipeline.clips.settings import ClipSettings
from input_pipeline.clips.summary import write_contact_sheet
from input_pipeline.phases.instrument_tables import add_instrument_rows
from input_pipeline.phases.jobs import plan_labelled, store_labelled, videos_of
from input_pipeline.phases.labelled_videos import (
    LabelledSet,
    fps_of_labels,
    read_label_table,
    video_ids,
)
from input_pipeline.phases.sequences import tracks_as_json
from input_pipeline.records.footage import FootageSurvey, Use
from input_pipeline.records.splits import VALIDATION_SHARE, earlier_splits, refuse_shared, some_of
from input_pipeline.records.store import RecordsInfo, read_info
from input_pipeline.records.writer import write_records
from surgical_jax.errors import UserError
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import counted
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.track import INSTRUMENTS

logger = logging.getLogger(__name__)

# The arguments of `write_records` that depend on the kind of source, and what to record of it.
_Plan = tuple[dict[str, Any], dict[str, Any]]


def _plan_clips(
    rows: Sequence[Row],
    frames: dict[str, Any],
    extract: Extract,
    share: float | None,
    out: PathLike,
    footage: Footage,
    survey: FootageSurvey,
) -> _Plan:
    if "start" in rows[0].cells and "end" not in rows[0].cells:
        logger.warning("%s has no end column: clips run to their video's end.", rows[0].source)
    drawn = VALIDATION_SHARE if share is None else share
    clips = read_clips(rows, drawn, earlier_splits(out, drawn), survey.relate)
    refuse_shared(((c.operation, c.split) for its in clips.values() for c in its), survey.same)
    settings = ClipSettings(**frames)
    jobs = plan_jobs(clips, settings, footage.source)
    if "fps" not in frames:
        settings = dataclasses.replace(settings, fps=suitable_fps(jobs, settings.folder_fps))
    return {
        "fields": FIELDS,
        "settings": dataclasses.asdict(settings),
        "jobs": jobs,
        "produce": functools.partial(cut_clips, settings, extract),
        "job_size": lambda job: sum(len(each.clips) for each in job),
        "videos_of": lambda job: [each.path for each in job],
        "unit": "clip",
        "skipped": [],
    }, {
        "content": "clips",
        "splits_given": bool(share) or any(row.has("split") for row in rows),
        "validation_share": drawn,
    }


def _plan(
    source: Path,
    frames: dict[str, Any],
    extract: Extract,
    share: float | None,
    dataset: str | None,
    instruments: Path | None,
    footage: Footage,
    out: PathLike,
    survey: FootageSurvey,
) -> _Plan:
    settings = ClipSettings(**frames)
    instrument_rows: Sequence[Row] = ()
    relate = functools.partial(survey.relate, decode_a_lone_video=True)
    if labelled := read_benchmark(source, dataset):
        if settings.fps != 1:
            raise UserError("Benchmarks are stored at one frame a second. Leave out --fps.")
        if share:
            raise UserError("A benchmark has its own splits. Leave out --validation_share.")
        relate(Use(video.operation, video.path) for video in labelled.videos)
    elif source.suffix.lower() in VIDEO_SUFFIXES:
        raise UserError(f"{source} is a video. Name a table that lists it, with {NEEDED}.")
    else:
        labels = read_labels(source, footage, dataset)
        if share and labels.dataset and any(row.has("split") for row in labels.rows):
            raise UserError("A benchmark has its own splits. Leave out --validation_share.")
        if labels.captioned:
            if instruments:
                raise UserError(
                    f"--instruments goes with phase labels, and {source} has captions. Remove its "
                    "caption column."
                )
            return _plan_clips(labels.rows, frames, extract, share, out, footage, survey)
        earlier, instrument_rows = earlier_splits(out, share or 0), labels.instruments
        if "fps" not in frames:
            fps = fps_of_labels(labels.rows, lambda video: getattr(footage.info(video), "fps", 1))
            settings = dataclasses.replace(settings, fps=fps)
        labelled = read_label_table(
            labels.rows, settings, share or 0, earlier, footage.source, relate
        )
        labelled.name = labels.dataset
        for video in (video for video in labelled.videos if video.path in labels.tracks):
            labelled.tracks[video.name] = own = labels.tracks[video.path]
            for name in own[INSTRUMENTS].labels if INSTRUMENTS in own else ():
                labelled.instruments(name)
        refuse_shared(((video.operation, video.split) for video in labelled.videos), survey.same)
    if instruments:
        instrument_rows = read_instruments(instruments, footage, labelled.labels)
    if instrument_rows:
        add_instrument_rows(labelled, instrument_rows, instruments or source)
    return _plan_operations(labelled, settings, share)


def _plan_operations(labelled: LabelledSet, settings: ClipSettings, share: float | None) -> _Plan:
    names = labelled.instruments.names
    tracks, corrected = (
        labelled.track_names,
        [k for k, x in labelled.tracks.items() if INSTRUMENTS in x],
    )
    known = {*labelled.in_view, *corrected}
    without = dict.fromkeys(v.operation for v in labelled.videos if v.name not in known)
    labelled.notes += [
        f"The track {name} has {counted(len(its.labels), 'label')} "
        f"{'that follow each other' if its.exclusive else 'that may overlap'}, in "
        f"{counted(sum(name in own for own in labelled.tracks.values()), 'video')}."
        for name, its in tracks.items()
    ]
    if names and without:
        labelled.notes.append(f"{some_of(without)}: no instrument labels, so phases only.")
    return {
        "fields": FIELDS_WITH_INSTRUMENTS if names or tracks else FIELDS,
        "settings": dataclasses.asdict(settings),
        "jobs": plan_labelled(labelled, settings.fps),
        "produce": functools.partial(store_labelled, settings),
        "job_size": lambda video: video.frame_count,
        "videos_of": videos_of,
        "unit": "frame",
        "skipped": labelled.skipped,
        "whole_videos": [] if settings.crop else labelled.videos,
    }, {
        "content": "operations",
        "dataset": labelled.name,
        "labels": list(labelled.labels),
        "notes": labelled.notes,
        "instruments": names,
        **({"tracks": tracks_as_json(tracks)} if tracks else {}),
        "splits_given": labelled.splits_given,
        "validation_share": share or 0,
    }


def _earlier_fps(out: PathLike) -> dict[str, float]:
    """Records that were prepared at another rate keep it, so that the same command does nothing."""
    with contextlib.suppress(UserError):
        return {"fps": read_info(out, KIND).settings["fps"]}
    return {}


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
    videos: PathLike | None = None,
    label_fps: float | None = None,
    cases: PathLike = "files",
    **frames: Any,
) -> RecordsInfo:
    """Writes records and their contact sheet, or finishes those that a killed call began.

    Args:
        source: A clip manifest, a table or an export of labels, or a benchmark's folder.
        out: The folder for the records.
        workers: The number of local processes. 1 works in this process.
        scheduler: The address of a Dask cluster to work on, whose workers see the same files.
        synthetic: Whether to mark the records as synthetic data.
        overwrite: Whether to replace the records in `out`. Other files there are kept.
        validation_share: The share of operations to hold out, if the table has no splits. By
            default it is a fifth of a clip manifest's, and labelled videos are not split.
        dataset: The benchmark's name, if `source` holds several.
        extract: Can wrap `extract_frames`, for instance with a cache.
        instruments: A table, or an export's track, of the instruments in view.
        videos: A folder in which to look for the videos.
        label_fps: The frames a second at which labels count, if that is not each video's own rate.
        cases: As for `find_cases`. Labels may then name a case of several files.
        **frames: The fields of `ClipSettings`: `short_side` in pixels, `fps` in stored frames a
            second, `max_frames` in a record, `crop` to the endoscope's picture, and `folder_fps` in
            pictures a second. Without an `fps`, short clips and short labels are stored at more
            than a frame a second.
    """
    frames = frames if overwrite or is_bucket(out) else _earlier_fps(out) | frames
    settings = ClipSettings(**frames)
    table = Path(instruments).absolute() if instruments else None
    footage = Footage(Path(videos).absolute() if videos else None, label_fps, settings.folder_fps)
    footage.group(cases, Path(source).absolute())
    survey = FootageSurvey(footage.source, settings.folder_fps, workers, scheduler)
    work, extra = _plan(
        Path(source).absolute(),
        frames,
        extract,
        validation_share,
        dataset,
        table,
        footage,
        out,
        survey,
    )
    work["skipped"] = list(dict.fromkeys([*footage.skipped, *work["skipped"]]))
    if footage.notes:
        extra["notes"] = [*dict.fromkeys(footage.notes), *extra.get("notes", [])]
    whole_videos = work.pop("whole_videos", ())

    def summarize(records: object, skipped: Sequence[Mapping[str, str]]) -> dict[str, Any]:
        ids = video_ids(whole_videos, {each["source"] for each in skipped}, workers, scheduler)
        return extra | {"footage": survey.marks} | ({"videos": ids} if ids else {})

    info = write_records(
        out,
        kind=KIND,
        workers=workers,
        scheduler=scheduler,
        synthetic=synthetic,
        overwrite=overwrite,
        summarize=summarize,
        **work,
    )
    write_contact_sheet(out)
    return info
