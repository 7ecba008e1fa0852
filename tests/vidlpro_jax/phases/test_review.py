"""Guided review, with a simulated reviewer."""

import numpy as np
import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from tests.support.numbered_videos import write_video
from vidlpro_jax.phases.hmm import Visits, fit_hmm
from vidlpro_jax.phases.review import Guide, review_by_order, simulated_review

WORKFLOW = fit_hmm([Visits(np.arange(4), np.array([200.0, 600, 100, 400]))] * 3, 4)
TRUTH = np.repeat(np.arange(4), [40, 200, 30, 80])


def guide(seen, strength=0.3):
    return Guide(WORKFLOW, 4, strength * np.eye(4)[seen], np.ones(len(seen), bool))


def test_ten_answers_put_misleading_pictures_right():
    misled = guide(np.repeat(np.arange(4), [40, 30, 30, 250]))
    (before, _), (after, expected) = simulated_review(misled, TRUTH, (0, 10))
    assert before < 0.6 and after > 0.95 and abs(expected - after) < 0.03


def test_a_wrong_answer_spoils_only_its_neighbourhood_and_is_asked_again():
    review = guide(TRUTH)
    review.answer(120, 3)
    assert np.flatnonzero(review.found[0].argmax(axis=1)[50:230] != 1).tolist() == [70]
    asked = []
    while review.expected_accuracy < 0.97:
        asked.append(review.next_question())
        review.answer(asked[-1], TRUTH[asked[-1]])
    assert asked.count(120) == 1 and review.answers[120] == 1


def test_an_answer_that_is_given_twice_is_believed():
    review = guide(TRUTH)
    for _ in range(2):
        review.answer(120, 3)
    assert (review.found[0].argmax(axis=1)[119:122] == 3).all() and not review.found[1]


def test_a_phase_that_the_pictures_never_show_does_not_discredit_them():
    truth = np.repeat([0, 1, 3], [150, 30, 170])
    evidence = 0.5 * np.eye(4)[truth] - 1e6 * (np.arange(4) == 2)
    review = Guide(WORKFLOW, 4, evidence, np.ones(len(truth), bool))
    review.answer(182, 2, confirmed=True)
    assert np.mean(review.found[0].argmax(axis=1) == truth) > 0.9


@pytest.fixture
def review(tmp_path):
    video = write_video(tmp_path / "a.mp4", [np.zeros((16, 16, 3), np.uint8)] * 100, fps=1)
    return lambda *labelled: review_by_order(video, ["open", "cut", "close"], labelled)


def test_with_no_model_the_order_and_the_answers_give_the_timeline(review):
    found = review()
    while found.expected_accuracy < 0.99:
        time = found.next_question()
        found.answer(time, "Open" if time < 12 else "CUT" if time < 85 else "close")
    assert len(found.answers) <= 20
    assert [x.label for x in found.timeline.segments] == found.labels
    assert [x.end for x in found.timeline.segments] == pytest.approx([12, 85, 100], abs=1.5)


def test_labelled_operations_say_how_long_phases_last(review):
    other = [Segment(0, 5, "open"), Segment(5, 90, "cut"), Segment(90, 99, "close")]
    assert review(*[other] * 4).timeline.segments[0].end < 15 < review().timeline.segments[0].end


def test_answers_can_be_changed_and_taken_back(review):
    found, untouched = review(), review()
    found.answer(20, "close")
    found.answer(20.1, "cut")
    untouched.answer(20, "cut")
    assert found.answers == {20: "cut"}
    found.take_back(20)
    np.testing.assert_array_equal(found.timeline.probabilities, review().timeline.probabilities)
    assert not np.array_equal(found.timeline.probabilities, untouched.timeline.probabilities)
    for mistake, message in (((101, "cut"), "from 0 to 100"), ((5, "cutt"), "cut")):
        with pytest.raises(UserError, match=message):
            found.answer(*mistake)


def test_merged_phases_count_as_one(review):
    found = review()
    found.answer(50, "close")
    found.start_again({"open": "start", "cut": "start"})
    assert (found.labels, found.answers) == (["start", "close"], {})
    expected = review().timeline.probabilities @ [[1, 0], [1, 0], [0, 1]]
    np.testing.assert_allclose(found.timeline.probabilities, expected)


def test_a_long_recording_is_reviewed_in_longer_steps(tmp_path):
    video = write_video(tmp_path / "a.mp4", 500, fps=1)
    found = review_by_order(video, ["open", "close"])
    found.boundary(100.2, "open", "close")
    assert found.step == 0.4 and [x.end for x in found.timeline.segments] == [100, 500]


def test_cannot_tell_asks_nearby_and_changes_nothing(review):
    found = review()
    first, before = found.next_question(), found.expected_accuracy
    found.answer(first, None)
    assert 0.3 < abs(found.next_question() - first) < 5 and found.expected_accuracy == before


def test_a_boundary_is_an_answer_on_both_sides(review):
    found = review()
    found.boundary(7, "open", "cut")
    found.boundary(93.4, "cut", "close")
    assert [x.end for x in found.timeline.segments] == [7, 93.4, 100]
