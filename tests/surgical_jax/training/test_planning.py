import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from surgical_jax import cli
from surgical_jax.training import planning
from surgical_jax.training.config import load_config
from surgical_jax.training.sharding import Placement, make_mesh, partition
from surgical_jax.weights import trees
from tests.support import cudnn, runs
from tests.support.toy_task import ToyTask

MODELS = ["vidlpro", "pitvqa"]


@pytest.mark.parametrize("micro_batches", [1, 4])
def test_a_plan_counts_what_can_be_counted_by_hand(micro_batches):
    config = load_config(
        "vidlpro:demo", {"train.batch_size": 8, "train.micro_batches": micro_batches}
    )
    batch, placement = (
        {"x": jax.ShapeDtypeStruct((8, 64), "float32")},
        Placement(make_mesh(config.mesh)),
    )
    found = planning.plan(config, ToyTask.objective, batch, placement, capacity=50_000)
    # Three products forward, two for the trained matrices, and one back through the last.
    assert found["flops"] == 6 * 2 * 8 * 64 * 64
    assert found["memory"]["total"] >= found["memory"]["state"] == (3 + 4) * 64 * 64 * 4 + 3 * 4
    assert found["fits"] is False
    assert f"micro_batches={2 * micro_batches}" in planning.describe(found)


def test_an_unknown_topology(capsys):
    assert cli.main("pitvqa", "pitvqa_jax.commands", ["plan", "--topology=v4-7"]) == 2
    assert "v4-8" in capsys.readouterr().err


def test_this_jax_takes_the_options_of_a_quick_tpu_plan():
    """A CPU's compiler also lacks libtpu's own option, as a later libtpu may."""
    assert planning.compile_quickly(jax.jit(lambda x: x + 1).lower(1.0))(1.0) == 2


def test_odd_sizes_stay_whole():
    mesh = jax.sharding.AbstractMesh((1, 2, 4), ("data", "fsdp", "model"))
    assert tuple(partition("decoder/words", (50257, 768), mesh)) == (None, ("fsdp", "model"))
    assert tuple(partition("decoder/layer_0/mlp/up/kernel", (767, 3072), mesh)) == (None, "model")
    assert tuple(partition("decoder/layer_0/mlp/up/kernel", (767, 3), mesh)) == ()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("preset", ["demo", pytest.param("paper", marks=pytest.mark.full)])
def test_the_step_lowers_for_cuda(model, preset):
    settings = {"train.dtype": "bfloat16", "train.attention": "xla", "train.remat": True}
    config = load_config(f"{model}:{preset}", settings)
    blueprint = importlib.import_module(f"{model}_jax.training.build").objective_and_batch
    traced, state = planning.trace_step(
        config, *blueprint(config), Placement(make_mesh(config.mesh))
    )
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "xbf16>" in text
    if preset == "paper":  # As far as a plan for a TPU gets without libtpu.
        assert "xbf16>" in traced.lower(lowering_platforms=("tpu",)).as_text()
    assert text.count("tf.aliasing_output") == len(jax.tree.leaves(state))  # All of it is donated.
    assert {str(x.dtype) for x in trees.flatten(state.params).values()} == {"float32"}


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_the_papers_step_lowers_with_cudnn_in_all_twelve_image_layers(model, monkeypatch):
    cudnn.stand_in(monkeypatch.setattr)
    config = load_config(f"{model}:paper", {"train.dtype": "bfloat16", "train.attention": "cudnn"})
    blueprint = importlib.import_module(f"{model}_jax.training.build").objective_and_batch
    traced, _ = planning.trace_step(config, *blueprint(config), Placement(make_mesh(config.mesh)))
    assert str(traced.jaxpr).count("= dot_product_attention_bwd") >= 12
    assert "SoftmaxBackward" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_the_papers_step_compiles_for_a_tpu(model):
    libtpu = Path(sys.prefix) / "libtpu"
    if not libtpu.is_dir():
        pytest.skip("`make test-full` installs libtpu")
    command = [sys.executable, "-m", f"{model}_jax", "plan", "--topology=v4-8", "--json"]
    command += ["--config.train.remat=True"] * (model == "vidlpro")
    environment = os.environ | {"PYTHONPATH": str(libtpu)}
    found = json.loads(subprocess.check_output(command, cwd=runs.ROOT, env=environment))
    print(planning.describe(found))
    assert (found["device"], found["dtype"], found["fits"]) == ("TPU v4", "bfloat16", True)
    assert found["collectives"]["all-reduce"]
