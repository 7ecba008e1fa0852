"""Small pictures for the timeline and for search results."""

import functools

from surgical_jax.media.images import encode_jpeg
from surgical_viewer.playback.open_readers import OpenReaders
from surgical_viewer.playback.pictures import open_pictures
from surgical_viewer.playback.reels import Reel
from surgical_viewer.playback.scaling import even_size, scaled, shown_size

SHORT_SIDE = 144
_QUALITY = 80
# Each takes about 8 kB.
_MOST_KEPT = 4000
_OPEN_READERS = 3


class Thumbnails:
    """The most recently used are kept in memory."""

    def __init__(self) -> None:
        self._pictures = OpenReaders(open_pictures, _OPEN_READERS)
        self.jpeg = functools.lru_cache(_MOST_KEPT)(self._jpeg)

    def _jpeg(self, reel: Reel, time_ms: float, within_ms: float) -> bytes:
        """Of a keyframe at most `within_ms` away, or else of the picture on screen at that time."""
        time_ms = min(time_ms, reel.duration_ms - 1)
        part = reel.parts_between(time_ms, time_ms + 1)[0]
        with self._pictures.borrow(part, time_ms - part.start_ms) as reader:
            picture = reader.near(max(time_ms - part.start_ms, 0), within_ms)
            size = even_size(shown_size(picture), min(SHORT_SIDE / min(shown_size(picture)), 1))
            [small] = scaled([picture], size, "rgb24")
        return encode_jpeg(small.frame.to_ndarray(), _QUALITY)
