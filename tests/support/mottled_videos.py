"""Videos with detail that changes every second, and copies of them that share no bytes."""

import shutil
import subprocess

import numpy as np

from tests.support.numbered_videos import write_video

COPIES = {
    "copied.mp4": None,
    "remuxed.mkv": ["-c", "copy"],
    "encoded.avi": ["-vf", "scale=48:32,fps=5", "-c:v", "mpeg4", "-q:v", "12"],
}


def mottled_video(path, seed, seconds=24):
    cells = np.random.default_rng(seed).integers(60, 200, (seconds, 6, 8, 3), dtype=np.uint8)
    return write_video(path, cells.repeat(8, axis=1).repeat(8, axis=2), fps=1)


def copy_of(video, name):
    """`name` is one of COPIES."""
    copy = video.with_name(name)
    if COPIES[name]:
        subprocess.run(["ffmpeg", "-v", "error", "-i", video, *COPIES[name], copy], check=True)
    else:
        shutil.copy(video, copy)
    return copy
