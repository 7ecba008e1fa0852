"""A run that starts from trained weights knows which operations those have seen."""

import shutil

import pytest

import pitvqa_jax
from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.prepare.questions import prepare_questions
from surgical_jax import cli
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import read_json
from tests.support import runs

pytestmark = pytest.mark.integration
# The first runs trained on synthetic_01 and synthetic_02, and held out synthetic_03.
FINDING = "the model has trained on synthetic_01"


def assert_reported(workdir):
    assert runs.results(workdir)["seen_in_training"] == ["synthetic_01"]
    assert FINDING in (workdir / "report.html").read_text()
    assert "These scores flatter" in (workdir / "model" / "README.md").read_text()
    assert not any(b"synthetic_0" in file.read_bytes() for file in (workdir / "model").iterdir())


def test_a_first_run_has_no_leak(tiny_run):
    for model in ("vidlpro", "pitvqa"):
        workdir = tiny_run(model)[1]
        assert runs.results(workdir)["seen_in_training"] == []
        assert "has trained on" not in (workdir / "report.html").read_text()


@pytest.mark.parametrize("reused", ["bundle", "tower"])
def test_vidlpro_reports_what_reused_weights_have_seen(reused, tiny_run, tmp_path):
    records, first = tiny_run("vidlpro")
    rows = runs.manifest_rows(records.parent)
    for row in rows:
        row["split"] = "validation" if row["operation"] == "synthetic_01" else "train"
    rows = [row for row in rows if row["operation"] != "synthetic_02"]
    manifest = runs.write_manifest(tmp_path / "clips.jsonl", rows)
    prepare_clips(manifest, tmp_path / "records", short_side=32)
    start = {"train.init_from": first}
    if reused == "tower":
        export = ["export", f"--model={first}", "--format=transformers", f"--out={tmp_path / 'x'}"]
        assert cli.main("vidlpro", "vidlpro_jax.commands", export) == 0
        start = {"model.vision_init": shutil.move(tmp_path / "x" / "vision", tmp_path / "tower")}
    flags = runs.flags("vidlpro", tmp_path / "records", tmp_path / "run", **start)
    assert runs.train_here("vidlpro", flags) == 0
    assert_reported(tmp_path / "run")
    learnt = read_json(tmp_path / "run" / "model" / "config.json")["training"]["operations"]
    assert learnt == list(hashed_names(["synthetic_01", "synthetic_02", "synthetic_03"]))


@pytest.mark.parametrize("unseen", [[], ["synthetic_03"]])
def test_pitvqa_fits_its_threshold_only_on_unseen_operations(unseen, tiny_run, tmp_path):
    records, first = tiny_run("pitvqa")
    manifest = runs.write_manifest(tmp_path / "asked.jsonl", runs.manifest_rows(records.parent))
    held_out = ["synthetic_01", *unseen]
    prepare_questions(manifest, tmp_path / "records", short_side=32, validation=held_out)
    flags = runs.flags("pitvqa", tmp_path / "records", tmp_path / "run", train__init_from=first)
    assert runs.train_here("pitvqa", flags) == 0
    assert_reported(tmp_path / "run")
    referral = read_json(tmp_path / "run" / "model" / "config.json")["referral"]
    assert referral["operations"] == list(hashed_names(unseen))
    if unseen:
        assert f"of {runs.results(first)['count']} questions" in referral["note"]
    else:
        assert not pitvqa_jax.load(tmp_path / "run").calibrated
        assert "every validation operation" in referral["note"]
