import dataclasses

import numpy as np
import pytest
from scipy.special import softmax

from input_pipeline.questions.pairs import Pair
from pitvqa_jax.training import probe
from pitvqa_jax.training.probe import list_choices
from pitvqa_jax.training.probe_start import as_second_opinion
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


def test_the_kept_probe_gives_the_probabilities_that_it_was_fitted_to():
    answers = ["At the top.", "At the left.", "It is not in view."]
    frames = [
        [
            Pair("Where is the hook?", answers[n % 3], "absent" if n % 3 == 2 else ""),
            Pair("What is there?", "A knife." if n % 3 == 2 else "A hook."),
        ]
        for n in range(24)
    ]
    words = {place: place for place in probe.PLACES}
    choices = probe.list_choices(frames, words, VitConfig(image_size=48))
    assert choices.absent.sum() == 1 and choices.answer_words[choices.absent].min() == -1
    rng = np.random.default_rng(0)
    features, whitening = rng.normal(size=(24, 10, 6)), rng.normal(size=(6, 6))
    fitter = probe.ProbeFitter(choices, features @ whitening, 3, 20, 0)
    fitted = fitter.fit(choices.given >= 0)
    expected = softmax(probe._scores(fitted, fitter._batch(np.arange(1), np.arange(10)))[0, 0])
    kept, question = as_second_opinion(fitted, choices, whitening), "where is the hook"
    found = [kept.review(features[0], question, text)[1] for text in choices.answers[0]]
    assert found == pytest.approx(expected, abs=1e-4)
    assert kept.review(features[0], question, "Elsewhere.") is None
    worse, better = (choices.answers[0][n] for n in np.argsort(expected[:2]))
    assert kept.review(features[0], question, worse)[0] == worse
    overruling = dataclasses.replace(kept, overrules=True)
    assert overruling.review(features[0], question, worse)[0] == better
