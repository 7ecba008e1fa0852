"""A two-layer regression that compiles in a moment, to test the trainer apart from any model."""

import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surgical_jax.errors import StoppedError
from surgical_jax.training import trainer
from surgical_jax.training.config import load_config
from surgical_jax.training.objective import Objective
from surgical_jax.training.task import RunOutputs
from surgical_jax.weights.bundle import Bundle
from surgical_jax.weights.tokenizer import word_tokenizer

SETTINGS = {
    "train.steps": 6,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.eval_every": 2,
    "train.checkpoint_every": 2,
    "optimizer.learning_rate": 0.01,
}


def init(key):
    up, down = jax.random.normal(key, (2, 64, 64)) / 8
    return {"fixed": {"kernel": jnp.eye(64)}, "up": {"kernel": up}, "down": {"kernel": down}}


def loss(params, batch, key):
    hidden = jnp.tanh(batch["x"] @ params["fixed"]["kernel"] @ params["up"]["kernel"])
    return jnp.sum((hidden @ params["down"]["kernel"] - batch["x"]) ** 2), {}


class ToyTask:
    objective = Objective(init, loss, trains=lambda name: "fixed" not in name, additive=True)
    unit, steps_per_epoch, data_fingerprint, best_by = "rows", 4, "first", None

    def __init__(self, config, workdir):
        self.config = config

    def pretrained(self):
        return {}

    def init_from_data(self, params, placement):
        return {}

    def prepare(self, params, placement):
        pass

    def batch(self, step):
        return np.random.default_rng(step).standard_normal((8, 64), np.float32)

    def batches(self, first_step, rows):
        for step in range(first_step, 10**6):
            yield {"x": self.batch(step)[rows]}

    def evaluate(self, params, placement):
        return {"validation_size": float(np.abs(params["up"]["kernel"]).sum())}

    def finish(self, params, placement, history):
        return RunOutputs(
            Bundle("toy", {}, params, word_tokenizer([])), {"lines": len(history)}, "", ""
        )


def train(workdir, task=ToyTask, **overrides):
    """Keys are given with __ for the dot."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return trainer.train(load_config("vidlpro:demo", SETTINGS | overrides), workdir, task)


def acting_at(when, action):
    """A task that calls `action(batch)` as it makes the batch of step `when`, counted from 1."""

    class Task(ToyTask):
        def batch(self, step):
            batch = super().batch(step)
            if step + 1 == when:
                action(batch)
            return batch

    return Task


def stop_at(workdir, step, number=signal.SIGTERM, **overrides):
    with pytest.raises(StoppedError, match=f"step {step} of") as stopped:
        train(workdir, acting_at(step, lambda _: os.kill(os.getpid(), number)), **overrides)
    assert stopped.value.exit_code == 128 + number
