import dataclasses
import json
import shutil

import numpy as np
import pytest

import pitvqa_jax
from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax.commands import main
from pitvqa_jax.evaluation import benchmark, predict, report
from pitvqa_jax.evaluation.text_metrics import METRICS, is_exact
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.nn.layers import Compute
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import read_json
from surgical_jax.training.sharding import Placement, make_mesh


@pytest.fixture(scope="module")
def evaluated(workdir, questions, tmp_path_factory):
    out = tmp_path_factory.mktemp("scores")
    assert main(["evaluate", f"--model={workdir}", f"--data={questions}", f"--out={out}"]) == 0
    return out


def predictions(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


def test_evaluate_repeats_the_runs_results_and_score_agrees(evaluated, workdir, questions, pitvqa):
    results, trained = read_json(evaluated / "results.json"), read_json(workdir / "results.json")
    assert results == {key: trained[key] for key in results}
    scored, _ = pitvqa("score", evaluated / "predictions.jsonl", "--train", questions)
    for key in (*METRICS, "count"):
        assert scored[key] == pytest.approx(results[key])
        assert scored["baselines"]["blind"][key] == pytest.approx(
            results["baselines"]["blind"][key]
        )
    assert scored["referral"]["entropy"]["area"] == results["referral"]["entropy"]["area"]


def test_each_question_is_answered_once_as_ask_answers_it(evaluated, workdir, questions):
    model, records = pitvqa_jax.load(workdir), QuestionRecords(questions, "test")
    asked = [
        (frame.name, answer)
        for frame in map(records.__getitem__, range(len(records)))
        for answer in model.ask(frame.image, [pair.question for pair in frame.pairs])
    ]
    rows = predictions(evaluated)
    for row, (name, answer) in zip(rows, asked, strict=True):
        expected = name, answer.question, answer.answer, answer.referred
        assert (row["image"], row["question"], row["prediction"], row["referred"]) == expected
        assert row["reason"] == answer.reason
        assert row["entropy"] == pytest.approx(answer.entropy, rel=1e-3)
        assert row["confidence"] == pytest.approx(answer.confidence, rel=1e-3)
    rows = [row for row in rows if row["type"] != "absent"]
    answered = [
        is_exact(row["references"], row["prediction"]) for row in rows if not row["referred"]
    ]
    applied = read_json(evaluated / "results.json")["referral"]["applied"]
    assert applied["coverage"] == pytest.approx(len(answered) / len(rows))
    assert applied["error_rate"] == pytest.approx(1 - np.mean(answered))


def test_the_control_shows_each_frames_questions_another_picture(workdir, questions, monkeypatch):
    monkeypatch.setattr(predict, "_QUESTIONS_A_DEVICE", 9)
    monkeypatch.setattr(predict, "_MOST_SLOTS", 3)
    trained, records = read_trained(workdir), QuestionRecords(questions, "test")
    exam = benchmark.open_evaluation_set(records, trained.description.model, trained.tokenizer, 5)
    others = dict(zip(exam.records, exam.other_records(), strict=True))
    assert sorted(others.values()) == sorted(others) and all(a != b for a, b in others.items())
    placement = Placement(make_mesh({"data": -1, "fsdp": 1, "model": 1}))
    found = list(predict.predict(trained, exam, placement, Compute(), wrong_images=True))
    assert len(found) == sum(len(records.pairs(record)) for record in others)
    model = pitvqa_jax.load(workdir)
    for each in found:
        (answer,) = model.ask(records[others[each.record]].image, each.asked.question)
        assert (each.text, each.entropy) == (answer.answer, pytest.approx(answer.entropy, rel=1e-3))


def test_scoring_training_operations_warns_and_text_stays_text(workdir, questions):
    trained = read_trained(workdir)
    calibration = trained.description.referral
    scored = benchmark.score_records(trained, questions, "train", 1).with_referral(calibration)
    assert "trained on synthetic_01" in scored.results["notes"][0]
    assert "wrong_images" not in scored.results["baselines"]
    sample, picture = scored.samples[0]
    marked = dataclasses.replace(scored, samples=[(sample._replace(text="<b>bold"), picture)])
    assert "&lt;b&gt;bold" in report.evaluation_page("", marked, calibration).render()


def test_evaluate_keeps_what_is_there(evaluated, workdir, questions, pitvqa):
    command = "evaluate", "--model", workdir, "--data", questions, "--out", evaluated
    assert "--overwrite" in pitvqa(*command, fails=True)
    assert "--max_frames" in pitvqa(*command, "--overwrite", "--max_frames=-1", fails=True)
    assert predictions(evaluated)


def test_calibrate_stores_a_threshold_fitted_on_validation(workdir, questions, pitvqa, tmp_path):
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    where = "--model", model, "--data", questions
    assert "--overwrite" in pitvqa("calibrate", *where, "--coverage", 0.5, fails=True)
    fitted, _ = pitvqa(
        "calibrate", *where, "--coverage=0.5", "--uncertainty=max_entropy", "--overwrite"
    )
    assert fitted["operations"] == list(hashed_names(["synthetic_05"]))
    assert fitted["test"]["count"] == read_json(workdir / "results.json")["count"]
    results, _ = pitvqa("evaluate", *where, "--split", "validation", "--out", tmp_path / "scores")
    rows = predictions(tmp_path / "scores")
    rows = [row for row in rows if row["type"] != "absent"]
    assert np.mean([row["referred"] for row in rows]) == pytest.approx(0.5, abs=0.02)
    assert all(row["referred"] == (row["max_entropy"] > fitted["threshold"]) for row in rows)
    assert "fitted on these operations" in results["notes"][0]


def test_calibrate_refuses_what_it_cannot_do(workdir, questions, pitvqa, tmp_path):
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    before = (model / "config.json").read_bytes()
    command = "calibrate", "--model", model, "--error_rate=0.2", "--overwrite", "--data"
    for operation, message in (("synthetic_01", "has trained on"), ("new", "cannot be reached")):
        rows = [
            {"image": str(picture), "question": "Which phase is this?", "answer": "None of them."}
            | {"operation": operation, "split": "validation"}
            for picture in (questions.parent / "images" / "synthetic_05").iterdir()
        ]
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        pitvqa("prepare", tmp_path / "rows.json", "--out", tmp_path / operation, "--workers", 1)
        assert message in pitvqa(*command, tmp_path / operation, fails=True)
    assert (model / "config.json").read_bytes() == before
