from pathlib import Path

import pytest

from input_pipeline.datasets.question_files import join_pictures, refuse_other_rate
from input_pipeline.questions.pairs import Pair, QuestionSource
from surgical_jax.errors import UserError
from tests.support.numbered_videos import write_frames


@pytest.mark.parametrize(
    ("labelled", "pictures"),
    [
        (range(100), range(0, 2500, 25)),
        (range(100), range(1, 2500, 25)),
        (range(0, 2500, 25), range(100)),
        (range(100), range(2500)),
    ],
)
def test_numbers_at_two_rates_are_refused(labelled, pictures):
    with pytest.raises(UserError, match="count at different rates"):
        refuse_other_rate(Path("frames"), labelled, pictures)


@pytest.mark.parametrize(
    ("labelled", "pictures"),
    [(range(100), range(0, 100, 5)), (range(100), range(30)), (range(10, 40), range(150))],
)
def test_a_sample_or_a_part_is_joined(labelled, pictures):
    assert refuse_other_rate(Path("frames"), labelled, pictures) is None


def test_questions_get_no_picture_of_another_second(tmp_path):
    write_frames(tmp_path, {f"{25 * n}.png": n for n in range(30)})
    source, asked = QuestionSource("x"), dict.fromkeys(range(30), ("", [Pair("q", "a", "")]))
    join_pictures(source, "op", "train", asked, tmp_path)
    assert not source.frames
    assert "different rates" in source.skipped[0].reason
