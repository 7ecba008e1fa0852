"""With no flag, frames are stored often enough for the labels' length."""

import numpy as np
import pytest

from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.tables.reader import write_csv
from tests.support.numbered_videos import write_video


@pytest.mark.parametrize(
    ("seconds", "count", "video_fps", "stored"),
    [(4, 20, 5, 2), (8, 20, 2, 1), (0.5, 20, 5, 5), (2, 3, 5, 1), (0.5, 4, 5, 2)],
)
def test_the_rate_suits_the_labels(seconds, count, video_fps, stored, tmp_path):
    frames = [np.full((16, 16, 3), 90, np.uint8)] * round(seconds * count * video_fps)
    write_video(tmp_path / "a.mp4", frames, fps=video_fps)
    rows = [["a.mp4", n * seconds, (n + 1) * seconds, "ab"[n % 2]] for n in range(count)]
    write_csv(tmp_path / "labels.csv", ["video", "start", "end", "label"], rows)
    assert prepare_clips(tmp_path / "labels.csv", tmp_path / "records").settings["fps"] == stored


def test_earlier_records_keep_their_rate(tmp_path):
    write_video(tmp_path / "a.mp4", [np.full((16, 16, 3), 90, np.uint8)] * 5, fps=5)
    (tmp_path / "labels.csv").write_text("video,start,end,label\na.mp4,0,0.4,a\na.mp4,0.4,1,b\n")
    for flags in ({"fps": 1}, {}):
        info = prepare_clips(tmp_path / "labels.csv", tmp_path / "records", **flags)
        assert info.settings["fps"] == 1
