"""A playing case's pictures: found by time, and made progressive, upright and square to encode."""

import bisect
import collections
import contextlib
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av

from surgical_jax.errors import UserError
from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_jax.media.decoding.layout import Layout
from surgical_jax.media.decoding.packets import PacketReader
from surgical_jax.media.decoding.pixels import Matrix, display_matrix, is_untagged_hd, orientation
from surgical_jax.media.decoding.playback import Playback
from surgical_jax.media.frame_folders import timed_frames
from surgical_jax.media.images import read_image
from surgical_jax.media.video import is_picture

# Somebody is waiting, so only a short stretch is decoded just to get past it.
_SEEK_OVER_MS = 500


class Picture(NamedTuple):
    """A decoded frame, when it comes on the screen, and how it must be stretched and turned."""

    start_ms: float
    frame: Any
    pixel_aspect: float = 1.0
    matrix: Matrix | None = None


class VideoPictures:
    """Keeps its place in the file, so that one stretch after another is decoded only once."""

    def __init__(self, path: Path, layout: Layout | None = None) -> None:
        self._reader = PacketReader(path, layout)
        self._playback: Playback | None = None
        self._matrices: dict[int, Matrix | None] = {}
        self.position_ms = math.inf

    def close(self) -> None:
        self._reader.__exit__(None, None, None)

    def _picture(self, start_ms: float, frame: Any, pixel_aspect: float) -> Picture:
        # Reading side data keeps a frame in memory until the garbage collector comes by.
        if frame.rotation not in self._matrices:
            self._matrices[frame.rotation] = display_matrix(frame)
        aspect = self._reader.pixel_aspect(pixel_aspect)
        aspect = aspect if 0.2 < aspect < 5 else 1.0
        return Picture(start_ms, frame, aspect, self._matrices[frame.rotation])

    def between(self, start_ms: float, end_ms: float) -> Iterator[Picture]:
        """The picture on the screen at the start, and each later one. Damage holds the last."""
        is_next = 0 <= start_ms - self.position_ms <= _SEEK_OVER_MS
        if self._playback is None or not is_next:
            self._playback = Playback(self._reader, None, lambda *gap: None, _SEEK_OVER_MS)
        playback, self.position_ms = self._playback, start_ms
        shown = playback.frame_at(start_ms)
        first = shown if shown.data else playback.nearest_intact_frame()
        if first is None or first.data is None:
            raise UserError(
                f"{self._reader.path} has no playable video. Export or download it again."
            )
        yield self._picture(first.start_ms, first.data, first.pixel_aspect)
        while playback.next_start_ms < end_ms:
            self.position_ms = playback.next_start_ms
            shown = playback.frame_at(self.position_ms)
            if shown.data and shown.start_ms > first.start_ms:
                yield self._picture(shown.start_ms, shown.data, shown.pixel_aspect)
        self.position_ms = end_ms

    def _keyframe(self, time_ms: float, within_ms: float) -> Picture | None:
        self._playback = None
        packets = self._reader.packets_from(time_ms)[0]
        key, codec = next(packets, None), self._reader.stream.codec_context
        if key is None or key.damaged or not key.data.is_keyframe:
            return None
        start_ms = key.decode_ms if key.start_ms is None else key.start_ms
        if start_ms is None or abs(start_ms - time_ms) > within_ms:
            return None
        if codec.is_open:
            codec.flush_buffers()
        with contextlib.suppress(av.FFmpegError):
            for frame in [*codec.decode(key.data), *codec.decode(None)]:
                if not frame.is_corrupt:
                    return self._picture(start_ms, frame, float(codec.sample_aspect_ratio or 1))
        return None

    def near(self, time_ms: float, within_ms: float) -> Picture:
        """A keyframe if one is that near, since it decodes alone. Else the picture at that time."""
        key = self._keyframe(time_ms, within_ms) if within_ms else None
        return key or next(self.between(time_ms, time_ms))


