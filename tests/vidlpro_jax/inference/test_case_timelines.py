import csv
import io

import numpy as np

from surgical_jax.media.cases import Case
from tests.support.colour_model import COLOURS, ColourModel, write_colour_video


def test_a_case_gives_the_timeline_of_the_whole_with_each_segments_files(tmp_path):
    whole = write_colour_video(tmp_path / "whole.mp4", ("red", 6), ("green", 9), ("blue", 5))
    parts = [
        write_colour_video(tmp_path / "1.mp4", ("red", 6), ("green", 2)),
        write_colour_video(tmp_path / "2.avi", ("green", 7)),
        write_colour_video(tmp_path / "3.mkv", ("blue", 5)),
    ]
    model, options = ColourModel(num_frames=3), {"window": 3, "cache": tmp_path / "cache"}
    expected = model.phases(whole, COLOURS, **options)
    timeline = model.phases(Case("op", parts), COLOURS, **options)
    np.testing.assert_allclose(timeline.probabilities, expected.probabilities, atol=0.02)

    one, two, three = map(str, parts)
    names = ("start", "end", "file", "file_start", "last_file", "file_end")
    wanted = [(0, 6, one, 0, one, 6), (6, 15, one, 6, two, 7), (15, 20, three, 0, three, 5)]
    stored = timeline.to_dict()
    assert [tuple(map(segment.get, names)) for segment in stored["segments"]] == wanted
    assert [(part["file"], part["start"]) for part in stored["parts"]] == [
        (one, 0),
        (two, 8),
        (three, 15),
    ]
    rows = list(csv.DictReader(io.StringIO(timeline.to_csv())))
    assert list(rows[0]) == [*expected.to_csv().splitlines()[0].split(","), *names[2:]]
    assert (rows[1]["video"], rows[1]["last_file"]) == (str(tmp_path / "op"), two)
    assert "parts" not in expected.to_dict()

    seen = len(model.shapes_seen)
    assert model.phases(parts, COLOURS, **options).segments == timeline.segments
    assert model.phases([whole], COLOURS, **options).to_dict() == expected.to_dict()
    assert len(model.shapes_seen) == seen
