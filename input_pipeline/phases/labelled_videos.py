"""Videos with a label for each stretch of time, stored whole as consecutive records."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.clips.manifest import default_operations, read_span
from input_pipeline.clips.records import Clip, to_record
from input_pipeline.clips.settings import ClipSettings, fps_for
from input_pipeline.phases.instruments import NOT_LABELLED, InstrumentNames, InView
from input_pipeline.records.footage import Relate, Use, by_names
from input_pipeline.records.splits import assign_splits, read_split, some_of
from input_pipeline.records.store import Record
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.media.cases import Case
from surgical_jax.media.cases.folders import case_or_path
from surgical_jax.media.crop import estimate_crop
from surgical_jax.media.frame_folders import numbered_frames
from surgical_jax.media.identity import VideoId, file_stamp
from surgical_jax.media.images import Box, cut_out, encode_jpeg, read_image, resize_short_side
from surgical_jax.media.sources import parts_of
from surgical_jax.media.video import Recording, is_picture, probe
from surgical_jax.tables.labels import FirstSpelling, label_as_text
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.rows import Row
from surgical_jax.timeline.track import INSTRUMENTS, Track, TrackNames

_MANY = 20


class Stretch(NamedTuple):
    """Frames `first` up to `stop`, counted from 0 at the rate at which they are stored."""

    first: int
    stop: int
    label: str


@dataclasses.dataclass(frozen=True)
class LabelledVideo:
    """`first_picture` is set for a benchmark's frame folder: the number of its frame 0."""

    name: str
    operation: str
    split: str
    path: Path
    stamp: tuple[int, int]
    stretches: Sequence[Stretch]
    first_picture: int | None = None

    @property
    def frame_count(self) -> int:
        return sum(stretch.stop - stretch.first for stretch in self.stretches)

    @property
    def source(self) -> Path | Case:
        return self.path


# A class of its own, so that the repr of a single video, which identifies its job, stays as it was.
@dataclasses.dataclass(frozen=True)
class LabelledCase(LabelledVideo):
    parts: tuple[Path, ...] = ()

    @property
    def source(self) -> Case:
        return Case(self.name, self.parts, self.path)


@dataclasses.dataclass
class LabelledSet:
    """What a reader found. `notes` are remarks for the user, and `labels` the classes in order.

    `in_view`, `picture_times` and the further `tracks` are by the name of a video. A single picture
    counts as one.
    """

    name: str
    labels: Sequence[str]
    videos: list[LabelledVideo] = dataclasses.field(default_factory=list)
    skipped: list[Skipped] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    splits_given: bool = True
    instruments: InstrumentNames = dataclasses.field(default_factory=InstrumentNames)
    in_view: dict[str, list[InView]] = dataclasses.field(default_factory=dict)
    picture_times: dict[str, int] = dataclasses.field(default_factory=dict)
    tracks: dict[str, dict[str, Track]] = dataclasses.field(default_factory=dict)

    @property
    def track_names(self) -> dict[str, TrackNames]:
        """Corrected instruments are among `tracks`, and are no further track."""
        named = {k: x.names for its in self.tracks.values() for k, x in its.items()}
        return {name: its for name, its in named.items() if name != INSTRUMENTS}


