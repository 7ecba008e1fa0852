import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.questions.procedure import frame_pairs
from input_pipeline.synthetic.render import load_domain
from pitvqa_jax.referral.familiar import (
    QuestionCheck,
    fit_question_check,
    learnt_spellings,
    question_key,
)
from tests.support.unlearnt_questions import UNLEARNT

LEARNT = ("Which phase is this?", "What's at the top-left?", "Is it 1.5 mm?", "Où est le crochet ?")


@given(st.sampled_from(LEARNT[:2]), st.data())
def test_case_spacing_and_punctuation_make_no_other_question(question, data):
    noise = st.text(" \t\n\xa0\u200b?!.,'’\"-—()？", max_size=2)
    letters = [data.draw(st.sampled_from([c.lower(), c.upper()])) for c in question if c.isalpha()]
    typed = "".join(data.draw(noise) + letter for letter in letters) + data.draw(noise)
    check = QuestionCheck(LEARNT)
    assert check.as_learnt(typed) == question and not check.is_unfamiliar(typed)


def test_numbers_symbols_and_accents_are_part_of_a_question():
    check = QuestionCheck(LEARNT)
    assert check.has_learnt("is it 1.5mm") and check.has_learnt("OU\u0300 EST LE CROCHET")
    for other in ("Is it 15 mm?", "Is it <1.5 mm?", "Ou est le crochet ?", "???"):
        assert check.is_unfamiliar(other) and check.as_learnt(other) == other
    assert question_key("कि") != question_key("का")
    assert not QuestionCheck().is_unfamiliar("Anything?")


def test_the_commonest_spelling_stands_for_a_question():
    assert learnt_spellings({"why": 1, "How?": 2, "Why?": 3}) == ("Why?", "How?")


def test_similarity_is_the_dice_overlap_of_words_and_their_pairs():
    check = QuestionCheck(("Is the hook open?", "Where is the clip?"))
    # Each has 4 words and 5 pairs with the ends. They share is, the, open, ^is, is-the and open$.
    assert check.similarity("Is the clip open?") == pytest.approx(2 * 6 / 18)
    assert check.similarity("Is the duct open?") == 0


def test_after_templates_every_unlearnt_question_is_unfamiliar():
    world = load_domain("endoscopic").procedure
    learnt = [pair.question for pair in frame_pairs(world, world.steps[0], [("knife", "top left")])]
    check = fit_question_check(learnt, [*learnt * 10, "Which step is the knife?"])
    assert len(set(UNLEARNT)) == 40 and all(map(check.is_unfamiliar, UNLEARNT))


def test_freely_written_questions_lower_the_bar_but_a_new_word_never_passes():
    learnt = ["Is the hook open?", "Where is the clip?", "What is near the duct?"]
    check = fit_question_check(learnt, ["Is the clip open?", "Is the liver open?", *learnt])
    assert check.least_similarity == pytest.approx(2 / 3)
    assert not check.is_unfamiliar("Is the duct open?")
    assert check.is_unfamiliar("Is the tumour open?") and check.is_unfamiliar("Open what clip?")
