"""Frames by their time, from a video file, a folder of numbered frames or one picture.

Time 0 is the first picture. The frame at a time is the one that a player shows then.
"""

import bisect
import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.media.frame_folders import timed_frames
from surgical_jax.media.images import (
    IMAGE_SUFFIXES,
    Box,
    check_pixels,
    cut_out,
    read_image,
    resize,
    resize_short_side,
)
from surgical_jax.tables.quantities import MAX_SECONDS, clock_time

# Decoding through a shorter gap is cheaper than starting again from a keyframe.
_SEEK_OVER_MS = 15_000
# Containers round their timestamps, Matroska to a millisecond.
_ROUNDING_MS = 0.51
# Headers overstate a duration by a few frames.
_END_TOLERANCE_MS = 500
# Before version 19, PyAV fails on a title that is not UTF-8 unless it is told not to.
_LENIENT_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)


@dataclasses.dataclass(frozen=True)
class VideoInfo:
    """`origin_ms` is the first picture's timestamp in the file: subtract it from the sound's."""

    duration_ms: int
    fps: float
    has_audio: bool = False
    origin_ms: float = 0.0


class _Frame(NamedTuple):
    start_ms: float
    end_ms: float
    pixels: Callable[[], np.ndarray]


def is_picture(source: PathLike) -> bool:
    return Path(source).suffix.lower() in IMAGE_SUFFIXES and not Path(source).is_dir()


@contextlib.contextmanager
def open_video(path: PathLike) -> Iterator[tuple[Any, Any]]:
    """PyAV's container and its picture stream. Whatever goes wrong becomes a UserError."""
    if not Path(path).is_file():
        raise UserError(f"{path} {'is not a file' if Path(path).exists() else 'does not exist'}.")
    try:
        # A playlist must not make FFmpeg fetch anything, nor a colon in a name pick a protocol.
        with av.open(
            f"file:{Path(path).absolute()}",
            container_options={"protocol_whitelist": "file"},
            **_LENIENT_METADATA,
        ) as container:
            cover = av.stream.Disposition.attached_pic
            streams = [each for each in container.streams.video if not each.disposition & cover]
            if not streams or container.format.name == "tty":
                raise UserError(f"{path} has no video stream. Export or download it again.")
            if streams[0].codec_context is None:
                raise UserError(f"{path} has an unknown codec. Convert it to H.264.")
            check_pixels(streams[0].width, streams[0].height, path)
            yield container, streams[0]
    except av.FFmpegError as error:
        raise UserError(
            f"{path} is damaged or not a video ({error.strerror}). Export or download it again."
        ) from error


def _tick_ms(stream: Any) -> float:
    return float(stream.time_base * 1000)


def _fps(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)


def _measure_duration_ms(container: Any, stream: Any) -> float:
    """From the packets, for formats whose header does not say how long the picture lasts."""
    if container.duration and stream.start_time is not None:
        with contextlib.suppress(av.FFmpegError):
            container.seek(max(container.duration - 10 * av.time_base, 0))
    end, step = 0.0, 1000 / _fps(stream)
    for packet in container.demux(stream):
        if packet.pts is not None:
            length = (packet.duration or 0) * _tick_ms(stream) or step
            end = max(end, (packet.pts - (stream.start_time or 0)) * _tick_ms(stream) + length)
        elif packet.size:
            end += step
    return end


def probe(source: PathLike, folder_fps: float = 1.0) -> VideoInfo:
    """Reads the header only, where it can. One picture counts as a second of video."""
    if Path(source).is_dir():
        last_ms = timed_frames(Path(source), folder_fps)[-1][0]
        return VideoInfo(round(last_ms + 1000 / folder_fps), folder_fps)
    if is_picture(source) and Path(source).exists():
        return VideoInfo(1000, 1.0)
    with open_video(source) as (container, stream):
        # ASF gives each stream the whole file's duration, and MPEG-PS only an estimate.
        stated = stream.duration if container.format.name not in ("asf", "mpeg") else None
        duration = stated * _tick_ms(stream) if stated else _measure_duration_ms(container, stream)
        if not 0 < duration <= MAX_SECONDS * 1000:
            raise UserError(f"{source} has no playable video. Export or download it again.")
        origin = (stream.start_time or 0) * _tick_ms(stream)
        return VideoInfo(round(duration), _fps(stream), bool(container.streams.audio), origin)


def _packets(container: Any, stream: Any, times_ms: np.ndarray) -> Iterator[Any]:
    """Tells an H.264 decoder to drop frames that nothing refers to and no wanted time shows."""
    can_drop = stream.codec_context.name == "h264" and container.format.name != "avi"
    tick, recent = _tick_ms(stream), collections.deque[float](maxlen=16)
    for packet in container.demux(stream):
        if can_drop and packet.pts is not None:
            start = (packet.pts - (stream.start_time or 0)) * tick - _ROUNDING_MS
            # A B-frame is stored after one that is shown later, which bounds its time on screen.
            end = min((later for later in recent if later > start), default=None)
            unseen = end is not None and times_ms.searchsorted(start) == times_ms.searchsorted(end)
            stream.codec_context.skip_frame = "NONREF" if unseen else "DEFAULT"
            recent.append(start)
        elif can_drop:
            stream.codec_context.skip_frame = "DEFAULT"
        yield packet


