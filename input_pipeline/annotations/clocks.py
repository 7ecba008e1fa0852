"""The clocks that labels are made on, and how each is brought to the video's.

The video's clock is in milliseconds from its first picture, and tables of times are on it already.

- A decoder numbers the frames that it can decode, whenever they are shown: CVAT, and tables.
- A player counts from the start of the file, which may be sound: ELAN, BORIS and Label Studio.
- A timecode starts where the file says.

Labels that do not fit their video were made on yet another clock, and are refused.
"""

import collections
import contextlib
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import av
import numpy as np

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation, Found
from input_pipeline.records.splits import some_of
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.decoding.containers import open_video
from surgical_jax.media.decoding.packets import PacketReader
from surgical_jax.media.frame_folders import numbered_frames
from surgical_jax.media.video import VideoInfo, is_picture, probe
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.rows import Row

FrameClock = Callable[[float], int]
"""The millisecond at which a frame starts."""

TIMECODE = re.compile(r"(\d{1,3}):([0-5]\d):([0-5]\d)([:;])(\d{1,3})")
# Seconds that are read as frames, at 24 a second or more, end within this share of their video.
SECONDS_AS_FRAMES = 0.05
_USUAL_RATES = (24_000 / 1001, 24, 25, 30_000 / 1001, 30, 50, 60_000 / 1001, 60)
# People place a boundary no better than this.
_SLACK_MS = 2000


def _decoded_starts(path: Path) -> list[float]:
    """When each frame is shown, from the first that decodes. [] if the file does not say."""
    times: list[float | None] = []
    first = None
    with PacketReader(path) as reader:
        for packet in reader.packets_from(0)[0]:
            if first is None:  # A file that was split by size starts between keyframes.
                packet.data.pts = packet.data.dts = len(times)
                with contextlib.suppress(av.FFmpegError):
                    frames = reader.stream.codec_context.decode(packet.data)
                    first = frames[0].pts if frames else None
            if not packet.data.is_discard:
                times.append(packet.decode_ms if reader.order_only else packet.start_ms)
    known = [time for time in times if time is not None]
    if not known or len(known) < len(times):
        return []
    origin = known[0] if reader.order_only else 0
    return sorted(max(t - origin, 0) for t in known if first is None or t >= known[first])


def frame_starts(footage: Footage, video: Path) -> np.ndarray:
    """A case's frames are numbered straight through, those that a cut has taken included."""
    starts: list[float] = []
    for part in footage.recording(video).spans:
        info = probe(part.path, footage.folder_fps)
        own = [] if part.path.is_dir() else _decoded_starts(part.path)
        if info.lost_end or not own:
            count = round((part.end_ms - part.start_ms) * info.fps / 1000)
            own += [frame * 1000 / info.fps for frame in range(len(own), count)]
        starts += [part.start_ms + start for start in own]
    return np.array(starts)


def frame_rate(footage: Footage, video: Path) -> float | None:
    """Of the labels. None if that is the video's own, and the video cannot be read."""
    if footage.label_fps:
        return footage.label_fps
    info = footage.require(video)
    return info.fps if info else None


def frame_clock(footage: Footage, video: Path) -> FrameClock | None:
    """Frames count from 0, but in a frame folder they are the numbers of its pictures."""
    if not (fps := frame_rate(footage, video)):
        return None
    info = footage.info(video)
    is_folder = video.is_dir() and not isinstance(footage.source(video), Case)
    if not info or abs(fps - info.fps) > 0.005 or is_picture(video):
        return lambda frame: round(frame * 1000 / fps)
    if is_folder:
        numbers = [0] if footage.label_fps else list(numbered_frames(video))
        step = statistics.median_low([b - a for a, b in itertools.pairwise(numbers)] or [1])
        return lambda frame: max(round((frame - numbers[0]) / step * 1000 / fps), 0)
    # Phones and screen recorders vary their rate, so a frame's number does not give its time.
    starts = frame_starts(footage, video)

    def clock(frame: float) -> int:
        known = min(int(frame), len(starts) - 1)
        if known < 0:
            return round(frame * 1000 / fps)
        return round(starts[known] + (frame - known) * 1000 / fps)

    return clock


def _first_file(footage: Footage, video: Path) -> Path | None:
    if not footage.info(video):
        return None
    path = footage.recording(video).paths[0]
    return path if path.is_file() and not is_picture(path) else None


def lead_ms(footage: Footage, video: Path) -> int:
    """What a player's clock reads at the first picture."""
    if not (path := _first_file(footage, video)):
        return 0
    with open_video(path) as (container, _):
        # What lies before 0 primes the sound's decoder, and is not played.
        return max(round(probe(path).origin_ms - max(container.start_time or 0, 0) / 1000), 0)


def played_ms(footage: Footage, video: Path) -> int | None:
    """What a player's clock reads at the end of the last picture."""
    info = footage.info(video)
    return info.duration_ms + lead_ms(footage, video) if info else None


def from_player(found: Iterable[Found], footage: Footage) -> Iterator[Found]:
    """The same labels on their videos' clocks."""
    leads: dict[Path, int] = {}
    for each in found:
        if isinstance(each, Annotation):
            if each.video not in leads:
                leads[each.video] = lead_ms(footage, each.video)
            end = None if each.end_ms is None else each.end_ms - leads[each.video]
            each = each._replace(start_ms=each.start_ms - leads[each.video], end_ms=end)
        yield each


