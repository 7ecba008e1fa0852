import json
import os

import numpy as np

from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import VideoFrames
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video
from vidlpro_jax.commands import main


def test_the_cache_is_shown_and_cleared(tmp_path, monkeypatch, capsys):
    def run(*flags):
        assert main(["cache", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run()["bytes"] == {}
    video, model = write_colour_video(tmp_path / "a.mp4", ("red", 3)), ColourModel()
    model.phases(video, COLOURS)
    (tmp_path / "surgical-jax/buckets").mkdir()
    (tmp_path / "surgical-jax/buckets/checkpoint").write_text("123")
    [kept] = tmp_path.rglob("*.npy")
    assert run()["bytes"] == {"buckets": 3, "vectors": kept.stat().st_size}
    assert run("--clear")["bytes"] == run()["bytes"] == {"buckets": 3}
    model.phases(video, COLOURS)
    assert len(model.shapes_seen) == 6


def test_single_frames_are_embedded_once_whichever_call_asks(tmp_path):
    video = write_colour_video(tmp_path / "a.mp4", ("red", 2), (None, 2), ("blue", 4))
    model, times = ColourModel(), np.arange(0, 8000, 1000)
    for some in (times[::2], times, times[1::3]):
        found = encode(model, VideoFrames(video), some, tmp_path / "cache")
        fresh = encode(ColourModel(), VideoFrames(video), some, False)
        np.testing.assert_array_equal(found.vectors.values, fresh.vectors.values)
        assert found.blank.tolist() == fresh.blank.tolist() == [2000 <= x < 4000 for x in some]
    assert len(model.shapes_seen) == 6


def test_a_video_that_changes_while_it_is_read_leaves_nothing_to_reuse(tmp_path):
    video, model = write_colour_video(tmp_path / "a.mp4", ("red", 3)), ColourModel()
    model.phases(video, COLOURS, cache=tmp_path, progress=lambda share: os.utime(video, (0, 0)))
    model.phases(video, COLOURS, cache=tmp_path)
    assert len(model.shapes_seen) == 6
