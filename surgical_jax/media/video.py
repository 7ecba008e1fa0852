"""Frames by their time, from a video file, a folder of numbered frames or one picture.

Time 0 is the first picture. The frame at a time is the one that a player shows then.
"""

import bisect
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.media.decoding.containers import open_video as open_video
from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_jax.media.decoding.layout import END_TOLERANCE_MS, layout_of
from surgical_jax.media.decoding.packets import PacketReader
from surgical_jax.media.decoding.pixels import Converter
from surgical_jax.media.decoding.playback import Playback
from surgical_jax.media.frame_folders import timed_frames
from surgical_jax.media.gaps import Gap, describe_gaps, merged
from surgical_jax.media.images import IMAGE_SUFFIXES, Box, cut_out, read_image, resize_short_side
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
    lost_end: Gap | None = None


def is_picture(source: PathLike) -> bool:
    return Path(source).suffix.lower() in IMAGE_SUFFIXES and not Path(source).is_dir()


def probe(source: PathLike, folder_fps: float = 1.0) -> VideoInfo:
    """Reads the header only, where it can. One picture counts as a second of video."""
    if Path(source).is_dir():
        last_ms = timed_frames(Path(source), folder_fps)[-1][0]
        return VideoInfo(round(last_ms + 1000 / folder_fps), folder_fps)
    if is_picture(source) and Path(source).exists():
        return VideoInfo(1000, 1.0)
    layout = layout_of(Path(source))
    return VideoInfo(
        round(layout.duration_ms), layout.fps, layout.has_audio, layout.origin_ms, layout.lost_end
    )


def _past_the_end(source: PathLike, end_ms: float, time_ms: float) -> UserError:
    return UserError(
        f"{source} ends at {clock_time(end_ms)}, so it has no frame at "
        f"{clock_time(time_ms)}. Check the time, and that the file is complete."
    )


def _folder_frames(folder: Path, times_ms: Iterable[float], fps: float) -> Iterator[_Loader]:
    frames = timed_frames(folder, fps)
    starts = [start for start, _ in frames]
    for time in times_ms:
        if time > starts[-1] + 1000 / fps:
            raise _past_the_end(folder, starts[-1] + 1000 / fps, time)
        path = frames[max(bisect.bisect_right(starts, time + ROUNDING_MS) - 1, 0)][1]
        yield functools.partial(read_image, path)


class Recording:
    """A video file, a folder of numbered frames or one picture, and the gaps found in it."""

    def __init__(self, source: PathLike, folder_fps: float = 1.0) -> None:
        self.source, self.folder_fps = source, folder_fps
        self._gaps: set[Gap] = set()

    @functools.cached_property
    def info(self) -> VideoInfo:
        return probe(self.source, self.folder_fps)

    @property
    def gaps(self) -> list[Gap]:
        """The damage met so far, and a lost end. What a seek passed over has not been checked."""
        return merged(self._gaps)

    def describe_gaps(self) -> str:
        """A sentence for the user, or "" if there are none."""
        return describe_gaps(self.source, self.gaps)

    @contextlib.contextmanager
    def logging_gaps(self) -> Iterator[None]:
        """Warns of the gaps when the block ends, however it ends."""
        try:
            yield
        finally:
            if self._gaps:
                logger.warning("%s", self.describe_gaps())

    def _note_gap(self, start_ms: float, end_ms: float) -> None:
        self._gaps.add(Gap(max(round(start_ms), 0), round(end_ms)))

    def _video_frames(self, times_ms: Iterable[float], hold: bool) -> Iterator[_Loader | None]:
        wanted = np.fromiter(times_ms, float)
        if (np.diff(wanted, prepend=0) < 0).any():
            raise ValueError("Times must be in ascending order, from 0.")
        if not len(wanted):
            return
        with PacketReader(Path(self.source)) as reader:
            if lost_end := reader.layout.lost_end:
                self._gaps.add(lost_end)
            times = wanted.tolist()
            playback, converter = Playback(reader, times, self._note_gap), Converter()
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
        loaders: Iterator[_Loader | None]
        if Path(self.source).is_dir():
            loaders = _folder_frames(Path(self.source), times_ms, self.folder_fps)
        elif is_picture(self.source):
            still = functools.partial(read_image, self.source)
            loaders = (still for _ in times_ms)
        else:
            loaders = self._video_frames(times_ms, hold)
        previous, frame = None, None
        for load in loaders:
            if load is not previous:
                previous = load
                frame = (
                    None if load is None else resize_short_side(cut_out(load(), crop), short_side)
                )
            yield frame

    def frame_at(self, time_ms: float, short_side: int | None = None) -> np.ndarray:
        """One frame. A time in a gap is a UserError."""
        lost_end = self.info.lost_end
        if lost_end and time_ms > lost_end.start_ms:
            raise UserError(f"{describe_gaps(self.source, [lost_end])} Name an earlier time.")
        [frame] = self.frames([time_ms], short_side)
        if frame is None:
            gaps = self.describe_gaps() or f"{self.source} is damaged at {clock_time(time_ms)}."
            raise UserError(f"{gaps} Name another time.")
        return frame


def read_frames(
    source: PathLike,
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
