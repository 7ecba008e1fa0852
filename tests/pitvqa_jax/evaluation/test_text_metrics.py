import json
import random
import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import corpus_bleu
from nltk.translate.meteor_score import meteor_score
from rouge_score.rouge_scorer import RougeScorer

from pitvqa_jax.evaluation.text_metrics import (
    answer_scores,
    blind_answer,
    blind_table,
    is_exact,
    states_key,
)
from pitvqa_jax.evaluation.wordnet import find_wordnet
from surgical_jax.errors import UserError
from tests.support.question_samples import json_lines, pitvqa_error, pitvqa_json, text_file

WORDS = ["the", "The", "tool", "tools", "is", "large", "big", ",", "left-top", "idle."]
sentences = st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join)


@pytest.fixture
def wordnet():
    return find_wordnet() or pytest.skip("WordNet is not installed")


def library_scores(rows):
    references = [[reference.split() for reference in row[0]] for row in rows]
    predictions = [row[1].split() for row in rows]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scores = {
            f"bleu_{n}": corpus_bleu(references, predictions, (1 / n,) * n) for n in range(1, 5)
        }
    scorer = RougeScorer(["rouge1", "rougeL"])
    for name, theirs in (("rouge_1", "rouge1"), ("rouge_l", "rougeL")):
        scores[name] = np.mean(
            [max(scorer.score(r, row[1])[theirs].fmeasure for r in row[0]) for row in rows]
        )
    if wordnet := find_wordnet():
        pairs = zip(references, predictions, strict=True)
        scores["meteor"] = np.mean([meteor_score(*pair, wordnet=wordnet) for pair in pairs])
    return scores