def timecode_ms(timecode: str, fps: float, where: object) -> int:
    """SMPTE's hh:mm:ss:ff counts whole frames a second, also at 29.97. With ; it skips some."""
    found, nominal = TIMECODE.fullmatch(timecode), max(round(fps), 1)
    assert found
    minutes, seconds, frames = 60 * int(found[1]) + int(found[2]), int(found[3]), int(found[5])
    if frames >= nominal:
        raise UserError(
            f"{where}: {timecode} has frame {frames} of a second, at {fps:.4g} frames a "
            "second. State the timecode's rate with --label_fps."
        )
    frames += (60 * minutes + seconds) * nominal
    if found[4] == ";" and nominal != fps:
        frames -= nominal // 15 * (minutes - minutes // 10)
    return round(frames * 1000 / fps)


def timecode_origin(footage: Footage, video: Path, times_ms: Sequence[int], source: Path) -> int:
    """The timecode of the first picture: the file's own, unless these times come before it."""
    path, info = _first_file(footage, video), footage.info(video)
    if not (path and info and times_ms):
        return 0
    with open_video(path) as (container, stream):
        stated = (
            each.metadata.get("timecode", "") for each in (stream, container, *container.streams)
        )
        start = next(filter(TIMECODE.fullmatch, stated), "00:00:00:00")
    own = timecode_ms(start, info.fps, video)
    origin = own if min(times_ms) >= own else 0
    if origin:
        footage.notes.append(f"{video.name}: timecodes count from the file's own, {start}.")
    elif own and max(times_ms) > info.stated_ms + _SLACK_MS:
        raise UserError(
            f"{source} has timecodes before {start}, at which {video.name} starts, and from "
            "00:00:00:00 they run past its end. Give the file's own timecodes, or seconds."
        )
    return origin


def _doubted(
    last_ms: Mapping[Path, int], infos: Mapping[Path, VideoInfo], whole: bool
) -> list[Path]:
    """Of videos with one rate, those whose labels may have been counted at another."""
    late, exact, early = [], [], []
    for video, info in infos.items():
        frames, length = last_ms[video] * info.fps / 1000, info.stated_ms
        ends = {r: frames * 1000 / r for r in _USUAL_RATES if abs(r / info.fps - 1) > 0.01}
        if last_ms[video] > 1.03 * length + 2000 / info.fps:
            late.append(video)
        # By chance, labels hardly ever end on the video's last frame at another rate.
        near = max(1500 / info.fps, length / 2000)
        if abs(last_ms[video] - length) > near and any(
            abs(t - length) <= near for t in ends.values()
        ):
            exact.append(video)
        # Counted at 25 for a video at 30, they can never reach its last sixth.
        slower = [end for rate, end in ends.items() if rate < 0.9 * info.fps]
        if whole and any(last_ms[video] + _SLACK_MS < end <= 1.005 * length for end in slower):
            early.append(video)
    return exact or late * (2 * len(late) > len(infos)) or early * (len(early) == len(infos))


def check_frame_rate(
    footage: Footage,
    source: Path,
    last_ms: Mapping[Path, int],
    least_share: float = SECONDS_AS_FRAMES,
) -> None:
    """Refuses frame numbers that, by where they end, may count at another rate than their videos.

    They may stop anywhere after `least_share` of a video, which is more for whole operations.
    """
    infos = {video: info for video in last_ms if (info := footage.info(video))}
    if footage.label_fps or not infos:
        return
    by_rate: dict[str, dict[Path, VideoInfo]] = collections.defaultdict(dict)
    for video, info in infos.items():
        by_rate[f"{info.fps:.4g}"][video] = info
    whole = least_share > SECONDS_AS_FRAMES
    doubted = [video for its in by_rate.values() for video in _doubted(last_ms, its, whole)]
    short = all(0 < last_ms[v] < least_share * info.duration_ms for v, info in infos.items())
    for video in doubted or list(infos) * short:
        raise UserError(
            f"{source} counts frames. At the {infos[video].fps:.4g} a second of {video.name} "
            f"they end at {clock_time(last_ms[video])}, and the video at "
            f"{clock_time(infos[video].duration_ms)}. State the rate at which they were "
            "counted with --label_fps, even if it is that one."
        )
    footage.notes.append(
        f"Frames are counted at each video's own rate: {some_of(sorted(by_rate))} a second."
    )


def _why_late(starts: Sequence[int], length_ms: int) -> str:
    late = [start for start in starts if start > length_ms]
    if max(late) >= 3_600_000 and all(t % 60_000 == 0 and t / 60 < length_ms for t in late):
        return "A spreadsheet takes 12:30 for hours and minutes. Type 0:12:30, or seconds."
    if max(starts) > 2 * length_ms:
        return (
            "If the table counts frames or milliseconds, name its columns start_frame and "
            "end_frame, or start_ms and end_ms. Times of day must count from the video's start."
        )
    return (
        "Check that the labels are of this video. If they go on into another file, pass --cases. "
        "If the video has lost only its end, remove the labels after it."
    )


def within_videos(rows: Sequence[Row], footage: Footage) -> list[Row]:
    """Skips each video with a label that starts after its end: its others may be wrong too."""
    by_video = collections.defaultdict(list)
    for row in rows:
        by_video[row.source, row.text("video")].append(row)
    for (source, cell), its_rows in list(by_video.items()):
        video = its_rows[0].path("video")
        timed = [row for row in its_rows if row.has("start") and row.has("label")]
        starts = {row.milliseconds("start"): row for row in timed}
        info = footage.info(video) if any(starts) else None
        if info and (last := max(starts)) > info.stated_ms + _SLACK_MS:
            reason = (
                f"{starts[last].where} starts at {clock_time(last)}, and {video.name} ends at "
                f"{clock_time(info.stated_ms)}. {_why_late(list(starts), info.stated_ms)}"
            )
            del by_video[source, cell]
            if not by_video:
                raise UserError(reason)
            footage.skipped.append(Skipped(str(video), reason))
    return [row for row in rows if (row.source, row.text("video")) in by_video]
