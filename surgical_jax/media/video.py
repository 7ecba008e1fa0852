"""Frames by their time, from a video, consecutive videos, a folder of frames or one picture.

Time 0 is the first picture. The frame at a time is the one that a player shows then.
"""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_jax.media.decoding.layout import END_TOLERANCE_MS, layout_of
from surgical_jax.media.decoding.packets import PacketReader, keyframe_times
from surgical_jax.media.decoding.pixels import Converter
from surgical_jax.media.decoding.playback import Playback
from surgical_jax.media.frame_folders import timed_frames
from surgical_jax.media.gaps import DAMAGED, describe_gaps, gap_of, merged_gaps
from surgical_jax.media.images import IMAGE_SUFFIXES, Box, cut_out, read_image, resize_short_side
from surgical_jax.media.parts import PlacedFile, lay_end_to_end, part_at
from surgical_jax.media.sources import VideoSource, parts_of
from surgical_jax.media.spans import Segment
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.quantities import clock_time

logger = logging.getLogger(__name__)

# Gives a frame's pixels when called, so that a frame that is wanted twice is converted once.
_Loader = Callable[[], np.ndarray]


@dataclasses.dataclass(frozen=True)
class VideoInfo:
    """`origin_ms` is the first picture's timestamp in the file.

    A file that was cut off lasts until the cut, and `lost_end` is the rest that its header states.
    """

    duration_ms: int
    fps: float
    has_audio: bool = False
    origin_ms: float = 0.0
    lost_end: Segment | None = None

    @property
    def stated_ms(self) -> int:
        """Its length with any end that was cut off."""
        return round(1000 * self.lost_end.end) if self.lost_end else self.duration_ms


def _shifted(gap: Segment, by_ms: int) -> Segment:
    return gap_of(1000 * gap.start + by_ms, 1000 * gap.end + by_ms, gap.label)


def is_picture(source: VideoSource) -> bool:
    path, *others = parts_of(source)
    return not others and path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def probe(source: VideoSource, folder_fps: float = 1.0) -> VideoInfo:
    """Reads the headers only, where it can. One picture counts as a second of video."""
    return Recording(source, folder_fps).info


def _probe_part(source: Path, folder_fps: float) -> VideoInfo:
    if source.is_dir():
        last_ms = timed_frames(source, folder_fps)[-1][0]
        return VideoInfo(round(last_ms + 1000 / folder_fps), folder_fps)
    if is_picture(source) and source.exists():
        return VideoInfo(1000, 1.0)
    layout = layout_of(source)
    return VideoInfo(
        round(layout.duration_ms), layout.fps, layout.has_audio, layout.origin_ms, layout.lost_end
    )


def _past_the_end(source: object, end_ms: float, time_ms: float) -> UserError:
    return UserError(
        f"{source} ends at {clock_time(end_ms)}, so it has no frame at "
        f"{clock_time(time_ms)}. Check the time, and that the file is complete."
    )


def _ascending(times_ms: Iterable[float]) -> list[float]:
    wanted = np.fromiter(times_ms, float)
    if (np.diff(wanted, prepend=0) < 0).any():
        raise ValueError("Times must be in ascending order, from 0.")
    return wanted.tolist()


def _folder_frames(folder: Path, times_ms: Iterable[float], fps: float) -> Iterator[_Loader]:
    frames = timed_frames(folder, fps)
    starts = [start for start, _ in frames]
    for time in times_ms:
        if time > starts[-1] + 1000 / fps:
            raise _past_the_end(folder, starts[-1] + 1000 / fps, time)
        path = frames[max(bisect.bisect_right(starts, time + ROUNDING_MS) - 1, 0)][1]
        yield functools.partial(read_image, path)


