"""Decoded pictures made ready for an encoder: progressive, upright, square pixels, one size."""

import collections
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

from surgical_jax.media.decoding.pixels import is_untagged_hd, orientation
from surgical_viewer.playback.pictures import Picture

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
