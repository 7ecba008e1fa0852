"""The three presets, at their own sizes."""

import numpy as np
import pytest

from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.weights.bundle import open_bundle_tensors
from surgical_jax.weights.sources import open_tensors

pytestmark = pytest.mark.full


def test_the_demo_answers_unseen_operations_far_above_the_blind_lookup(pitvqa, tmp_path):
    results, _ = pitvqa("train", "--config=pitvqa", "--workdir", tmp_path)
    assert results["split"] == "test" and results["exact_match"] >= 0.85
    assert results["exact_match"] >= results["baselines"]["blind"]["exact_match"] + 0.3


def test_the_paper_preset_trains_the_image_encoder_and_not_gpt2(questions, pitvqa, tmp_path):
    settings = {"data.path": questions, "train.steps": 2, "train.batch_size": 1}
    settings |= {"evaluation.final_frames": 1, "train.eval_every": 0}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    pitvqa("train", "--config=pitvqa:paper", "--workdir", tmp_path, *flags)
    ours, (vit, _, gpt2) = (
        open_bundle_tensors(tmp_path),
        read_trained(tmp_path).description.training.backbones,
    )
    start = open_tensors(vit)["encoder.layer.0.intermediate.dense.weight"].read().T
    assert 0 < abs(ours["vision/layer_0/mlp/up/kernel"].read() - start).max() < 1e-6
    frozen = open_tensors(gpt2)["h.0.attn.c_attn.weight"].read()
    np.testing.assert_array_equal(ours["decoder/layer_0/attention/qkv/kernel"].read(), frozen)
    assert ours["decoder/layer_0/attention/adapter/mora"].read().any()
