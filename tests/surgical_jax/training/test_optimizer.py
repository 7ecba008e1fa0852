import jax
import numpy as np
import optax
import pytest
import torch

from surgical_jax.training.optimizer import (
    OptimizerConfig,
    make_optimizer,
    make_schedule,
    plateau_factor,
)
from surgical_jax.training.sharding import Placement, make_mesh
from surgical_jax.training.step import abstract_state
from tests.support import runs
from tests.support.toy_task import ToyTask, stop_at, train


def test_updates_match_pytorch():
    config = OptimizerConfig(8, 2, learning_rate=0.1, weight_decay=0.2, clip_norm=1.5)
    rng = np.random.default_rng(0)
    ours = {"kernel": rng.standard_normal((3, 2), np.float32), "bias": np.ones(2, np.float32)}
    theirs = {name: torch.tensor(value, requires_grad=True) for name, value in ours.items()}
    groups = [{"params": [theirs["kernel"]]}, {"params": [theirs["bias"]], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0.2)
    optimizer = make_optimizer(config, lambda name: 3.0 if name == "bias" else 1.0)
    moments, update = optimizer.init(ours), jax.jit(optimizer.update)
    for step in range(8):
        rate = 0.1 * ((step + 1) / 3 if step < 2 else (1 + np.cos(np.pi * (step - 2) / 6)) / 2)
        reference.param_groups[0]["lr"], reference.param_groups[1]["lr"] = rate, 3 * rate
        gradients = {name: rng.standard_normal(x.shape, np.float32) for name, x in ours.items()}
        for name, gradient in gradients.items():
            theirs[name].grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_(theirs.values(), 1.5)
        reference.step()
        updates, moments = update(gradients, moments, ours)
        ours = optax.apply_updates(ours, updates)
        assert make_schedule(config)(step) == pytest.approx(rate, rel=1e-5)
    for name, value in ours.items():
        np.testing.assert_allclose(value, theirs[name].detach(), atol=1e-5)


def test_frozen_parameters_have_no_optimizer_state():
    optimizer = make_optimizer(OptimizerConfig(1), lambda name: 1.0)
    placement = Placement(make_mesh({"data": -1, "fsdp": 1, "model": 1}))
    state = abstract_state(ToyTask.objective, optimizer, placement)
    assert list(state.frozen) == ["fixed"]
    assert sum(x.size for x in jax.tree.leaves(state.optimizer) if x.ndim) == 2 * 2 * 64 * 64


@pytest.mark.parametrize("seed", range(3))
def test_the_plateau_schedule_cuts_after_every_five_epochs_without_a_better_score(seed):
    scores = np.random.default_rng(seed).random(60) + np.arange(60) / 200
    factor, stalled = 1.0, 0
    for epoch, score in enumerate(scores):
        stalled = 0 if score > scores[:epoch].max(initial=0) else stalled + 1
        factor *= 0.8 if stalled and stalled % 5 == 0 else 1
        so_far = [(7 * (n + 1), each) for n, each in enumerate(scores[: epoch + 1])]
        assert plateau_factor(so_far, 7) == pytest.approx(factor)
    assert factor < 0.7


class Stalled(ToyTask):
    steps_per_epoch, best_by = 0.4, "validation_score"

    def evaluate(self, params, placement):
        return {"validation_score": 0.5}


def test_a_stalled_run_takes_smaller_steps_and_resumes_exactly(tmp_path, monkeypatch):
    settings = {"optimizer__schedule": "plateau", "optimizer__warmup_epochs": 0.0}
    train(tmp_path / "whole", Stalled, **settings)
    rates = [line["learning_rate"] for line in runs.logged(tmp_path / "whole")]
    assert rates == pytest.approx([0.01] * 4 + [0.008] * 2)
    train(tmp_path / "constant", Stalled, **settings | {"optimizer__schedule": "constant"})
    cut, constant = runs.losses(tmp_path / "whole"), runs.losses(tmp_path / "constant")
    assert cut[:5] == pytest.approx(constant[:5]) and cut[5] != pytest.approx(constant[5])
    monkeypatch.setattr("tests.support.toy_task.ToyTask", Stalled)
    stop_at(tmp_path / "stopped", 5, **settings)
    train(tmp_path / "stopped", Stalled, **settings)
    assert runs.weights(tmp_path / "stopped") == runs.weights(tmp_path / "whole")
