"""A question manifest or a benchmark's folder -> question records."""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.datasets.cholect50_questions import read_cholect50
from input_pipeline.datasets.endovis18 import read_endovis18
from input_pipeline.datasets.pitvqa import read_pitvqa
from input_pipeline.questions.manifest import read_manifest, use_of
from input_pipeline.questions.pairs import AskedFrame, QuestionSource, vary_wordings
from input_pipeline.questions.premises import with_absent_things
from input_pipeline.questions.records import CLIP_FIELDS, FIELDS, KIND, PAIR_FIELDS
from input_pipeline.questions.summary import count_pairs, write_contact_sheet
from input_pipeline.records.footage import FootageSurvey, Relate, by_names
from input_pipeline.records.splits import VALIDATION_SHARE, earlier_splits, refuse_shared, some_of
from input_pipeline.records.store import Record, RecordsInfo
from input_pipeline.records.writer import Skipped, write_records
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.images import encode_jpeg, read_image, resize_short_side
from surgical_jax.media.question_clips import Clip, read_clip
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike

logger = logging.getLogger(__name__)

_JPEG_QUALITY = 95
_MEASURED_PICTURES = 100
_LEAST_PICTURES_A_JOB = 256
# A job becomes a shard, and a shuffled reader keeps only so many shards open.
_MOST_PICTURE_JOBS = 96


@dataclasses.dataclass(frozen=True)
class _Job:
    """Some pictures, or all the moments or all the clips of one video in the order of time."""

    frames: Sequence[AskedFrame]
    stamps: Sequence[tuple[int, int]]


def prepare_questions(
    source: PathLike,
    out: PathLike,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    synthetic: bool = False,
    overwrite: bool = False,
    short_side: int = 256,
    question_set: str | None = None,
    validation: Sequence[str] = (),
) -> RecordsInfo:
    """Writes the records, or finishes those that a killed call began.

    Args:
        source: A question manifest, or a benchmark's folder.
        out: The folder for the records.
        workers: The number of local processes. 1 works in this process.
        scheduler: The address of a Dask cluster to work on, whose workers see the same files.
        synthetic: Whether to mark the records as synthetic data.
        overwrite: Whether to replace the records in `out`.
        short_side: Larger frames are shrunk to this many pixels on their short side.
        question_set: Which questions, where a download has several. By default, the sentences.
        validation: The operations to hold out, in place of the source's own choice.

    Returns:
        The records' info. Its `extra` has `pairs` by split, `types`, `several_answers`, `dataset`
        and `orphans`, and for pictures that were cut from video frames, `crop` and `cropped_sizes`.
    """
    if short_side < 1:
        raise UserError(f"The short side is {short_side}. Give a number of pixels, such as 256.")
    survey = FootageSurvey(workers=workers, scheduler=scheduler)
    found = read_source(source, question_set, earlier_splits(out, VALIDATION_SHARE), survey.relate)
    origin = {"dataset": found.dataset, "orphans": found.orphans, **_crop_of(found)}
    frames = _hold_out(found.frames, validation, survey.same) if validation else found.frames
    if found.dataset == "manifest":  # A benchmark's splits are as published.
        refuse_shared(((frame.operation, frame.split) for frame in frames), survey.same)
    if found.dataset in ("manifest", "CholecT50"):  # Others' questions are as published, too.
        frames = with_absent_things(frames)
    settings: dict[str, Any] = {"short_side": short_side, "jpeg_quality": _JPEG_QUALITY}
    if held_out := {key: list(w.held_out) for key, w in found.wordings.items() if w.held_out}:
        settings["held_out_wordings"] = held_out
    info = write_records(
        out,
        kind=KIND,
        fields=CLIP_FIELDS if any(frame.end_ms for frame in frames) else FIELDS,
        jobs=_jobs(vary_wordings(frames, found.wordings) if found.wordings else frames),
        produce=functools.partial(_produce, short_side),
        settings=settings,
        workers=workers,
        scheduler=scheduler,
        synthetic=synthetic,
        overwrite=overwrite,
        skipped=found.skipped,
        summarize=lambda records, skipped: (
            origin | count_pairs(records) | {"footage": survey.marks}
        ),
        job_size=lambda job: len(job.frames),
        unit="frame",
        videos_of=lambda job: [job.frames[0].path],
    )
    write_contact_sheet(out)
    return info