def stretches_of(labels: Mapping[int, str]) -> list[Stretch]:
    """The runs of consecutive frames with one label."""
    stretches: list[Stretch] = []
    for frame, label in sorted(labels.items()):
        if stretches and stretches[-1][1:] == (frame, label):
            stretches[-1] = stretches[-1]._replace(stop=frame + 1)
        else:
            stretches.append(Stretch(frame, frame + 1, label))
    return stretches


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, with as many of its folders as it takes to tell them apart."""
    for depth in range(max(len(path.parts) for path in paths)):
        names = ["-".join([*path.parts[-1 - depth : -1], path.stem]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.stem}-{number}" for number, path in enumerate(paths, 1)]


def in_time_order(rows: Sequence[Row]) -> list[tuple[int, int | None, Row]]:
    """A row with no end lasts until the next one starts."""
    spans = sorted(((*read_span(row), row) for row in rows), key=lambda span: span[0])
    for index, ((start, end, row), (next_start, _, other)) in enumerate(itertools.pairwise(spans)):
        if (end or start + 1) > next_start:
            raise UserError(
                f"{other.where} starts at {clock_time(next_start)}, before {row.position} ends. "
                "Each moment can have one label only."
            )
        spans[index] = start, end or next_start, row
    return spans


def fps_of_labels(rows: Iterable[Row], rate_of: Callable[[Path], float]) -> float:
    """The rate that gives a stretch of the usual length several frames, if the videos have them."""
    by_video, lengths_ms = collections.defaultdict(list), []
    for row in rows:
        by_video[row.path("video")].append(row)
    videos = [video for video in by_video if not is_picture(video)]
    for spans in (in_time_order(by_video[video]) for video in videos):
        for label, run in itertools.groupby(spans, lambda span: span[2].text("label")):
            starts, ends, _ = zip(*run, strict=True)
            lengths_ms += [ends[-1] - starts[0]] if label and ends[-1] else []
    if not lengths_ms:
        return 1.0
    # No model learns motion from a few stretches. They need only not be missed.
    wanted = fps_for(float(np.median(lengths_ms)) / (1000 if len(lengths_ms) >= _MANY else 125))
    return (
        wanted if wanted == 1 else float(np.clip(math.floor(max(map(rate_of, videos))), 1, wanted))
    )


def _label_frames(
    name: str, spans: Sequence[tuple[int, int | None, Row]], duration: int, fps: float
) -> tuple[list[Stretch], list[str]]:
    def frame_from(time_ms: int) -> int:
        """Times are rounded to a millisecond: at 30 a second, frame 11 starts at 367."""
        return math.ceil((min(time_ms, duration) - 0.5) * fps / 1000 - 1e-6)

    stretches = [
        Stretch(frame_from(start), frame_from(end or duration), row.text("label"))
        for start, end, row in spans
        if row.has("label")
    ]
    bounds = [0, *(edge for stretch in stretches for edge in stretch[:2]), frame_from(duration)]
    gaps = [
        f"{clock_time(first * 1000 / fps)} to {clock_time(stop * 1000 / fps)}"
        for first, stop in zip(bounds[::2], bounds[1::2], strict=True)
        if stop > first
    ]
    notes = [f"{name} has no label for {some_of(gaps)}: left out."] if gaps else []
    if late := [row.position for start, end, row in spans if (end or start) > duration + 1000]:
        notes.append(f"{name} ends at {clock_time(duration)}, before {some_of(late)} does.")
    return [stretch for stretch in stretches if stretch.stop > stretch.first], notes


def _read_instrument_cells(found: LabelledSet, rows: Mapping[str, Sequence[Row]]) -> None:
    """A blank cell means that none is in view, unless all of its operation's cells are blank."""
    labelled = {
        video.operation
        for video in found.videos
        if any(
            row.has("instruments") or row.cells.get("instruments") == [] for row in rows[video.name]
        )
    }
    for video in found.videos:
        if video.operation in labelled:
            found.in_view[video.name] = [
                InView(start, end, name)
                for start, end, row in in_time_order(rows[video.name])
                for name in found.instruments.in_cell(row, "instruments")
                or ["" if row.cells.get("instruments") is not None else NOT_LABELLED]
            ]


