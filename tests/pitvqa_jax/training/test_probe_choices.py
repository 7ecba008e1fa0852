import numpy as np
import pytest

from input_pipeline.questions.pairs import Pair
from pitvqa_jax.training.probe import list_choices
from surgical_jax.nn.vit import VitConfig
from surgical_jax.training.config import load_config

VISION = VitConfig(image_size=48, patch_size=8, registers=2)
ENGLISH = load_config("pitvqa:laptop").probe.place_words.to_dict()
ALL = np.s_[:]


def asking(*answers):
    return [[Pair("Where?", answer)] for answer in answers * 10]


@pytest.mark.parametrize(
    ("answer", "rival", "place_words", "rows", "columns"),
    [
        ("It is at the top left.", "It is at the bottom right.", {}, np.s_[:3], np.s_[:3]),
        ("located at right-bottom", "located at left-top", {}, np.s_[3:], np.s_[3:]),
        ("UPPER", "lower", {}, np.s_[:3], ALL),
        ("In the center.", "On the left.", {}, np.s_[2:4], np.s_[2:4]),
        ("En bas à gauche", "En haut", {"bottom": "bas", "left": "gauche"}, np.s_[3:], np.s_[:3]),
        ("The right hook is at the top.", "The right hook is out.", {}, np.s_[:3], ALL),
        ("Left and right.", "Nowhere.", {}, ALL, ALL),
    ],
)
def test_an_answer_names_its_patches(answer, rival, place_words, rows, columns):
    choices = list_choices(asking(answer, rival), ENGLISH | place_words, VISION)
    expected = np.zeros((6, 6), bool)
    expected[rows, columns] = True
    found = choices.region_tokens[choices.regions[0, 0]]
    np.testing.assert_array_equal(found[3:].reshape(6, 6), expected)


def test_spellings_are_merged_and_the_commonest_answer_comes_first():
    frames = [[Pair("What?", "A hook."), Pair("Is it surgery?", "Yes.")]] * 4
    frames += [[Pair("what ?", "a grasper and hook")], [Pair("WHAT?", "A grasper and hook.")]] * 3
    choices = list_choices([*frames, [Pair("Asked once?", "Yes.")]], ENGLISH, VISION)
    assert (choices.questions, choices.answers) == (["What?"], [["a grasper and hook", "A hook."]])
    assert choices.given.tolist() == [[1]] * 4 + [[0]] * 6 + [[-1]]
    assert choices.tally(choices.given > -2).tolist() == [[6, 4]]
    assert choices.answer_words.tolist() == [[[1, 1], [0, 0]]]  # "and" and "grasper".


def test_questions_that_never_recur_offer_no_choice():
    frames = [[Pair(f"Question {n}?", f"Answer {n}.")] for n in range(50)]
    assert list_choices(frames, ENGLISH, VISION) is None
