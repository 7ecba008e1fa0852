"""A case of numbered frames in each kind of file that the viewer must play, made on first use."""

import struct

from surgical_jax.media.cases import Case
from tests.support.numbered_videos import write_frames, write_truncated_video, write_video
from tests.support.recordings import break_frame, ffmpeg, join, record

SECONDS = 7
_FRAMES = range(25 * SECONDS)
TONE_HZ = 440
_UNEVEN_MS = [0, 40, 70, 500, 533, 1700, 2047, 2060, 2500, 5200, 5233, 5300, 6000, 6100]


def _recorded(codec, sound=None, *options, frames=_FRAMES, rate=44100):
    tone = f"-f lavfi -i sine={TONE_HZ}:r={rate}:d={len(frames) / 25}" if sound else ""
    encoding = f"-c:a {sound}" if sound else ""
    return lambda path: record(path, frames, codec, encoding, *options, inputs=tone)


def _copied(before="", after=""):
    def write(path):
        whole = _recorded("h264", "aac")(path.with_name("whole.mp4"))
        ffmpeg(before, "-i", whole, "-c copy", after, path)

    return write


def _joined(codec):
    def write(path):
        halves = (_FRAMES[:100], _FRAMES[100:])
        parts = [
            _recorded(codec, "mp2", frames=frames)(path.with_stem(str(frames[0])))
            for frames in halves
        ]
        join(path, *parts)

    return write


def _mirrored(path):
    data, upright = write_video(path, 35).read_bytes(), (65536, 0, 0, 0, 65536, 0, 0, 0, 1 << 30)
    head, _, tail = data.rpartition(struct.pack(">9i", *upright))
    path.write_bytes(head + struct.pack(">9i", 0, 65536, 0, 65536, 0, 0, 0, 0, 1 << 30) + tail)


NATIVE = {
    "plain.mp4": _recorded("h264", "aac"),
    "ntsc.mov": _recorded("h264", None, "-vf setpts=N*1001/30000/TB -r 30000/1001"),
    "late.mp4": _copied(after="-use_editlist 0"),
    "late.webm": _recorded("vp9", None, "-output_ts_offset 0.2"),
    "vp9.webm": _recorded("vp9", "libopus", rate=48000),
    "uneven.mp4": lambda path: write_video(
        path, len(_UNEVEN_MS), times_ms=_UNEVEN_MS, options={"bf": "0"}
    ),
    "turned.mp4": lambda path: write_video(path, 35, rotation=90),
    "wide.mp4": _recorded("h264", None, "-vf setsar=4/3"),
}
CONVERTED = {
    "mpeg2.mpg": _recorded("mpeg2", "mp2"),
    "interlaced.ts": _recorded("mpeg2", "ac3", "-flags +ilme+ildct -vf setsar=4/3,setfield=tff"),
    "interlaced.mp4": _recorded("h264", None, "-flags +ilme+ildct -vf setfield=tff"),
    "joined.ts": _joined("h264"),
    "joined.mpg": _joined("mpeg2"),
    "mpeg4.avi": _recorded("mpeg4", "libmp3lame"),
    "mjpeg.avi": _recorded("mjpeg", "pcm_s16le", "-ac 6"),
    "old.wmv": _recorded("wmv", "wmav2"),
    "hevc.ts": _recorded("hevc"),
    "pcm.mov": _recorded("h264", "pcm_s16le", rate=48000),
    "prores.mov": _recorded("prores"),
    "trimmed.mp4": _copied(before="-ss 0.7"),
    "later.mkv": _copied(after="-output_ts_offset 30"),
    "uneven.flv": lambda path: write_video(path, len(_UNEVEN_MS), times_ms=_UNEVEN_MS),
    "mirrored.mp4": _mirrored,
    "cut-off.mp4": lambda path: write_truncated_video(path, 50),
    "frames": lambda path: write_frames(path, {f"{n}.png": n for n in (1, 2, 3, 7, 8)}),
    "one.png": lambda path: write_frames(path.parent, {path.name: 77}),
}
_OTHER = {
    "damaged.mp4": lambda path: break_frame(_recorded("h264-baseline")(path), 100),
    "hevc.mp4": _recorded("hevc", "aac"),
    "long.ts": lambda path: write_video(path, 1200, fps=2, options={"g": "8"}),
    "part-1.mp4": _recorded("h264", "aac", frames=range(77)),
    "part-2.avi": _recorded("mpeg4", None, "-s 192x96", frames=range(77, 110)),
    "part-3.mpg": _recorded("mpeg2", "mp2", frames=range(110, 175)),
}


def without_borders(frame):
    """A part of another shape is shown between black bars until its segment ends."""
    return frame[frame.mean(axis=(1, 2)) > 20][:, frame.mean(axis=(0, 2)) > 20]


class PlayableCases(dict):
    """By the names above. "parts" is a case of three files that differ in codec, size and sound."""

    def __init__(self, folder):
        self.folder = folder

    def __missing__(self, name):
        if name == "parts":
            paths = [self[part].parts[0] for part in _OTHER if part.startswith("part-")]
        else:
            write, paths = (NATIVE | CONVERTED | _OTHER)[name], [self.folder / name / name]
            paths[0].parent.mkdir()
            write(paths[0])
        self[name] = Case(name, tuple(paths))
        return self[name]
