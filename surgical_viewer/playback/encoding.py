"""Pictures and sound as a small fragmented MP4 that Media Source Extensions take by itself."""

import io
import itertools
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from surgical_viewer.playback.pictures import Picture, Size
from surgical_viewer.playback.sound import SAMPLES_PER_MS

SAMPLES_PER_PACKET = 1024
# AAC's packets overlap. Sound beyond both ends is encoded and dropped, so that segments join.
SOUND_MARGIN = 3 * SAMPLES_PER_PACKET
_TICKS_PER_MS = 90
_TICK = Fraction(1, 1000 * _TICKS_PER_MS)
_BT709, _LIMITED_RANGE = 1, 1
# These keep the timestamps as they are given, so a segment says where in its case it belongs.
_MUXER = {
    "movflags": "empty_moov+default_base_moof+frag_discont+frag_custom+skip_trailer",
    "use_editlist": "0",
    "avoid_negative_ts": "disabled",
    "video_track_timescale": str(_TICK.denominator),
}


class Codec(NamedTuple):
    """FFmpeg's encoder with its options, and the name by which browsers know what it writes."""

    encoder: str
    options: dict[str, str]
    browser_name: str


class Codecs(NamedTuple):
    picture: Codec
    sound: Codec

    def media_type(self, has_sound: bool) -> str:
        names = ", ".join(codec.browser_name for codec in self[: 1 + has_sound])
        return f'video/mp4; codecs="{names}"'


# A browser takes the first that it can play. Some on Linux come without H.264 and AAC.
# Neither encoder reorders frames, so each lasts until the next one that is stored.
CODECS = {
    "h264": Codecs(
        Codec(
            "libx264", {"preset": "ultrafast", "tune": "zerolatency", "crf": "21"}, "avc1.42C028"
        ),
        Codec("aac", {"aac_coder": "fast", "aac_pns": "0", "b": "160k"}, "mp4a.40.2"),
    ),
    "vp9": Codecs(
        Codec(
            "libvpx-vp9",
            {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "28", "b": "0"},
            "vp09.00.40.08",
        ),
        Codec("flac", {"frame_size": str(SAMPLES_PER_PACKET)}, "flac"),
    ),
}


def _picture_stream(container: Any, codec: Codec, size: Size) -> Any:
    # The rate is a hint to the encoder. Holding it fixed lets browsers keep their decoder.
    stream = container.add_stream(codec.encoder, 30, options=dict(codec.options))
    context = stream.codec_context
    context.width, context.height = size
    context.time_base, context.gop_size = _TICK, 1000
    context.colorspace = context.color_primaries = context.color_trc = _BT709
    context.color_range = _LIMITED_RANGE
    return stream


def _sound_packets(stream: Any, samples: np.ndarray, start: int) -> list[Any]:
    frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1), "fltp", "stereo")
    frame.sample_rate, frame.time_base = stream.rate, Fraction(1, stream.rate)
    frame.pts, stop = start - SOUND_MARGIN, start + frame.samples - 2 * SOUND_MARGIN
    packets = [*stream.encode(frame), *stream.encode()]
    return [packet for packet in packets if packet.size and start <= packet.pts < stop]


def encode(
    pictures: Iterable[Picture],
    size: Size,
    samples: np.ndarray | None,
    start_ms: int,
    end_ms: float,
    codecs: Codecs,
) -> bytes:
    """The first picture is shown from `start_ms`. `samples` has `SOUND_MARGIN` on either side."""
    file, end = io.BytesIO(), round(end_ms * _TICKS_PER_MS)
    with av.open(file, "w", "mp4", container_options=dict(_MUXER)) as container:
        stream, packets, sound = _picture_stream(container, codecs.picture, size), [], []
        for number, picture in enumerate(pictures):
            frame = picture.frame
            frame.pts = round((picture.start_ms if number else start_ms) * _TICKS_PER_MS)
            # Otherwise the encoder would copy the source's choice of keyframes.
            frame.time_base, frame.pict_type = _TICK, av.video.frame.PictureType.NONE
            packets += stream.encode(frame)
        packets += stream.encode()
        for packet, following in itertools.zip_longest(packets, packets[1:]):
            packet.duration = (following.pts if following else end) - packet.pts
        if samples is not None:
            encoder, options, _ = codecs.sound
            track = container.add_stream(
                encoder, 1000 * SAMPLES_PER_MS, options=dict(options), layout="stereo"
            )
            sound = _sound_packets(track, samples, start_ms * SAMPLES_PER_MS)
        container.mux(packets + sound)
    return file.getvalue()
