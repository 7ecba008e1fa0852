"""Whether a browser may be given a file as it is: it must show the frames that we would."""

from pathlib import Path
from typing import Any

import av

from surgical_jax.media.decoding.containers import open_video, video_streams
from surgical_jax.media.decoding.layout import MATROSKA, MP4, layout_of
from surgical_jax.media.decoding.pixels import orientation
from surgical_jax.media.video import is_picture
from surgical_viewer.playback.pictures import Picture, VideoPictures, shown_size

# A typical name for each codec, to ask the browser with. If it errs, the file is converted.
_PICTURE_CODECS = {
    "h264": "avc1.640028",
    "hevc": "hvc1.1.6.L120.90",
    "vp8": "vp8",
    "vp9": "vp09.00.40.08",
    "av1": "av01.0.08M.08",
}
_SOUND_CODECS = {
    "aac": "mp4a.40.2",
    "mp3": "mp3",
    "opus": "opus",
    "vorbis": "vorbis",
    "flac": "flac",
}
_WEBM_CODECS = {"vp8", "vp9", "av1", "opus", "vorbis"}
# Browsers differ in what they show before a picture that starts later than this.
_LATEST_ORIGIN_MS = 250


def _is_edited(stream: Any) -> bool:
    """Whether an MP4's edit list hides or repeats frames. Each browser reads those its own way."""
    entries = stream.index_entries
    return stream.frames not in (0, len(entries)) or any(entry.is_discard for entry in entries)


def _media_type(container: Any, stream: Any) -> str | None:
    tracks = list(container.streams.audio)
    if video_streams(container)[1:] or tracks[1:] or any(not t.codec_context for t in tracks):
        return None
    picture, *sounds = (each.codec_context.codec.canonical_name for each in (stream, *tracks))
    if picture not in _PICTURE_CODECS or not set(sounds) <= set(_SOUND_CODECS):
        return None
    # Firefox plays other Matroska files too, but shows their frames at the wrong times.
    if container.format.name == MATROSKA and {picture, *sounds} <= _WEBM_CODECS:
        kind = "webm"
    elif container.format.name == MP4 and not _is_edited(stream):
        kind = "mp4"
    else:
        return None
    names = ", ".join([_PICTURE_CODECS[picture], *(_SOUND_CODECS[each] for each in sounds)])
    return f'video/{kind}; codecs="{names}"'


def _is_plain(picture: Picture) -> bool:
    mirrored, degrees = orientation(picture.matrix) if picture.matrix else (False, 0.0)
    frame: av.VideoFrame = picture.frame
    is_usual = frame.format.name in ("yuv420p", "yuvj420p") and not frame.interlaced_frame
    return is_usual and not mirrored and round(degrees) % 90 == 0 and abs(picture.start_ms) < 1


def native_format(path: Path) -> dict[str, Any] | None:
    """The file's media type and the picture's width over its height, or None to convert it."""
    if not path.is_file() or is_picture(path):
        return None
    layout = layout_of(path)
    if layout.survey or not 0 <= layout.origin_ms <= _LATEST_ORIGIN_MS:
        return None
    with open_video(path) as (container, stream):
        media_type = _media_type(container, stream)
    if media_type is None:
        return None
    pictures = VideoPictures(path)
    try:
        first = pictures.near(0, 0)
    finally:
        pictures.close()
    width, height = shown_size(first)
    return {"type": media_type, "shape": width / height} if _is_plain(first) else None