def _stamped_frames(packets: Iterable[Any], is_avi: bool) -> Iterator[tuple[int | None, Any]]:
    started, first_dts, delay = False, None, None
    for packet in packets:
        first_dts = packet.dts if first_dts is None else first_dts
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if started:
                raise
            continue  # A capture may begin between two keyframes.
        for frame in frames:
            started, stamp = True, frame.dts if is_avi else frame.pts
            if is_avi and stamp is not None:
                # AVI stores decoding order only, and the decoder runs some frames behind.
                delay = stamp - first_dts if delay is None else delay
                stamp -= delay
            yield stamp, frame


def _decode(path: PathLike, from_ms: float, times_ms: np.ndarray) -> Generator[_Frame, None, None]:
    """Frames from about `from_ms`, or none if the file cannot start there."""
    with open_video(path) as (container, stream):
        stream.thread_type = "AUTO"
        tick, origin, step = _tick_ms(stream), stream.start_time or 0, 1000 / _fps(stream)
        aspect = float(stream.sample_aspect_ratio or 1)
        if from_ms and container.format.name == "mpeg":
            return  # After a seek, MPEG-PS can be a frame out.
        if from_ms:
            try:
                container.seek(origin + int(from_ms / tick), stream=stream)
            except av.FFmpegError:
                return
        time, packets = None, _packets(container, stream, times_ms)
        try:
            for stamp, frame in _stamped_frames(packets, container.format.name == "avi"):
                if stamp is not None:
                    time = (stamp - origin) * tick
                elif time is None and from_ms:
                    return
                else:
                    time = 0.0 if time is None else time + step
                end = time + max((frame.duration or 0) * tick, step)
                yield _Frame(time, end, functools.partial(_pixels, frame, aspect))
        except av.InvalidDataError as error:
            last = clock_time(max(time or 0, 0))
            raise UserError(
                f"{path} is damaged after {last}. Export or download it again."
            ) from error


def _pixels(frame: Any, aspect: float) -> np.ndarray:
    image = frame.to_ndarray(format="rgb24")
    if 0.2 < aspect < 5:
        image = resize(image, round(frame.width * aspect), frame.height)
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


def _past_the_end(source: PathLike, end_ms: float, time_ms: float) -> UserError:
    return UserError(
        f"{source} ends at {clock_time(end_ms)}, so it has no frame at "
        f"{clock_time(time_ms)}. Check the time, and that the file is complete."
    )


def _video_frames(path: PathLike, times_ms: Iterable[float]) -> Iterator[Callable[[], Any]]:
    frames = shown = upcoming = None
    can_seek, wanted = True, np.fromiter(times_ms, float)
    if (np.diff(wanted, prepend=0) < 0).any():
        raise ValueError("Times must be in ascending order, from 0.")
    with contextlib.ExitStack() as stack:

        def start_at(time: float) -> tuple[Any, Any]:
            stack.close()
            decoded = stack.enter_context(contextlib.closing(_decode(path, time, wanted)))
            return decoded, next(decoded, None)

        for time in map(float, wanted):
            position = shown.start_ms if shown else 0.0
            if can_seek and time - position > _SEEK_OVER_MS and (frames is None or upcoming):
                frames, shown = start_at(time)
                if shown is None or shown.start_ms > time + _ROUNDING_MS:
                    # This file's index is inexact or missing.
                    frames, can_seek = None, False
                else:
                    can_seek, upcoming = shown.start_ms >= position, next(frames, None)
            if frames is None:
                frames, shown = start_at(0)
                upcoming = next(frames, None)
            if shown is None:
                raise UserError(f"{path} has no playable video. Export or download it again.")
            while upcoming and upcoming.start_ms <= time + _ROUNDING_MS:
                shown, upcoming = upcoming, next(frames, None)
            if upcoming is None and time > shown.end_ms + _END_TOLERANCE_MS:
                raise _past_the_end(path, shown.end_ms, time)
            yield shown.pixels


def _folder_frames(
    folder: Path, times_ms: Iterable[float], fps: float
) -> Iterator[Callable[[], Any]]:
    frames = timed_frames(folder, fps)
    starts = [start for start, _ in frames]
    for time in times_ms:
        if time > starts[-1] + 1000 / fps:
            raise _past_the_end(folder, starts[-1] + 1000 / fps, time)
        path = frames[max(bisect.bisect_right(starts, time + _ROUNDING_MS) - 1, 0)][1]
        yield functools.partial(read_image, path)


def read_frames(
    source: PathLike,
    times_ms: Iterable[float],
    short_side: int | None = None,
    *,
    crop: Box | None = None,
    folder_fps: float = 1.0,
) -> Iterator[np.ndarray]:
    """An upright uint8 frame for each of the ascending times, in one pass and flat memory.

    `crop` is (left, top, right, bottom) in fractions of the frame. A damaged file, or a time past
    its end, raises a UserError after the good frames.
    """
    loaders: Iterator[Callable[[], Any]]
    if Path(source).is_dir():
        loaders = _folder_frames(Path(source), times_ms, folder_fps)
    elif is_picture(source):
        still = functools.partial(read_image, source)
        loaders = (still for _ in times_ms)
    else:
        loaders = _video_frames(source, times_ms)
    previous, frame = None, np.empty(0)
    for load in loaders:
        if load is not previous:
            previous, frame = load, resize_short_side(cut_out(load(), crop), short_side)
        yield frame
