import pytest

from pitvqa_jax.inference import model as asking
from pitvqa_jax.inference.drafts import Drafts
from pitvqa_jax.modeling.text import answer_text, encode_answer
from pitvqa_jax.weights.bundle import read_trained

QUESTIONS = ["which phase is this", "Where is the knife?", "How many instruments are there?"]


def test_a_guess_is_the_usual_answer_and_after_a_miss_the_commonest_that_fits(workdir):
    trained = read_trained(workdir)
    tokenizer, answers = trained.tokenizer, trained.description.answers
    usual, common, rare = [answer for answer in answers if answer.startswith("The phase")][:3]
    drafts = Drafts(tokenizer, {"which phase?": rare}, answers)
    assert drafts.has_guess("Which  phase") and not drafts.has_guess("Which tool?")
    assert drafts.guess("Which phase?", []) == encode_answer(tokenizer, rare)
    for answer in (usual, common):
        tokens, template = (
            encode_answer(tokenizer, answer),
            tokenizer.encode(answer_text("The phase is")),
        )
        assert (
            drafts.guess("Which phase?", tokens[: len(template) + 1]) == tokens[len(template) + 1 :]
        )
    assert drafts.guess("Which phase?", [10**6]) == ()


@pytest.mark.parametrize("kept_answers", [True, False])
def test_learnt_questions_are_drafted_and_get_the_greedy_answers(
    workdir, questions, monkeypatch, kept_answers
):
    trained, calls, by_drafts = read_trained(workdir), [], asking.answer_by_drafts
    trained = trained if kept_answers else trained.described(answers=())
    monkeypatch.setattr(asking, "answer_by_drafts", lambda *x: calls.append(1) or by_drafts(*x))
    drafted, plain = asking.Model(trained), asking.Model(trained, drafts=False)
    pictures = sorted(questions.parent.glob("images/synthetic_06/*.jpg"))[:6]
    for picture in pictures:
        pairs = zip(drafted.ask(picture, QUESTIONS), plain.ask(picture, QUESTIONS), strict=True)
        for found, expected in pairs:
            for name, value in vars(expected).items():
                close = pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
                assert getattr(found, name) == close
    drafted.ask(pictures[0], "Is it raining?")
    assert len(calls) == len(pictures)
