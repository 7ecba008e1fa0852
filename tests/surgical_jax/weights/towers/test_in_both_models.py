"""Both models train from towers whose prefix tokens are not one [CLS]."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch

from input_pipeline.clips.records import ClipRecords
from input_pipeline.records.store import INFO_FILE
from surgical_jax import cli
from surgical_jax.weights import trees
from surgical_jax.weights.provenance import backbone_provenance
from surgical_jax.weights.vit import load_tower
from tests.support import runs, towers
from vidlpro_jax.modeling.masking import keep_patches


def command(model, *words):
    assert cli.main(model, f"{model}_jax.commands", list(map(str, words))) == 0


def changed(tower, workdir, prefix):
    """The tower's top-level parameters and modules that differ after the run."""
    trained = safetensors.numpy.load_file(workdir / "model" / "model.safetensors")
    start = trees.flatten(load_tower(tower, 16)[1])
    return {n.split("/")[0] for n, x in start.items() if not np.array_equal(trained[prefix + n], x)}


@pytest.mark.parametrize("prefix", [0, 1, 5])
def test_patch_dropping_keeps_the_prefix_tokens(prefix):
    kept = np.asarray(keep_patches(jax.random.key(0), 16, 0.5, prefix)).tolist()
    assert kept[:prefix] == list(range(prefix))
    assert len(set(kept[prefix:]) & set(range(prefix, prefix + 16))) == len(kept) - prefix == 8


@pytest.mark.integration
def test_vidlpro_says_that_its_tower_has_seen_the_benchmark(tiny_run, tmp_path):
    records = shutil.copytree(tiny_run("vidlpro")[0], tmp_path / "records")
    info = json.loads((records / INFO_FILE).read_text())
    info["extra"]["dataset"] = "cholec80"
    (records / INFO_FILE).write_text(json.dumps(info))
    tower, run = tmp_path / "DINOv2_ViTl14_size336_SurgeNetXL.pth", tmp_path / "run"
    theirs = towers.dinov2_with_registers(hidden_size=64, num_attention_heads=1, mlp_ratio=1)
    torch.save(towers.as_dinov2_trains_it(theirs), tower)

    settings = {"model.patch_drop": 0.5, "model.frozen_vision_layers": 1, "train.steps": 2}
    flags = runs.flags("vidlpro", records, run, model__vision_init=tower, **settings)
    command("vidlpro", "train", *flags)
    assert changed(tower, run, "video/image/") == {"layer_1", "norm"}
    labels = {clip.label for clip in ClipRecords(records, "validation").without_frames()}
    rows = "".join(f"{label},{label}\n" for label in sorted(labels))
    (tmp_path / "prompts.csv").write_text(f"label,prompt\n{rows}")
    flags = f"--data={records}", f"--prompts={tmp_path}/prompts.csv", f"--out={tmp_path}/test"
    command("vidlpro", "evaluate", "--model", run, *flags)
    for folder in (run, tmp_path / "test"):
        assert runs.results(folder)["seen_datasets"] == ["Cholec80"]
        assert "have seen Cholec80" in (folder / "report.html").read_text()
    assert "have seen Cholec80" in (run / "model" / "README.md").read_text()
    for kind in ("transformers", "timm"):
        command("vidlpro", "export", "--model", run, "--format", kind, "--out", tmp_path / kind)
        assert "Cholec80" in backbone_provenance(tmp_path / kind / "vision").datasets


@pytest.mark.integration
def test_pitvqa_stores_the_features_of_a_tower_with_no_cls(tiny_run, tmp_path):
    tower, run = tmp_path / "siglip", tmp_path / "run"
    towers.siglip().save_pretrained(tower)
    settings = {"model.freeze_vision": True, "model.standardise_features": True, "train.steps": 2}
    flags = runs.flags("pitvqa", tiny_run("pitvqa")[0], run, model__vision_init=tower, **settings)
    command("pitvqa", "train", *flags)
    assert changed(tower, run, "vision/") == {"norm"}
    command("pitvqa", "export", "--model", run, "--format=adapters", "--out", tmp_path / "out")
    (file,) = (tmp_path / "out").glob("*.safetensors")
    own = {name for name in safetensors.numpy.load_file(file) if name.startswith("vision/")}
    assert own == {"vision/norm/scale", "vision/norm/bias"}
