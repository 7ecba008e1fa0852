"""Cuts captioned clips from their videos, reading each video once."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from input_pipeline.clips.manifest import ClipRow
from input_pipeline.clips.records import Clip, to_record
from input_pipeline.clips.settings import ClipSettings, fps_for
from input_pipeline.records.splits import some_of
from input_pipeline.records.store import Record
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.cases.folders import case_or_path
from surgical_jax.media.crop import estimate_crop
from surgical_jax.media.gaps import describe_gaps
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.images import Box, encode_jpeg
from surgical_jax.media.sampling import clip_frame_times
from surgical_jax.media.video import Recording, is_picture, probe
from surgical_jax.tables.quantities import clock_time, counted

Span = tuple[int, int]
Extract = Callable[[Any, Sequence[Span], ClipSettings, Box | None], Iterable[list[bytes]]]
"""Like `extract_frames`. It is given a Path, or a Case where the manifest names one."""

# Short videos and single pictures share a job, and so a shard, until it has this many frames.
_FRAMES_PER_JOB = 300


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    stamp: tuple[int, int]
    clips: Sequence[ClipRow]

    @property
    def video(self) -> Path | Case:
        return case_or_path(self.path)


# A class of its own, so that the repr of a single video, which identifies its job, stays as it was.
@dataclasses.dataclass(frozen=True)
class CaseSource(Source):
    case: Case

    @property
    def video(self) -> Case:
        return self.case


def _source(
    path: Path, rows: Sequence[ClipRow], source_of: Callable[[Path], Path | Case]
) -> Source:
    # A folder whose parts have no order is refused again when it is cut, and so is skipped.
    with contextlib.suppress(UserError):
        if isinstance(case := source_of(path), Case):
            return CaseSource(path, file_stamp(case), rows, case)
    return Source(path, file_stamp(path), rows)


def plan_jobs(
    clips: Mapping[Path, Sequence[ClipRow]],
    settings: ClipSettings,
    source_of: Callable[[Path], Path | Case] = case_or_path,
) -> list[list[Source]]:
    jobs: list[list[Source]] = []
    frames = _FRAMES_PER_JOB
    for path, rows in clips.items():
        if frames >= _FRAMES_PER_JOB:
            jobs.append([])
            frames = 0
        jobs[-1].append(_source(path, rows, source_of))
        frames += len(rows) * (1 if is_picture(path) else settings.max_frames)
    return jobs


def suitable_fps(jobs: Sequence[Sequence[Source]], folder_fps: float) -> float:
    """The rate that gives short clips several frames. The shortest hundredth are strays."""
    sources = [source for job in jobs for source in job if not is_picture(source.path)]
    lengths_ms = []
    for source in sources:
        with contextlib.suppress(UserError, PermissionError):  # Cutting it will say why.
            to_the_end = any(clip.end_ms is None for clip in source.clips)
            duration = probe(source.video, folder_fps).duration_ms if to_the_end else 0
            lengths_ms += [(clip.end_ms or duration) - clip.start_ms for clip in source.clips]
    lengths_ms = sorted(length for length in lengths_ms if length > 0)
    return fps_for(lengths_ms[len(lengths_ms) // 100] / 1000) if lengths_ms else 1.0


def frame_times(span: Span, settings: ClipSettings) -> list[int]:
    return clip_frame_times(*span, settings.fps, settings.max_frames)


def extract_frames(
    video: Path | Case, spans: Sequence[Span], settings: ClipSettings, crop: Box | None
) -> Iterator[list[bytes]]:
    """Each span's JPEGs, with empty bytes for a frame that damage has taken.

    A frame is kept only until the last span that needs it has gone.
    """
    wanted = [frame_times(span, settings) for span in spans]
    uses = collections.Counter(time for times in wanted for time in times)
    order = sorted(uses)
    recording = Recording(video, settings.folder_fps)
    timed = zip(order, recording.frames(order, settings.short_side, crop=crop), strict=True)
    ready: dict[int, bytes] = {}
    with recording.logging_gaps():
        for times in wanted:
            while times[-1] not in ready:
                time, frame = next(timed)
                ready[time] = b"" if frame is None else encode_jpeg(frame)
            yield [ready[time] for time in times]
            for time in times:
                uses[time] -= 1
                if not uses[time]:
                    del ready[time]


def _span_within(clip: ClipRow, duration_ms: int) -> Span | None:
    """A clip may run past the end of its video, if most of it is there."""
    end = clip.end_ms or duration_ms
    if clip.start_ms >= duration_ms or duration_ms - clip.start_ms < (end - clip.start_ms) / 2:
        return None
    return clip.start_ms, min(end, duration_ms)


def _cut_source(
    source: Source, settings: ClipSettings, extract: Extract
) -> Iterator[tuple[str, Record] | Skipped]:
    path, video, written = source.path, source.video, 0
    info, planned = probe(video, settings.folder_fps), []
    duration, missing = info.duration_ms, set[int]()
    for row in source.clips:
        span = (row.start_ms, row.start_ms + 1) if is_picture(path) else _span_within(row, duration)
        if span:
            planned.append((frame_times(span, settings), span, row))
        elif not info.lost_end:
            reason = f"most or all of the clip is past the end of {path} ({clock_time(duration)})."
            yield Skipped(row.where, reason)
    planned.sort(key=lambda plan: plan[0][-1])
    try:
        crop = estimate_crop(video, settings.folder_fps) if settings.crop else None
        frames = extract(video, [span for _, span, _ in planned], settings, crop)
        for (times, (start, end), row), jpegs in zip(planned, frames, strict=True):
            intact = [time for time, jpeg in zip(times, jpegs, strict=True) if jpeg]
            missing.update(set(times) - set(intact))
            if len(intact) < len(times) / 2:  # What is left may not show what the caption says.
                continue
            jpegs = list(filter(None, jpegs))
            labels = [row.label] * len(jpegs) if row.label else []
            texts = row.caption, row.transcript, row.label
            clip = Clip(row.operation, start, end, *texts, jpegs, labels, intact, path.name, crop)
            yield row.split, to_record(clip)
            written += 1
    except UserError as error:
        if not written:
            raise
        lost = len(planned) - written
        yield Skipped(str(path), f"{error} Its last {lost} of {len(planned)} clips are left out.")
    faults = [describe_gaps(path, [info.lost_end])] if info.lost_end else []
    if missing:
        moments = some_of(map(clock_time, sorted(missing)))
        faults.append(f"{path} is damaged, with a gap in place of the frames at {moments}.")
    if faults:
        kept = f"Kept {written:,} of its {counted(len(source.clips), 'clip')}."
        yield Skipped(str(path), " ".join([*faults, kept]))


def cut_clips(
    settings: ClipSettings, extract: Extract, job: Sequence[Source]
) -> Iterator[tuple[str, Record] | Skipped]:
    for source in job:
        try:
            yield from _cut_source(source, settings, extract)
        except (UserError, PermissionError) as error:
            yield Skipped(str(source.path), str(error))
