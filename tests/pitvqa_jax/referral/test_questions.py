import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.questions.procedure import frame_pairs
from input_pipeline.synthetic.render import load_domain
from pitvqa_jax.referral.familiar import (
    Familiar,
    QuestionCheck,
    fit_question_check,
    learnt_spellings,
)
from surgical_jax.meanings import question_key
from tests.support.reworded_questions import REWORDINGS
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


def test_after_templates_only_what_means_a_learnt_question_is_familiar():
    world = load_domain("endoscopic").procedure
    learnt = [pair.question for pair in frame_pairs(world, world.steps[0], [("knife", "top left")])]
    check = fit_question_check(
        QuestionCheck(tuple(learnt)), [*learnt * 10, "Which step is the knife?"]
    )
    read = {text: check.read_as(text) for text in UNLEARNT if not check.is_unfamiliar(text)}
    assert len(set(UNLEARNT)) == 40
    assert read == {"Which phase of the operation is next?": "Which phase comes next?"}


def test_freely_written_questions_lower_the_bar_but_a_new_word_never_passes():
    learnt = ["Is the hook open?", "Where is the clip?", "What is near the duct?"]
    check = fit_question_check(
        QuestionCheck(tuple(learnt)), ["Is the clip open?", "Is the liver open?", *learnt]
    )
    assert check.least_similarity == pytest.approx(2 / 3)
    assert not check.is_unfamiliar("Is the duct open?")
    assert check.is_unfamiliar("Is the tumour open?") and check.is_unfamiliar("Open what clip?")


def test_rewordings_written_before_the_method_are_read_and_unlearnt_questions_are_not():
    check = QuestionCheck(tuple(REWORDINGS))
    read = [(check.read_as(text), meant) for meant in REWORDINGS for text in REWORDINGS[meant]]
    assert len(read) == 60 and sum(found == meant for found, meant in read) >= 57
    assert all(found in (meant, None) for found, meant in read)
    assert all(map(check.is_unfamiliar, UNLEARNT))


DEMO = (
    "Which phase is this?",
    "Which phase comes next?",
    "Which step is this?",
    "What is at the top left?",
    "How many instruments are there?",
    "Where is the knife?",
    "What does the surgeon do?",
    "What is the knife for?",
    "Which instruments are in view?",
)


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        ("What stage comes after this?", "Which phase comes next?"),
        ("Which step of the procedure is happening now?", "Which step is this?"),
        ("Which tool is in the upper left part of the image?", "What is at the top left?"),
        ("How many tools can you see?", "How many instruments are there?"),
        ("Can you locate the knife?", "Where is the knife?"),
        ("What's going on in this clip?", "What does the surgeon do?"),
        ("What is the surgeon using the knife for?", "What is the knife for?"),
    ],
)
def test_the_demos_questions_can_be_put_in_other_words(asked, meant):
    assert QuestionCheck(DEMO).read_as(asked) == meant


def test_a_question_that_is_near_in_words_and_not_in_meaning_is_read_as_none():
    near = (
        "Which phase was this?",
        "What are the phases of the operation?",
        "Which instruments are used in this operation?",
        "What is a phase?",
        "What is the surgeon doing in this phase?",
        "Which phase does this one follow?",
        "Which phase is last?",
        "Which instruments can't be seen?",
        "Which instruments are out of view?",
        "Which instruments can I use?",
        "Which instruments should be used?",
        "Are there instruments in view?",
        "Can you see the knife?",
        "Where is the knife going?",
        "Where was the knife?",
        "Where is the handle of the knife?",
        "Where is the tip of the knife?",
        "What is next to the knife?",
        "What is being done to the knife?",
        "What is the knife not doing?",
        "What will the knife do next?",
        "How many knives are there?",
        "Why is this phase needed?",
        "When does this phase end?",
        "Is this the next phase?",
        "What can the knife do?",
        "Which instruments are for this phase?",
        "Which instruments are in the patient?",
    )
    check = QuestionCheck(DEMO)
    assert {question: check.read_as(question) for question in near} == dict.fromkeys(near)


@given(st.sampled_from(DEMO), st.sampled_from(["not", "never", "handle", "last", "2"]), st.data())
def test_an_unknown_word_anywhere_makes_another_question(question, word, data):
    words = question.rstrip("?").split()
    words.insert(data.draw(st.integers(0, len(words))), word)
    assert QuestionCheck(DEMO).read_as(" ".join(words)) is None


def test_a_short_name_is_not_taken_for_another_thing():
    check = QuestionCheck(("Where is the needle driver?", "Where is the bipolar forceps?"))
    assert check.read_as("Where is the bipolar?") == "Where is the bipolar forceps?"
    assert not check.read_as("Where is the needle?") and not check.read_as("Locate the forceps.")


def test_what_was_never_seen_absent_is_referred_in_any_wording():
    def reason(unchecked, question, answer="It is at the top."):
        familiar = Familiar(questions=QuestionCheck(DEMO, unchecked=unchecked))
        return familiar.objection(question, answer, False)

    assert reason(("Where is the knife?",), "Find the knife.") == "unchecked_premise"
    assert (
        reason((), "Find the knife.") is reason((), "Find the knife.", "It is not in view.") is None
    )
    assert reason((), "Find the knife.", "It may not be in view.") == "unchecked_premise"
    # An older bundle has no list, so the question's words tell.
    assert reason(None, "What is the knife for?") == "unchecked_premise"
    assert reason(None, "Which phase is this?") is None
