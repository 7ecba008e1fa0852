import numpy as np
import pytest

from tests.support.colour_model import COLOURS, ColourModel, write_colour_video


@pytest.mark.parametrize("options", [{}, {"window": 5, "frames": 3, "step": 3}])
def test_each_timeline_so_far_is_the_beginning_of_the_whole(tmp_path, options):
    stretches = (None, 4), ("red", 19), (None, 7), ("green", 31), ("blue", 9), (None, 2)
    video, seen = write_colour_video(tmp_path / "case.mp4", *stretches), []
    plain = ColourModel().phases(video, COLOURS, cache=False, **options)
    for _ in range(2):  # The second is from the cache, and reports nothing.
        whole = ColourModel().phases(video, COLOURS, cache=tmp_path, so_far=seen.append, **options)
        np.testing.assert_allclose(whole.probabilities, plain.probabilities, atol=1e-6)
    lengths = [len(each.probabilities) for each in seen]
    assert len(lengths) > 2 and lengths == sorted(set(lengths))
    for each, length in zip(seen, lengths, strict=True):
        np.testing.assert_allclose(each.probabilities, plain.probabilities[:length], atol=1e-6)
        assert each.edges.tolist() == plain.edges[: length + 1].tolist()


def test_a_video_without_any_signal_reports_nothing(tmp_path):
    video, seen = write_colour_video(tmp_path / "black.mp4", (None, 4)), []
    timeline = ColourModel().phases(video, COLOURS, cache=False, so_far=seen.append)
    assert (seen, [each.label for each in timeline.segments]) == ([], [None])
