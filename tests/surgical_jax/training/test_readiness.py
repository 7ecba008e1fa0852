import json
import sys

import numpy as np
import pytest
import safetensors.numpy

from surgical_jax import cli
from surgical_jax.training import planning
from surgical_jax.training.config import load_config
from surgical_jax.weights.sources import needs_download
from tests.support.hub import served

TOWER = {
    "model_type": "vit",
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "image_size": 48,
    "patch_size": 12,
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """lab/tower has a config and, as yet, no weights."""
    with served(tmp_path, monkeypatch) as server:
        (server.root / "lab" / "tower").mkdir(parents=True)
        (server.root / "lab" / "tower" / "config.json").write_text(json.dumps(TOWER))
        yield server


@pytest.fixture
def plan(capsys):
    def run(model, *flags):
        code = cli.main(model, f"{model}_jax.commands", ["plan", f"--config={model}:demo", *flags])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("model", ["vidlpro", "pitvqa"])
def test_everything_that_is_missing_is_listed_at_once(model, hub, plan, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    flags = ["--config.model.vision_init=lab/tower", "--config.train.report_to=wandb"]
    flags += [f"--config.data.path={tmp_path}/nowhere", "--workdir=gs://bucket/run"]
    code, _, messages = plan(model, *flags, "--check")
    assert code == 2
    for expected in ("vision_init: lab/tower has neither", "data.path: ", ".[gcs]", ".[wandb]"):
        assert expected in messages


def test_only_a_check_downloads_weights_and_it_matches_their_tensors(hub, plan):
    weights = hub.root / "lab" / "tower" / "model.safetensors"
    safetensors.numpy.save_file({"embeddings.cls_token": np.zeros((1, 1, 8), "f4")}, weights)
    config = load_config("pitvqa:demo", {"model.vision_init": "lab/tower"})
    found = planning.check_readiness(config, "", pytest.fail, pytest.fail, download=False)
    assert found.missing == [] and "lab/tower is not downloaded yet" in found.notes[0]
    assert needs_download("lab/tower")
    code, _, messages = plan("pitvqa", "--config.model.vision_init=lab/tower", "--check")
    assert code == 2 and "tensors of lab/tower do not fit" in messages
    assert not needs_download("lab/tower")


def test_a_plain_plan_gives_its_figures_and_what_is_missing(hub, plan, monkeypatch):
    monkeypatch.setattr(planning, "plan", lambda *_: {"fits": True})
    monkeypatch.setattr(planning, "describe", str)
    code, printed, _ = plan("pitvqa", "--config.model.vision_init=lab/tower", "--json")
    (missing,) = json.loads(printed)["missing"]
    assert (code, json.loads(printed)["fits"]) == (0, True) and "has neither" in missing


def test_nothing_is_missing_for_the_demo(plan):
    assert plan("pitvqa", "--check")[:2] == (0, "Nothing is missing.\n")


@pytest.mark.parametrize("plugin", ["", "jax_cuda12_pjrt", "jax-cuda13-pjrt", "libtpu"])
def test_the_paper_s_run_with_no_accelerator_plugin_gets_a_note(plugin, monkeypatch):
    installed = [type("Distribution", (), {"name": name}) for name in ("jaxlib", plugin)]
    monkeypatch.setattr(planning.importlib.metadata, "distributions", lambda: installed)
    config = load_config("vidlpro:paper", {"model.vision_init": "", "model.text_init": ""})
    notes = planning.check_readiness(config, "", lambda _: None, pytest.fail, download=False).notes
    assert [".[cuda]" in note for note in notes] == [True] * (not plugin)