class Recording:
    """A video file, a folder of numbered frames or one picture, and the gaps found in it.

    Given a `Case` or a list of paths, it reads them one after the other on one time line. They
    may differ in size, codec and rate, and each frame comes at its own part's size. With
    `squashed_to`, a video's frames come as squares of that side, which is far quicker.
    """

    def __init__(
        self, source: VideoSource, folder_fps: float = 1.0, squashed_to: int | None = None
    ) -> None:
        self.paths, self.folder_fps, self._side = parts_of(source), folder_fps, squashed_to
        self._path, self._gaps = self.paths[0], set[Segment]()
        note_source(self._path)
        several = self.paths if len(self.paths) > 1 else ()
        self._parts = [Recording(path, folder_fps, squashed_to) for path in several]
        self.source = source if several or isinstance(source, str) else self._path

    def _part_info(self, index: int) -> VideoInfo:
        try:
            return self._parts[index].info
        except UserError as error:
            raise UserError(
                f"Part {index + 1} of {len(self._parts)} of {self.source} cannot be read, so the "
                f"case's length and later times are unknown. {error}"
            ) from error

    @functools.cached_property
    def spans(self) -> list[PlacedFile]:
        """Where each file lies on the time line."""
        infos = [self._part_info(index) for index in range(len(self._parts))] or [self.info]
        lengths = [each.stated_ms for each in infos]
        return lay_end_to_end(self.paths, [*lengths[:-1], infos[-1].duration_ms])

    @functools.cached_property
    def info(self) -> VideoInfo:
        """Of several parts, `fps` and `origin_ms` are the first one's."""
        if not self._parts:
            return _probe_part(self._path, self.folder_fps)
        last, infos = self.spans[-1], [part.info for part in self._parts]
        lost_end = infos[-1].lost_end and _shifted(infos[-1].lost_end, last.start_ms)
        has_audio = any(info.has_audio for info in infos)
        return VideoInfo(last.end_ms, infos[0].fps, has_audio, infos[0].origin_ms, lost_end)

    @property
    def gaps(self) -> list[Segment]:
        """The damage met so far, and a lost end. What a seek passed over has not been checked."""
        found = list(self._gaps)
        # Until the parts have been laid out, nothing has been met, and asking must not fail.
        for part, span in zip(self._parts, vars(self).get("spans", ()), strict=False):
            its_gaps = [
                _shifted(gap, span.start_ms) for gap in (*part.gaps, part.info.lost_end) if gap
            ]
            is_last = part is self._parts[-1]
            found += [gap if is_last else gap._replace(label=DAMAGED) for gap in its_gaps]
        return merged_gaps(found)

    @functools.cached_property
    def keyframes_ms(self) -> np.ndarray:
        """Where a frame needs no other to be decoded, as far as is known. None in a folder."""
        if self._parts:
            placed = zip(self._parts, self.spans, strict=True)
            return np.concatenate([part.keyframes_ms + span.start_ms for part, span in placed])
        is_video = self._path.is_file() and not is_picture(self._path)
        return np.array(keyframe_times(self._path) if is_video else [], float)

    def describe_gaps(self) -> str:
        """A sentence for the user, and one for each damaged part, or "" if there are no gaps."""
        sentences = [
            describe_gaps(self.source, self.gaps),
            *map(Recording.describe_gaps, self._parts),
        ]
        return " ".join(filter(None, sentences))

    @contextlib.contextmanager
    def logging_gaps(self) -> Iterator[None]:
        """Warns of the gaps when the block ends, however it ends."""
        try:
            yield
        finally:
            if self.gaps:
                logger.warning("%s", self.describe_gaps())

    def _note_gap(self, start_ms: float, end_ms: float) -> None:
        self._gaps.add(gap_of(start_ms, end_ms))

    def _video_frames(self, times_ms: Iterable[float], hold: bool) -> Iterator[_Loader | None]:
        if not (times := _ascending(times_ms)):
            return
        with PacketReader(self._path) as reader:
            if lost_end := reader.layout.lost_end:
                self._gaps.add(lost_end)
            playback, converter = Playback(reader, times, self._note_gap), Converter(self._side)
            previous, load = None, None
            for time in times:
                frame = playback.frame_at(time)
                if time > playback.end_ms + (ROUNDING_MS if lost_end else END_TOLERANCE_MS):
                    raise _past_the_end(self.source, playback.end_ms, time)
                if frame.data is None:
                    stand_in = playback.nearest_intact_frame()
                    if stand_in is None:
                        raise UserError(
                            f"{self.source} has no playable video. Export or download it again."
                        )
                    if not hold:
                        yield None
                        continue
                    frame = stand_in
                if frame is not previous:
                    aspect = reader.pixel_aspect(frame.pixel_aspect)
                    previous, load = frame, functools.partial(converter.picture, frame.data, aspect)
                yield load

    def _joined_frames(self, times_ms: Iterable[float], hold: bool) -> Iterator[_Loader | None]:
        times, last = _ascending(times_ms), len(self.spans) - 1
        for index, its_times in itertools.groupby(times, functools.partial(part_at, self.spans)):
            part, span = self._parts[index], self.spans[index]
            local, length = [time - span.start_ms for time in its_times], part.info.duration_ms
            if index == last and local[-1] > length + END_TOLERANCE_MS * (not part.info.lost_end):
                raise _past_the_end(self.source, self.info.duration_ms, span.start_ms + local[-1])
            # What a cut has taken from an earlier part is a gap, so that later times stay right.
            kept = len(local) if hold or index == last else bisect.bisect_left(local, length)
            yield from part._loaders([min(time, length - 1) for time in local[:kept]], hold)
            yield from [None] * (len(local) - kept)

    def _loaders(self, times_ms: Iterable[float], hold: bool) -> Iterator[_Loader | None]:
        if self._parts:
            return self._joined_frames(times_ms, hold)
        if self._path.is_dir():
            return _folder_frames(self._path, times_ms, self.folder_fps)
        if is_picture(self._path):
            still = functools.partial(read_image, self._path)
            return (still for _ in times_ms)
        return self._video_frames(times_ms, hold)

    def frames(
        self,
        times_ms: Iterable[float],
        short_side: int | None = None,
        *,
        crop: Box | None = None,
        hold: bool = False,
    ) -> Iterator[np.ndarray | None]:
        """An upright uint8 frame for each of the ascending times, in one pass and flat memory.

        A time in a gap gives None, or with `hold` the last intact frame, as in a player. `crop` is
        (left, top, right, bottom) in fractions of the frame. A time past the end is a UserError.
        """
        previous, frame = None, None
        for load in self._loaders(times_ms, hold):
            if load is not previous:
                previous = load
                frame = (
                    None if load is None else resize_short_side(cut_out(load(), crop), short_side)
                )
            yield frame

    def frame_at(self, time_ms: float, short_side: int | None = None) -> np.ndarray:
        """One frame. A time in a gap is a UserError."""
        lost_end = self.info.lost_end
        if lost_end and time_ms / 1000 > lost_end.start:
            raise UserError(f"{describe_gaps(self.source, [lost_end])} Name an earlier time.")
        [frame] = self.frames([time_ms], short_side)
        if frame is None:
            gaps = self.describe_gaps() or f"{self.source} is damaged at {clock_time(time_ms)}."
            raise UserError(f"{gaps} Name another time.")
        return frame


def read_frames(
    source: VideoSource,
    times_ms: Iterable[float],
    short_side: int | None = None,
    *,
    crop: Box | None = None,
    folder_fps: float = 1.0,
) -> Iterator[np.ndarray]:
    """`Recording.frames` as a player shows them: a gap is logged, and holds the frame before."""
    recording = Recording(source, folder_fps)
    with recording.logging_gaps():
        for frame in recording.frames(times_ms, short_side, crop=crop, hold=True):
            assert frame is not None
            yield frame