def read_label_table(
    rows: Iterable[Row],
    settings: ClipSettings,
    validation_share: float = 0,
    earlier_splits: Mapping[str, str] | None = None,
    source_of: Callable[[Path], Path | Case] = case_or_path,
    relate: Relate = by_names,
) -> LabelledSet:
    """One's own videos or pictures, from a table of video, start, end and label.

    With no split column and a `validation_share` of 0, everything goes to test. `source_of` gives
    the case for a path that stands for one.
    """
    by_video: dict[Path, list[Row]] = {}
    labels, spelling = dict[str, None](), FirstSpelling()
    for row in rows:
        label = spelling(row.text("label"))
        labels[label] = None
        row = dataclasses.replace(row, cells={**row.cells, "label": label})
        by_video.setdefault(row.path("video"), []).append(row)
    stated, operation_name = {}, FirstSpelling()
    unnamed = (p for p, its in by_video.items() if not any(row.has("operation") for row in its))
    by_default = default_operations(unnamed)
    for path, its_rows in by_video.items():
        operations = {operation_name(row.text("operation")) for row in its_rows} - {""}
        splits = {read_split(row) for row in its_rows} - {""}
        if len(operations) > 1 or len(splits) > 1:
            raise UserError(
                f"{its_rows[0].where}: the rows of {path.name} name several operations or splits. "
                "A labelled video belongs to one of each."
            )
        stated[path] = min(operations or {by_default[path]}), min(splits or {""})
    given = bool(validation_share) or any(split for _, split in stated.values())
    same = relate(Use(operation, path) for path, (operation, _) in stated.items())
    defaults = (
        assign_splits(stated.values(), validation_share, 0, earlier_splits, same) if given else {}
    )
    found = LabelledSet("", list(filter(None, labels)), splits_given=given)
    names = distinct_names(list(by_video))
    for name, (path, its_rows) in zip(names, by_video.items(), strict=True):
        spans = in_time_order(its_rows)
        try:
            source = source_of(path)
            duration = probe(source, settings.folder_fps).duration_ms
        except UserError as error:
            found.skipped.append(Skipped(str(path), str(error)))
            continue
        stretches, notes = _label_frames(name, spans, duration, settings.fps)
        if not stretches:
            reason = f"No row gives a label to any of its {clock_time(duration)}."
            found.skipped.append(Skipped(str(path), reason))
            continue
        operation, split = stated[path]
        split = split or defaults.get(operation, "test")
        fields = name, operation, split, path, file_stamp(source), stretches
        if isinstance(source, Case):
            found.videos.append(LabelledCase(*fields, parts=source.parts))
            spans_of_parts = Recording(source, settings.folder_fps).spans
            notes += [part.warning for part in spans_of_parts if part.warning]
        else:
            found.videos.append(LabelledVideo(*fields))
        found.notes += notes
        # A frame number says nothing of a picture's time, since there is no video to give a rate.
        if (
            is_picture(path)
            and its_rows[0].has("time")
            and "frames" not in its_rows[0].units.values()
        ):
            found.picture_times[name] = its_rows[0].milliseconds("time")
    _read_instrument_cells(found, dict(zip(names, by_video.values(), strict=True)))
    return found


def _frames(
    video: LabelledVideo, recording: Recording, settings: ClipSettings, crop: Box | None
) -> Iterator[np.ndarray | Skipped | None]:
    numbers = (n for stretch in video.stretches for n in range(stretch.first, stretch.stop))
    if video.first_picture is None:
        times = (round(number * 1000 / settings.fps) for number in numbers)
        yield from recording.frames(times, settings.short_side, crop=crop)
        return
    pictures = numbered_frames(video.path)
    for number in numbers:
        path = pictures[number + video.first_picture]
        try:
            yield resize_short_side(cut_out(read_image(path), crop), settings.short_side)
        except UserError as error:
            yield Skipped(str(path), str(error))


def store_video(
    settings: ClipSettings, video: LabelledVideo
) -> Iterator[tuple[str, Record] | Skipped]:
    """A record never spans two labels, so its label can serve as its caption."""
    step, recording = 1000 / settings.fps, Recording(video.source, settings.folder_fps)
    try:
        crop = estimate_crop(video.source, settings.folder_fps) if settings.crop else None
        frames = _frames(video, recording, settings, crop)
        for first, stop, label in video.stretches:
            for start in range(first, stop, settings.max_frames):
                jpegs = {}
                for number in range(start, min(start + settings.max_frames, stop)):
                    frame = next(frames)
                    if isinstance(frame, Skipped):
                        yield frame
                    elif frame is not None:
                        jpegs[round(number * step)] = encode_jpeg(frame)
                if jpegs:
                    clip = Clip(
                        operation=video.operation,
                        start_ms=min(jpegs),
                        end_ms=round(max(jpegs) + step),
                        caption=label_as_text(label),
                        label=label,
                        frames=list(jpegs.values()),
                        frame_labels=[label] * len(jpegs),
                        frame_times_ms=list(jpegs),
                        video=video.name,
                        crop=crop,
                    )
                    yield video.split, to_record(clip)
    except UserError as error:
        yield Skipped(str(video.path), str(error))
    if gaps := recording.describe_gaps():
        yield Skipped(str(video.path), f"{gaps} Its other frames are kept.")


def video_ids(
    videos: Sequence[LabelledVideo], damaged: Container[str], workers: int, scheduler: str | None
) -> dict[str, Any]:
    """By name, the `VideoId` of each video whose stored frames are those that `phases` would read.

    So it can reuse what `fit` computes from them. It must meet a video's damage for itself.
    """
    usable = [
        video
        for video in videos
        if all(map(Path.is_file, parts_of(video.source)))
        and not (is_picture(video.source) or str(video.path) in damaged)
    ]
    found = map_jobs(VideoId.of, [v.source for v in usable], workers=workers, scheduler=scheduler)
    return {
        video.name: dataclasses.asdict(its_id)
        for video, its_id in zip(usable, found, strict=True)
        if tuple(its_id.stamp[:2]) == video.stamp
    }
