import dataclasses
import json
import shutil

import numpy as np
import pytest

import pitvqa_jax
from input_pipeline.prepare.questions import prepare_questions
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.storage.files import read_json, write_json
from tests.support.question_samples import json_lines, picture

pytestmark = pytest.mark.integration
QUESTION, UNLEARNT = "Which phase is this?", "Which organ is this?"
BLACK = np.zeros((48, 48, 3), np.uint8)


@pytest.fixture(scope="module")
def frame(questions):
    return questions.parent / "images" / "synthetic_06" / "00002.jpg"


def rows_of(questions, *splits):
    rows = map(json.loads, (questions.parent / "questions.jsonl").read_text().splitlines())
    return [r | {"image": str(questions.parent / r["image"])} for r in rows if r["split"] in splits]


def test_a_run_refers_the_unfamiliar_and_answers_any_spelling_alike(workdir, frame):
    model = pitvqa_jax.load(workdir)
    learnt, typed, other = model.ask(frame, [QUESTION, " which PHASE is this", UNLEARNT])
    assert dataclasses.replace(typed, question=QUESTION) == learnt
    assert learnt.reason == ("uncertain" if learnt.referred else None)
    assert (other.referred, other.reason) == (True, "unfamiliar_question")
    (reworded,) = model.ask(frame, "What stage of the operation is shown?")
    assert (reworded.answer, reworded.read_as, other.read_as) == (learnt.answer, QUESTION, None)
    noise = np.random.default_rng(0).integers(0, 256, BLACK.shape, np.uint8)
    for replies in model.ask([BLACK, 255 - BLACK, noise], [QUESTION, UNLEARNT]):
        assert {(each.referred, each.reason) for each in replies} == {(True, "unfamiliar_picture")}


def test_an_older_bundle_behaves_as_it_did_until_it_is_calibrated(
    workdir, questions, frame, pitvqa, tmp_path
):
    old = shutil.copytree(workdir / "model", tmp_path / "model")
    stored = read_json(old / "config.json")
    fitted = stored.pop("familiar")
    stored["referral"]["threshold"], stored["questions"] = 0, stored["questions"][:2]
    write_json(old / "config.json", stored)
    learnt, typed, other = pitvqa_jax.load(old).ask(BLACK, [QUESTION, QUESTION.lower(), UNLEARNT])
    assert (other.referred, other.reason) == (False, None) and typed.entropy != learnt.entropy

    pitvqa("calibrate", "--model", old, "--data", questions, "--coverage=0.8", "--overwrite")
    refitted = read_json(old / "config.json")["familiar"]
    assert sorted(refitted["questions"]["learnt"]) == sorted(fitted["questions"]["learnt"])
    assert refitted["pictures"]["limit"] == pytest.approx(fitted["pictures"]["limit"], rel=1e-3)
    assert pitvqa_jax.load(old).ask(BLACK, QUESTION)[0].reason == "unfamiliar_picture"


def test_other_records_teach_the_checks_nothing_and_evaluate_counts_the_reasons(
    workdir, questions, pitvqa, tmp_path
):
    black = {"question": UNLEARNT, "answer": "None."}
    rows = rows_of(questions, "validation", "test")
    rows += [
        black | {"image": str(picture(tmp_path / "new" / f"{n}.png")), "split": "train"}
        for n in range(30)
    ]
    rows += [rows_of(questions, "test")[0] | black]
    rows += [black | {"image": str(picture(tmp_path / "dark" / "0.png")), "split": "test"}]
    prepare_questions(json_lines(tmp_path / "q.jsonl", rows), tmp_path / "records", short_side=32)
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    where = "--model", model, "--data", tmp_path / "records"
    pitvqa("calibrate", *where, "--coverage=0.8", "--overwrite")
    before, after = (read_trained(each).description.familiar for each in (workdir, model))
    assert (after.questions, after.pictures.mean) == (before.questions, before.pictures.mean)

    results, _ = pitvqa("evaluate", *where, "--out", tmp_path / "scores")
    lines = (tmp_path / "scores" / "predictions.jsonl").read_text().splitlines()
    reasons = [row["reason"] for row in map(json.loads, lines) if row["type"] != "absent"]
    assert reasons.count("unfamiliar_picture") == reasons.count("unfamiliar_question") == 1
    for reason, share in results["referral"]["reasons"].items():
        assert share == pytest.approx(reasons.count(reason) / len(reasons))
    assert results["referral"]["applied"]["coverage"] == reasons.count(None) / len(reasons)


def test_a_guessed_question_is_always_referred_and_does_not_set_the_threshold(
    workdir, questions, frame, pitvqa, tmp_path
):
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    stored = read_json(model / "config.json")
    stored["familiar"]["questions"]["guessed"] = [QUESTION]
    write_json(model / "config.json", stored)
    where = "--model", model, "--data", questions
    fitted, _ = pitvqa("calibrate", *where, "--coverage=1", "--overwrite")
    others = [row for row in rows_of(questions, "validation") if row["question"] != QUESTION]
    others = [row for row in others if row["type"] != "absent"]
    assert f"100.0% of {len(others)} questions" in fitted["note"]

    results, _ = pitvqa("evaluate", *where, "--split=validation", "--out", tmp_path / "scores")
    rows = list(map(json.loads, (tmp_path / "scores/predictions.jsonl").read_text().splitlines()))
    rows = [row for row in rows if row["type"] != "absent"]
    assert {(row["question"] == QUESTION, row["reason"]) for row in rows} == {
        (True, "uncertain"),
        (False, None),
    }
    assert results["referral"]["applied"]["coverage"] == len(others) / len(rows)
    loaded = pitvqa_jax.load(model)
    assert loaded.ask(frame, QUESTION.upper())[0].reason == "uncertain"
    assert QUESTION in loaded.referral


def test_evaluate_asks_again_in_held_out_wordings(workdir, questions, pitvqa, tmp_path):
    counting, reworded = "How many instruments are there?", "Tally the instruments."
    rows = rows_of(questions, "test")
    # The model has learnt the second from other records, so it would be no test.
    first = next(row for row in rows if row["question"] == counting)
    first["held_out_wordings"] = [reworded, "which step is this"]
    prepare_questions(json_lines(tmp_path / "q.jsonl", rows), tmp_path / "records", short_side=32)
    results, _ = pitvqa(
        "evaluate", "--model", workdir, "--data", tmp_path / "records", "--out", tmp_path / "out"
    )
    assert results["exact_match"] == read_json(workdir / "results.json")["exact_match"]

    asked = [row for row in rows if row["question"] == counting]
    replies = pitvqa_jax.load(workdir).ask([row["image"] for row in asked], reworded)
    right = [reply.answer == row["answer"] for row, (reply,) in zip(asked, replies, strict=True)]
    found = results["held_out_wordings"]
    assert (found["count"], found["exact_match"], found["unfamiliar"]) == (7, np.mean(right), 1)
    for name, scores in (("as_written", results), ("blind", results["baselines"]["blind"])):
        assert (
            found["baselines"][name]["exact_match"] == scores["by_type"]["quantity"]["exact_match"]
        )
    assert found["exact_match"] < found["baselines"]["as_written"]["exact_match"]
    assert "In held-out wordings, 7 of" in (tmp_path / "out" / "report.html").read_text()
