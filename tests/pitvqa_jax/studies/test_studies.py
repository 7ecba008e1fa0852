import csv
from pathlib import Path

import numpy as np
import pytest

from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.questions.records import QuestionRecords
from input_pipeline.synthetic import write_questions
from pitvqa_jax.studies.designs import RANK_VECTORS, Arm, fit_ranks
from pitvqa_jax.studies.output import write_study
from surgical_jax.storage.files import read_json
from surgical_jax.training.config import load_config
from tests.support import runs


def tiny_flags(records, **changes):
    flags = runs.flags("pitvqa", records, "", **changes)
    return [flag for flag in flags if not flag.startswith("--workdir")]


def test_the_third_rank_vector_is_the_presets_own_at_any_depth():
    for preset, layers in (("paper", 12), ("demo", 2)):
        adapters = load_config(f"pitvqa:{preset}").adapters
        found = [fit_ranks(*ends, layers) for ends in RANK_VECTORS[2]]
        assert found == [adapters.mora_ranks, adapters.lora_ranks]
    assert fit_ranks(18, 8, 12) == (18, 18, 16, 16, 14, 14, 12, 12, 10, 10, 8, 8)
    for mora, _ in RANK_VECTORS:
        assert not any(rank % 2 for layers in range(1, 49) for rank in fit_ranks(*mora, layers))


def test_a_table_gives_the_mean_and_deviation_over_seeds(workdir, tmp_path):
    results = read_json(workdir / "results.json")
    seeds = [results | {"exact_match": score, "meteor": None} for score in (0.5, 0.6, 0.9)]
    found, table = write_study("adapters", [Arm("LoRA", 1234, {"": seeds})], [0, 1, 2], tmp_path)
    exact = found["rows"][0]["exact_match"]
    assert exact["deviation"] == pytest.approx(np.std([0.5, 0.6, 0.9], ddof=1))
    assert "| LoRA | 1,234 | 66.7 ± 20.8 |" in table and "synthetic" in table
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        model, blind = csv.DictReader(file)
    assert model["METEOR"] == "n/a"
    assert blind["Exact match"] == f"{100 * results['baselines']['blind']['exact_match']:.1f}"


def test_a_leaked_arm_is_marked_in_its_row(tmp_path):
    results = read_json(Path(__file__).parents[2] / "fixtures/v1/pitvqa-run/results.json")
    leaked = results | {"seen_in_training": ["a"]}
    arms = [Arm("LoRA", 1, {"": [results, leaked]}), Arm("MoRA", 1, {"": [results]})]
    found, table = write_study("ranks", arms, [0, 1], tmp_path)
    assert [row["name"] for row in found["rows"]] == ["LoRA (has seen the test data)", "MoRA"]
    assert "LoRA (has seen" in table and "LoRA (has seen" in (tmp_path / "table.csv").read_text()


def test_endovis18_has_the_authors_ranks():
    adapters = load_config("pitvqa:endovis18").adapters
    assert adapters.mora_ranks == fit_ranks(26, 16, 12)
    assert adapters.lora_ranks == fit_ranks(18, 8, 12)


def test_the_report_sets_the_methods_answers_side_by_side(workdir, questions, tmp_path):
    results = read_json(workdir / "results.json")
    frames = QuestionRecords(questions, results["split"])
    for sample in results["samples"]:
        asked = {pair[:2] for pair in frames.pairs(sample["frame"])}
        assert (sample["question"], sample["answers"][0]) in asked
    right = [each | {"prediction": "<b>Yes", "right": True} for each in results["samples"]]
    earlier = {key: value for key, value in results.items() if key != "samples"}
    seeds = {"Full": earlier, "LoRA": results, "MoRA": results | {"samples": right}}
    arms = [Arm(label, 1, {"": [seed]}, questions) for label, seed in seeds.items()]
    write_study("adapters", arms, [0], tmp_path)
    page = (tmp_path / "report.html").read_text()
    marks = "data:image/jpeg", "<dt>LoRA</dt>", "<dt>MoRA</dt><dd>✓ &lt;b&gt;Yes</dd>"
    assert [page.count(mark) for mark in marks] == [len(right)] * 3 and right


def test_a_study_that_cannot_finish_does_not_start(questions, pitvqa, tmp_path):
    flags = *tiny_flags(questions), "--out", tmp_path / "out"
    assert "above the decoder's width" in pitvqa("study", "ranks", *flags, fails=True)
    assert "--second_data" in pitvqa("study", "forgetting", *flags, fails=True)
    assert not (tmp_path / "out" / "runs").exists()
    (tmp_path / "data").mkdir()
    assert "no study made it" in pitvqa("study", "ranks", "--out", tmp_path, fails=True)


@pytest.mark.full
def test_the_three_studies_share_their_runs_and_resume(questions, pitvqa, tmp_path):
    manifest = write_questions(tmp_path, operations=4, frames_per_operation=8, domain="robotic")
    prepare_questions(manifest, tmp_path / "second", synthetic=True, short_side=32)
    flags = tiny_flags(
        questions,
        model__random__width=96,
        model__random__layers=1,
        adapters__lora_ranks=32,
        adapters__mora_ranks=64,
    )
    flags += ["--out", tmp_path / "out", "--seeds", "3", "--second_data", tmp_path / "second"]
    for task in (2, 0, 1):
        assert "--array=" in pitvqa("study", "forgetting", *flags, "--gather", fails=True)
        pitvqa("study", "forgetting", *flags, "--task", task)
    gathered, _ = pitvqa("study", "forgetting", *flags, "--gather")
    found = {name: pitvqa("study", name, *flags)[0] for name in ("adapters", "ranks", "forgetting")}
    assert [len(results["rows"]) for results in found.values()] == [5, 7, 3]
    assert len(list((tmp_path / "out" / "runs").iterdir())) == 5 + 6 + 3
    lora, mora = (row["decoder_parameters"] for row in found["adapters"]["rows"][1:3])
    assert (lora, mora) == (22 * (96 + 288), 44**2)
    assert {"first_rouge_l", "second_rouge_l"} <= found["forgetting"]["rows"][2].keys()
    again, messages = pitvqa("study", "forgetting", *flags)
    assert again == found["forgetting"] == gathered and "Training" not in messages
