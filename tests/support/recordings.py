"""Recordings as recorders and accidents make them, from numbered frames, with `ffmpeg`."""

import shutil
import subprocess

import av
import numpy as np
import pytest

from tests.support.numbered_videos import HEIGHT, WIDTH, number_of, numbered_frame

FPS, STEP_MS, GOP = 25, 40, 12
CODECS = {
    "h264": "-c:v libx264 -preset veryfast -x264-params b-adapt=0:scenecut=0",
    "h264-baseline": "-c:v libx264 -preset ultrafast",
    "h264-open": "-c:v libx264 -preset veryfast -x264-params b-adapt=0:scenecut=0:open-gop=1",
    "hevc": "-c:v libx265 -preset ultrafast -x265-params log-level=none:pools=none",
    "mpeg2": "-c:v mpeg2video -q:v 3 -bf 2",
    "mpeg4": "-c:v mpeg4 -q:v 3 -bf 2",
    "mjpeg": "-c:v mjpeg -q:v 3 -pix_fmt yuvj420p",
    "vp8": "-c:v libvpx -deadline realtime",
    "vp9": "-c:v libvpx-vp9 -deadline realtime",
    "wmv": "-c:v wmv2 -q:v 3",
    "prores": "-c:v prores -pix_fmt yuv422p10le",
}


def ffmpeg(*arguments, data=None):
    """Text is split into words, and anything else is one argument. Returns standard output."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]
    command = ["ffmpeg", "-v", "fatal", "-y", *([] if data else ["-nostdin"]), *words]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def record(path, numbers, codec="h264", *options, inputs=""):
    """A video of these numbered frames at 25 a second, with a keyframe in every 12."""
    pictures = b"".join(numbered_frame(number).tobytes() for number in numbers)
    source = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {FPS} -i - {inputs}"
    ffmpeg(source, f"-pix_fmt yuv420p -g {GOP}", CODECS[codec], *options, path, data=pictures)
    return path


def join(path, *parts):
    """As `cat` does."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def played(path):
    """The number on each frame that the `ffmpeg` program shows, 25 a second."""
    output = f"-an -vf setpts=PTS-STARTPTS,fps={FPS} -s {WIDTH}x{HEIGHT} -f rawvideo -pix_fmt rgb24"
    frames = np.frombuffer(ffmpeg("-i", path, output, "-"), np.uint8)
    return [number_of(frame) for frame in frames.reshape(-1, HEIGHT, WIDTH, 3)]


def packet_places(path):
    """(byte, size) of each picture packet, in the file's order."""
    with av.open(str(path)) as container:
        return [(p.pos, p.size) for p in container.demux(video=0) if p.size and p.pos is not None]


def overwrite(path, place, data):
    content = bytearray(path.read_bytes())
    content[place : place + len(data)] = data[: len(content) - place]
    path.write_bytes(content)
    return path


def break_frame(path, index):
    """Garbles the length that begins one H.264 packet of an MP4 file."""
    return overwrite(path, packet_places(path)[index][0], b"\x7f\xff\xff\xff")
