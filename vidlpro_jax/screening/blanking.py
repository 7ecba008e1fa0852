"""A copy of a recording with stretches blacked out, or of a part of one.

It is encoded anew from pictures alone, so nothing else in the original can reach it. The pictures
come from the reader that screening used, on the same time line, whatever the files' rate, rotation
or damage.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, counted_frames
from surgical_jax.media.decoding.packets import frame_start_times
from surgical_jax.media.identity import VideoId
from surgical_jax.media.images import Box, resize
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import Span, merged
from surgical_jax.media.video import Recording, is_picture
from surgical_jax.storage.files import PathLike, refuse_existing, whole_file
from surgical_jax.tables.quantities import clock_time
from vidlpro_jax.screening.by_hand import Blank, as_region

# MPEG's clock, in which a frame lasts a whole number of ticks at every usual rate but 23.976.
_TICKS_PER_MS = 90
_TIME_BASE = Fraction(1, 1000 * _TICKS_PER_MS)
_BT709 = 1
_WHOLE = (0.0, 0.0, 1.0, 1.0)
# B-frames would make an MP4 misstate its length when the frames' lengths differ.
_ENCODER = {"preset": "veryfast", "crf": "18", "bf": "0"}


def _frame_ticks(recording: Recording) -> np.ndarray:
    """When each frame of the copy starts, and then its end. They are the original's, if it says."""
    starts = []
    for span in recording.spans:
        part, length = Recording(span.path), span.end_ms - span.start_ms
        is_video = span.path.is_file() and not is_picture(span.path)
        times = frame_start_times(span.path) if is_video else np.empty(0)
        if not len(times):
            times = np.arange(0, length, 1000 / part.info.fps)
        # A part that was cut off turns black there, and does not hold its last picture.
        times = np.append(times, part.info.duration_ms)
        starts.append(span.start_ms + times[times < length - 0.5])
    ticks = np.concatenate([*starts, [recording.info.duration_ms]]) * _TICKS_PER_MS
    return np.unique(np.rint(ticks).astype(np.int64))


