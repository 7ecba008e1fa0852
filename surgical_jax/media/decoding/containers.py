"""Opening a video file, and choosing the stream that holds its picture."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from surgical_jax.errors import UserError
from surgical_jax.media.images import check_pixels
from surgical_jax.media.sources import playlist_parts, refuse_dicom
from surgical_jax.storage.files import PathLike

# Before version 19, PyAV fails on a title that is not UTF-8 unless it is told not to.
_LENIENT_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# The format is not known before a file is open, so each gets the options of all. PyAV 19 warns.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)
# FFmpeg counts the mark "default" as this many pixels when it chooses a stream.
_DEFAULT_WORTH_PIXELS = 5_000_000
_MOST_READ_ERRORS_IN_A_ROW = 100


def tick_ms(stream: Any) -> float:
    """The unit of the stream's timestamps."""
    return 1000 * stream.time_base.numerator / stream.time_base.denominator


def frame_rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)


def has_flag(container: Any, name: str) -> bool:
    """Whether the container's format has one of `av.format.Flags`."""
    return bool(container.format.flags & av.format.Flags[name].value)


def video_streams(container: Any) -> list[Any]:
    cover = av.stream.Disposition.attached_pic
    return [each for each in container.streams.video if not each.disposition & cover]


def _is_still(stream: Any) -> bool:
    if stream.disposition & av.stream.Disposition.timed_thumbnails or stream.frames == 1:
        return True
    # Matroska has no frame count, and keeps each stream's length in a tag.
    with contextlib.suppress(ValueError):
        hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))
        return (3600 * hours + 60 * minutes + seconds) * frame_rate(stream) < 1.5
    return False


def _merit(stream: Any) -> tuple[bool, bool, int]:
    """FFmpeg's order, the default stream and then the largest, except that a thumbnail is last."""
    if stream.codec_context is None:
        return not _is_still(stream), False, 0
    codec, is_default = stream.codec_context, av.stream.Disposition.default
    pixels = codec.width * codec.height
    bonus = _DEFAULT_WORTH_PIXELS * bool(stream.disposition & is_default)
    return not _is_still(stream), pixels > 0, pixels + bonus


def picture_stream(container: Any, name: PathLike) -> Any:
    streams = video_streams(container)
    if not streams or container.format.name == "tty":
        raise UserError(f"{name} has no video stream. Export or download it again.")
    stream = max(streams, key=_merit) if streams[1:] else streams[0]
    if stream.codec_context is None:
        raise UserError(f"{name} has an unknown codec. Convert it to H.264.")
    check_pixels(stream.codec_context.width, stream.codec_context.height, name)
    return stream


def _check_is_readable(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    refuse_dicom([path])
    for part in playlist_parts(path):
        if not part.is_file():
            raise UserError(f"{path} lists {part}, which is not a file here. Copy it there.")


def _lacks_mp4_index(path: Path) -> bool:
    """Whether the file begins as an MP4 whose index comes last, and is shorter than its data."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        head = file.read(4096)
        if head[4:8] == b"ftyp" and b"moov" not in head and (at := head.find(b"mdat")) > 0:
            size = int.from_bytes(head[at - 4 : at])
            size = int.from_bytes(head[at + 4 : at + 12]) if size == 1 else size
            return not 8 < size < path.stat().st_size - at
    return False


@contextlib.contextmanager
def open_video(path: PathLike, by_index: bool = False) -> Iterator[tuple[Any, Any]]:
    """PyAV's container and its picture stream. Whatever goes wrong becomes a UserError.

    AVI has no timestamps, so frames are counted, and a lost one would shift all that follow.
    `by_index` takes each frame from where the file's index says that it is.
    """
    _check_is_readable(Path(path))
    # A playlist must not make FFmpeg fetch anything, nor a colon in a name pick a protocol.
    options = {"protocol_whitelist": "file"}
    # Joined MPEG-TS parts may number their streams differently.
    options["merge_pmt_versions"] = "1"
    if by_index:
        options["fflags"] = "+sortdts"
    try:
        with av.open(
            f"file:{Path(path).absolute()}", container_options=options, **_LENIENT_METADATA
        ) as container:
            yield container, picture_stream(container, path)
    except av.FFmpegError as error:
        problem = f"{path} is damaged or not a video ({error.strerror})."
        if _lacks_mp4_index(Path(path)):
            problem += " It was cut off before its index was written, so no player can read it."
        raise UserError(f"{problem} Export or download it again.") from error


def demux(container: Any, *streams: Any) -> Iterator[Any]:
    """The packets that hold data, of these streams or of all. It reads on past a read error."""
    errors = 0
    while errors < _MOST_READ_ERRORS_IN_A_ROW:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    errors = 0
                    yield packet
            return
        except IndexError:  # At the end of the file, PyAV trips over a stream that began midway.
            return
        except av.FFmpegError:
            errors += 1
