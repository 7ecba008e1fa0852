"""Which recordings an earlier release misread, so that only their caches are made again."""

import contextlib
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.decoding.containers import open_video, video_streams
from surgical_jax.media.decoding.layout import layout_of
from surgical_jax.media.decoding.pixels import display_matrix, is_untagged_hd
from surgical_jax.media.sources import VideoSource, parts_of, playlist_parts
from surgical_jax.media.video import is_picture

# Stored with whatever is made from a recording. Version 1 stored none.
READER_VERSION = 2


def _pictures_differ(path: Path) -> bool:
    with open_video(path) as (container, stream):
        if stream.index != video_streams(container)[0].index:
            return True
        for frame in container.decode(stream):
            a, b, c, d = display_matrix(frame) or (1, 0, 0, 1)
            is_quarter_turns = a * d > b * c and not (a and b)
            return is_untagged_hd(frame) or not is_quarter_turns
    return False


def was_misread(source: VideoSource, version: int = 1) -> bool:
    """Whether that version of the reader gave other pictures or times than this one does."""
    path = parts_of(source)[0]  # Version 1 read no case of several parts.
    if version >= READER_VERSION or not path.is_file() or is_picture(path):
        return False
    with contextlib.suppress(UserError):
        layout = layout_of(path)
        is_broken = layout.survey and (layout.survey.has_breaks or layout.survey.damaged)
        return bool(is_broken or layout.lost_end or playlist_parts(path) or _pictures_differ(path))
    return False