class StillPictures:
    """A folder of numbered frames, or one picture."""

    position_ms = math.inf

    def __init__(self, path: Path) -> None:
        self._frames = timed_frames(path, 1.0) if path.is_dir() else [(0.0, path)]

    def close(self) -> None:
        """No file is held open."""

    def between(self, start_ms: float, end_ms: float) -> Iterator[Picture]:
        first = bisect.bisect(self._frames, start_ms + ROUNDING_MS, key=lambda each: each[0]) - 1
        stop = bisect.bisect_left(self._frames, end_ms, key=lambda each: each[0])
        for time_ms, path in self._frames[first : max(stop, first + 1)]:
            yield Picture(time_ms, av.VideoFrame.from_ndarray(read_image(path), "rgb24"))

    def near(self, time_ms: float, within_ms: float) -> Picture:
        return next(self.between(time_ms, time_ms))


def open_pictures(path: Path, layout: Layout | None) -> VideoPictures | StillPictures:
    return StillPictures(path) if path.is_dir() or is_picture(path) else VideoPictures(path, layout)


Size = tuple[int, int]


_QUARTER_TURNS = [
    [],
    [("transpose", "cclock")],
    [("hflip", ""), ("vflip", "")],
    [("transpose", "clock")],
]


def _turn(picture: Picture) -> tuple[list[tuple[str, str]], bool]:
    """The filters that put the picture upright, and whether they swap its width and height."""
    mirrored, degrees = orientation(picture.matrix) if picture.matrix else (False, 0.0)
    filters, quarters = [("vflip", "")] * mirrored, round(degrees / 90)
    if abs(degrees - 90 * quarters) > 1:
        return [*filters, ("rotate", str(-math.radians(degrees)))], False
    return filters + _QUARTER_TURNS[quarters % 4], quarters % 2 == 1


def shown_size(picture: Picture) -> Size:
    width, height = round(picture.frame.width * picture.pixel_aspect), picture.frame.height
    return (height, width) if _turn(picture)[1] else (width, height)


def even_size(size: Size, scale: float) -> Size:
    """Colour is stored for blocks of two by two pixels."""
    width, height = (max(2 * round(side * scale / 2), 2) for side in size)
    return width, height


def _graph(picture: Picture, size: Size, pixel_format: str) -> Any:
    frame, shown, (turn, swaps) = picture.frame, shown_size(picture), _turn(picture)
    fitted = even_size(shown, min(size[0] / shown[0], size[1] / shown[1]))
    if max(size[0] - fitted[0], size[1] - fitted[1]) <= 4:  # Only rounding would make a border.
        fitted = size
    width, height = fitted[::-1] if swaps else fitted
    scale = f"{width}:{height}:flags=bilinear"
    scale += ":in_color_matrix=bt709" * is_untagged_hd(frame)
    scale += ":out_color_matrix=bt709:out_range=tv" * (pixel_format != "rgb24")
    filters = [("yadif", "")] * frame.interlaced_frame
    filters += [("scale", scale), ("format", pixel_format), *turn, ("setsar", "1")]
    filters += [("pad", f"{size[0]}:{size[1]}:-1:-1")] * (fitted != size)
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
    )
    graph.link_nodes(source, *(graph.add(*each) for each in filters), graph.add("buffersink"))
    graph.configure()
    return graph


def _filtered(graph: Any, frame: Any) -> Iterator[Any]:
    graph.push(frame)
    while True:
        try:
            yield graph.pull()
        except (av.BlockingIOError, av.EOFError):
            return


def scaled(pictures: Iterable[Picture], size: Size, pixel_format: str) -> Iterator[Picture]:
    """One picture for each that comes in. One of another shape gets black borders."""
    graph, kind = None, None
    # Deinterlacing looks at the next frame, so a frame may come out one turn late.
    starts = collections.deque[float]()
    for number, picture in enumerate(pictures):
        frame = picture.frame
        new_kind = frame.width, frame.height, frame.format.name, frame.interlaced_frame, picture[2:]
        if new_kind != kind:
            if graph:
                yield from (Picture(starts.popleft(), each) for each in _filtered(graph, None))
            graph, kind = _graph(picture, size, pixel_format), new_kind
        starts.append(picture.start_ms)
        frame.pts = number
        yield from (Picture(starts.popleft(), each) for each in _filtered(graph, frame))
    if graph:
        yield from (Picture(starts.popleft(), each) for each in _filtered(graph, None))