def read_source(
    source: PathLike,
    question_set: str | None = None,
    earlier: Mapping[str, str] | None = None,
    relate: Relate = by_names,
) -> QuestionSource:
    source = Path(source).absolute()
    if source.is_dir():
        manifests = [file for file in sorted(source.glob("questions.*")) if file.is_file()]
        benchmark = (
            read_cholect50(source)
            or read_endovis18(source, question_set)
            or read_pitvqa(source, question_set)
        )
        if benchmark:
            hint = f" To use {manifests[0].name} instead, name that file." if manifests else ""
            logger.info("Reading %s as %s.%s", source, benchmark.dataset, hint)
            relate(use_of(each.operation, each.path, each.time_ms) for each in benchmark.frames)
            return benchmark
        if len(manifests) != 1:
            raise UserError(
                f"{source} is not a dataset that is known here. Name a question manifest, or the "
                "folder of PitVQA (QA/video_02/00123.txt and images/), EndoVis18-VQA "
                "(seq_1/vqa/Sentence/) or CholecT50 (labels/VID68.json and videos/)."
            )
        source = manifests[0]
    return read_manifest(source, earlier, relate)


def _crop_of(source: QuestionSource) -> dict[str, Any]:
    """With the sizes of some pictures, by which `ask` tells a cropped frame from a whole one."""
    if source.crop is None:
        return {}
    sizes = set()
    for frame in source.frames[:: max(len(source.frames) // _MEASURED_PICTURES, 1)]:
        with contextlib.suppress(UserError):  # It is listed as skipped when its turn comes.
            sizes.add(Recording(frame.path).frame_at(frame.time_ms or 0).shape[1::-1])
    return {"crop": list(source.crop), "cropped_sizes": sorted(map(list, sizes))} if sizes else {}


def _hold_out(
    frames: Sequence[AskedFrame], validation: Sequence[str], same: Mapping[str, str]
) -> list[AskedFrame]:
    operations = sorted({frame.operation for frame in frames})
    for name in validation:
        if name not in operations:
            raise unknown("operation", name, operations)
    held_out = {same[name] for name in validation}
    if held_out >= set(same.values()):
        logger.warning("Holding out %s leaves nothing to train on.", some_of(validation))

    def split(frame: AskedFrame) -> str:
        if same[frame.operation] in held_out:
            return "validation"
        return "test" if frame.split == "test" else "train"

    return [dataclasses.replace(frame, split=split(frame)) for frame in frames]


def _jobs(frames: Sequence[AskedFrame]) -> list[_Job]:
    pictures: list[AskedFrame] = []
    videos: dict[tuple[str, bool], list[AskedFrame]] = collections.defaultdict(list)
    for frame in frames:
        (pictures if frame.time_ms is None else videos[frame.path, bool(frame.end_ms)]).append(
            frame
        )
    size = max(_LEAST_PICTURES_A_JOB, math.ceil(len(pictures) / _MOST_PICTURE_JOBS))
    batches = [pictures[start : start + size] for start in range(0, len(pictures), size)]
    return [_Job(batch, [file_stamp(frame.path) for frame in batch]) for batch in batches] + [
        _Job(sorted(moments, key=lambda frame: frame.time_ms or 0), [file_stamp(path)])
        for (path, _), moments in videos.items()
    ]


def _produce(short_side: int, job: _Job) -> Iterator[tuple[str, Record] | Skipped]:
    if job.frames[0].time_ms is None:
        for frame in job.frames:
            try:
                yield _record(frame, resize_short_side(read_image(frame.path), short_side))
            except UserError as error:
                yield Skipped(frame.path, str(error))
        return
    path, done = job.frames[0].path, 0
    recording, problem = Recording(path), ""
    if job.frames[0].end_ms:
        for frame in job.frames:
            try:
                clip = read_clip(recording, frame.time_ms or 0, frame.end_ms or 0, short_side)
                yield _clip_record(frame, clip)
            except UserError as error:
                yield Skipped(path, f"{frame.name}: {error}")
        return
    pictures = recording.frames([frame.time_ms or 0 for frame in job.frames], short_side)
    try:
        for frame, picture in zip(job.frames, pictures, strict=True):
            if picture is not None:
                yield _record(frame, picture)
                done += 1
    except UserError as error:
        problem = str(error)
    if problem := f"{recording.describe_gaps()} {problem}".strip():
        lost = len(job.frames) - done
        yield Skipped(path, f"{problem} Frames left out: {lost:,} of {len(job.frames):,}.")


def _record(frame: AskedFrame, picture: np.ndarray) -> tuple[str, Record]:
    return frame.split, {
        "image": encode_jpeg(picture, _JPEG_QUALITY),
        "operation": frame.operation,
        "name": frame.name,
        "clip": [],
        "milliseconds": 0,
        **dict(zip(PAIR_FIELDS, zip(*frame.pairs, strict=True), strict=True)),
    }


def _clip_record(frame: AskedFrame, clip: Clip) -> tuple[str, Record]:
    split, record = _record(frame, clip.frames[len(clip.frames) // 2])
    pictures = [encode_jpeg(picture, _JPEG_QUALITY) for picture in clip.frames]
    return split, record | {"clip": pictures, "milliseconds": round(1000 * clip.seconds)}