def frame_times_ms(recording: Recording) -> np.ndarray:
    """A whole millisecond within each frame that a copy has."""
    times = -(-_frame_ticks(recording)[:-1] // _TICKS_PER_MS)
    return np.minimum(times, recording.info.duration_ms - 1)


def _touched(edges: np.ndarray, stretches: Iterable[tuple[float, float]]) -> np.ndarray:
    """For each frame, whether it is on screen at any moment of a stretch, its ends included."""
    touched = np.zeros(len(edges) - 1, bool)
    for stretch in merged(stretches):
        ticks = np.rint(np.multiply(stretch, 1000 * _TICKS_PER_MS))
        first, last = np.searchsorted(edges, ticks, "right") - 1
        touched[max(first, 0) : last + 1] = True
    return touched


def _canvas(recording: Recording) -> np.ndarray:
    """A black frame as large as the largest part's. H.264 needs even sides."""
    shapes = []
    for path in recording.paths:
        [frame] = Recording(path).frames([0], hold=True)
        assert frame is not None
        shapes.append(frame.shape[:2])
    height, width = max(shapes, key=lambda shape: shape[0] * shape[1])
    return np.zeros((height + height % 2, width + width % 2, 3), np.uint8)


def _fitted(frame: np.ndarray, canvas: np.ndarray) -> np.ndarray:
    """The frame in the middle of the canvas, in its own proportions."""
    if frame.shape == canvas.shape:
        return frame
    room, size = np.array(canvas.shape[:2]), np.array(frame.shape[:2])
    if not np.isin(room - size, (0, 1)).all():
        size = np.maximum(np.rint(size * (room / size).min()).astype(int), 1)
    (height, width), (top, left) = size, (room - size) // 2
    fitted = canvas.copy()
    fitted[top : top + height, left : left + width] = resize(frame, width, height)
    return fitted


def _without(frame: np.ndarray, regions: Iterable[Box]) -> np.ndarray:
    for region in regions:
        frame, sides = frame.copy(), np.reshape(region, (2, 2)) * frame.shape[1::-1]
        (left, top), (right, bottom) = np.floor(sides[0]).astype(int), np.ceil(sides[1]).astype(int)
        frame[top:bottom, left:right] = 0
    return frame


def _pictures(
    recording: Recording,
    edges: np.ndarray,
    black: np.ndarray,
    regions: Mapping[Box, np.ndarray],
    canvas: np.ndarray,
) -> Iterator[tuple[np.ndarray, set[Box]]]:
    """Each with what is black in it. The reader is never asked for a frame that is all black."""
    kept = recording.frames(edges[:-1][~black] / _TICKS_PER_MS)
    with contextlib.closing(kept):  # type: ignore[type-var]
        for index, is_black in enumerate(black):
            frame = None if is_black else next(kept)
            if frame is None:
                yield canvas, {_WHOLE}
            else:
                hidden = {region for region, touched in regions.items() if touched[index]}
                yield _fitted(_without(frame, hidden), canvas), hidden


def _encode(
    path: Path,
    pictures: Iterable[tuple[np.ndarray, set[Box]]],
    edges: Sequence[int],
    canvas: np.ndarray,
    fps: float,
) -> None:
    options = {"movflags": "+faststart", "fflags": "+bitexact"}
    with av.open(f"file:{path.absolute()}", "w", "mp4", container_options=options) as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), _ENCODER)
        codec, scaler = stream.codec_context, VideoReformatter()
        codec.height, codec.width = canvas.shape[:2]
        codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.time_base = stream.time_base = _TIME_BASE
        codec.thread_type = "AUTO"
        lengths = (end - start for start, end in itertools.pairwise(edges))

        def write(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = next(lengths)
                container.mux(packet)

        previous = set[Box]()
        for (picture, hidden), tick in zip(pictures, edges[:-1], strict=True):
            frame = scaler.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts, frame.time_base = tick, _TIME_BASE
            # Built on the picture before it, black would keep a faint trace of that.
            if hidden - previous:
                frame.pict_type = PictureType.I
            write(frame)
            previous = hidden
        write(None)


class Cutter:
    """Writes parts of one recording, each as a copy is written."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._edges, self._canvas = _frame_ticks(recording), _canvas(recording)

    def write(self, start: float, end: float, path: Path, black: Iterable[Span] = ()) -> Span:
        """The frames that begin from `start` and before `end`. Returns the seconds that they fill.

        Where none does, it is the frame on screen.
        """
        # Labels are in whole milliseconds, so a frame's time may have been rounded up.
        ticks = np.multiply([start, end], 1000 * _TICKS_PER_MS) - 0.6 * _TICKS_PER_MS
        if ticks[0] >= self._edges[-1] - _TICKS_PER_MS:
            raise UserError(
                f"{self.recording.source} ends before {clock_time(1000 * start)}, where a segment "
                "starts. Check that the labels are of this video."
            )
        first, stop = np.searchsorted(self._edges[:-1], ticks)
        edges = self._edges[max(min(first, stop - 1), 0) : max(stop, 1) + 1]
        pictures = _pictures(self.recording, edges, _touched(edges, black), {}, self._canvas)
        _encode(path, pictures, (edges - edges[0]).tolist(), self._canvas, self.recording.info.fps)
        return Span(*(edges[[0, -1]] / (1000 * _TICKS_PER_MS)).tolist())


def _refuse_if_changed(recording: Recording, video: VideoId) -> None:
    if not video.matches(recording.source):
        raise UserError(
            f"{recording.source} changed while it was screened, so a copy would show frames that "
            "were not judged. Run the command again when the recording is complete."
        )


def write_blanked(
    video: VideoSource,
    stretches: Iterable[tuple[float, float]],
    path: PathLike,
    overwrite: bool = False,
    progress: Progress | None = None,
    regions: Iterable[Blank] = (),
) -> None:
    """Writes an upright H.264 MP4 with no sound or metadata, in which `stretches` are black.

    The copy keeps the original's times, and consecutive files become one.

    Args:
        video: A video, a folder of frames, a `Case`, or a list of consecutive files.
        stretches: Each one's start and end in seconds, as `Screening.to_blank` gives them.
        path, overwrite: The copy's file, and whether it may replace one.
        progress: Called with the share that has been written, from 0 to 1.
        regions: Each one's start, end, and left, top, right and bottom in fractions of the picture.
    """
    recording, path = Recording(video), Path(path)
    if path.exists() and any(part.exists() and path.samefile(part) for part in recording.paths):
        raise UserError(f"{path} is the original, which is never changed. Name another output.")
    refuse_existing(path, overwrite)
    judged = getattr(stretches, "video", None) or VideoId.of(recording.source)
    _refuse_if_changed(recording, judged)
    stretches, spans = list(stretches), dict[Box, list[tuple[float, float]]]()
    for start, end, region in regions:
        spans.setdefault(as_region(region or _WHOLE, str(path)), []).append((start, end))
    for start, end in itertools.chain(stretches, *spans.values()):
        if not start <= end:
            raise UserError(f"A stretch runs from {start:g} to {end:g} s. Give its start first.")
    edges, canvas = _frame_ticks(recording), _canvas(recording)
    black = _touched(edges, stretches)
    touched = {region: _touched(edges, its_spans) for region, its_spans in spans.items()}

    pictures = _pictures(recording, edges, black, touched, canvas)
    pictures = counted_frames(pictures, "Writing the copy", len(black), progress)
    with whole_file(path) as draft:
        _encode(draft, pictures, edges.tolist(), canvas, recording.info.fps)
        _refuse_if_changed(recording, judged)