def assert_equals_libraries(scores, rows):
    expected = library_scores(rows)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@given(
    st.lists(
        st.tuples(
            st.lists(sentences.filter(bool), min_size=1, max_size=2),
            sentences,
            st.sampled_from("ab"),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_scores_equal_the_libraries_overall_and_by_type(rows):
    scores = answer_scores(iter(rows))
    assert_equals_libraries(scores, rows)
    assert scores["by_type"].keys() == {row[2] for row in rows}
    for category, part in scores["by_type"].items():
        assert_equals_libraries(part, [row for row in rows if row[2] == category])


@pytest.mark.parametrize("count", [600, pytest.param(None, marks=pytest.mark.full)])
def test_scores_equal_the_libraries_on_real_sentences(real_data, count):
    text = (real_data / "endovis18-text/consolidate0.txt").read_text()
    answers = re.findall(r"\? (.+?) ?(?=what |where |$)", text, re.MULTILINE)
    assert len(answers) == 10_574
    rng = random.Random(0)
    rows = [
        ([answer], rng.choice([answer, answer, "", answer[:20], rng.choice(answers)]))
        for answer in answers[:count]
    ]
    assert_equals_libraries(answer_scores(rows), rows)


def test_meteor_finds_synonyms(wordnet):
    # Three words match in one chunk: 1 - 0.5 * (1 / 3) ** 3.
    assert answer_scores([("the bowel wall", "the gut wall")])["meteor"] == pytest.approx(
        1 - 0.5 / 27
    )


def test_without_wordnet_meteor_is_unavailable_even_for_identical_sentences(tmp_path, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    scores = answer_scores([("the same words", "the same words")])
    assert (scores["meteor"], scores["rouge_l"]) == (None, 1)
    assert "apt-get install wordnet-base" in scores["notes"][0]


def test_exact_match_and_key_facts_ignore_case_spacing_and_a_final_stop():
    assert is_exact(["Hook.", "The tools are hook , clip"], " the  TOOLS are hook, clip .")
    assert not is_exact("It is 1.5", "It is 15") and not is_exact("Idle.", "")
    assert states_key(["drill", "Top  left"], "At the top left.")
    assert not states_key("one", "None is on the bone.") and not states_key("", "Anything.")
    scores = answer_scores(
        [("A hook.", "hook", "x", "hook"), ("Two.", "One.", "x", "two"), ("Yes", "yes", "y")]
    )
    assert (scores["exact_match"], scores["key_accuracy"]) == (1 / 3, 1 / 2)
    assert scores["by_type"]["y"]["key_accuracy"] is None


def test_listing_every_instrument_wins_the_key_fact_but_not_the_strict_one():
    keys = ["hook", "grasper and clipper", "bipolar forceps", "grasper"]

    def scores(predict):
        rows = [(f"It is the {key}.", predict(key), "instrument", key) for key in keys]
        rows.append(("It is at the top.", "The hook is at the top.", "position", "top"))
        found = answer_scores(rows, meteor=False)["by_type"]
        assert found["position"]["strict_key_accuracy"] == 1  # A hook is no rival of a place.
        return found["instrument"]["key_accuracy"], found["instrument"]["strict_key_accuracy"]

    assert scores(lambda key: "Hook, grasper and clipper, bipolar forceps.") == (1, 0)
    assert scores(lambda key: f"I see a {key.upper()} here, unhooked") == (1, 1)
    # The clipper is a rival although it is never a key alone, and comes after the hook's answer.
    assert scores(lambda key: f"The {key}, or a clipper.") == (1, 1 / 4)
    assert scores(lambda key: "The grasper.") == (1 / 4, 1 / 4)
    either = [(["The hook.", "The drill."], "A hook and a drill.", "", ["hook", "drill"])]
    assert answer_scores(either, meteor=False)["strict_key_accuracy"] == 1


def test_intervals_resample_operations_not_answers():
    def rows(operations):
        return [("yes", "yes" if n % 2 else "no", "", "", f"op{n}") for n in range(operations)] * 50

    assert answer_scores(rows(4), meteor=False)["intervals"] is None
    # Student's interval for ten ones and ten zeros is 0.5 +- 2.093 * 0.513 / sqrt(20).
    assert answer_scores(rows(20), meteor=False)["intervals"]["exact_match"] == pytest.approx(
        [0.26, 0.74], abs=0.02
    )


def test_no_answers_and_a_type_for_every_answer_are_refused():
    with pytest.raises(UserError, match="no answers"):
        answer_scores([], meteor=False)
    with pytest.raises(UserError, match="over 500 question types"):
        answer_scores((("a", "a", str(n)) for n in range(600)), meteor=False)


def test_the_blind_table_gives_the_commonest_answer_in_any_order():
    pairs = [
        ("Which?", "Hook."),
        ("which ?", "hook"),
        ("Which?", "Clip."),
        *[("Where?", "Left.")] * 3,
    ]
    table = json.loads(json.dumps(blind_table(pairs)))
    assert table == blind_table(reversed(pairs))
    assert [blind_answer(table, q) for q in ("WHICH?", "Where?", "New?")] == [
        "Hook.",
        "Left.",
        "Left.",
    ]


def test_score_reads_a_spreadsheet_with_empty_predictions_and_two_right_answers(tmp_path, capsys):
    lines = [
        "Image;Question;Answer;Prediction;Entropy",
        "1.png;Centre?;the drill;the suction;0,5",
        "1.png;Centre?;the suction;the suction;0,5",
        "2.png;Centre?;the drill;;2",
    ]
    scores = pitvqa_json(capsys, "score", text_file(tmp_path / "p.csv", "\n".join(lines)))
    assert (scores["count"], scores["exact_match"]) == (2, 0.5)
    assert_equals_libraries(
        scores, [(["the drill", "the suction"], "the suction"), (["the drill"], "")]
    )
    assert scores["referral"]["entropy"]["risk"] == [0, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("answer,prediction\na,a\n,b\n", "line 3: answer is empty"),
        ("answer,guess\na,a\n", "no 'prediction' column"),
        ("answer,prediction\n", "has no rows"),
        (f"answer,prediction\na,{'a ' * 2001}\n", "line 2 has a text of 4,001 characters"),
    ],
    ids=range(4),
)
def test_score_names_what_is_wrong_with_a_file(tmp_path, capsys, content, message):
    assert message in pitvqa_error(capsys, "score", text_file(tmp_path / "p.csv", content))


def test_the_blind_lookup_on_real_questions(real_data, tmp_path, capsys):
    manifest = real_data / "cholect50/questions.jsonl"
    rows = map(json.loads, manifest.read_text().splitlines())
    perfect = [{**row, "prediction": row["answer"]} for row in rows if row["split"] == "validation"]
    scores = pitvqa_json(
        capsys, "score", json_lines(tmp_path / "p.jsonl", perfect), "--train", manifest
    )
    blind = scores["baselines"]["blind"]
    assert scores["exact_match"] == 1
    assert (round(blind["exact_match"], 3), round(blind["bleu_4"], 3)) == (0.373, 0.752)
