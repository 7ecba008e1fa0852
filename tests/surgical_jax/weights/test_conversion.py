import json
import os

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.resizing import interpolation_matrix
from surgical_jax.weights.vit import read_vit_config
from tests.support import checkpoints
from vidlpro_jax.modeling.model import ModelConfig, param_shapes
from vidlpro_jax.weights.convert import load_backbones, read_bert_config

KEY = "encoder.layer.0.attention.attention.key.weight"


@pytest.fixture
def vit(tmp_path):
    checkpoints.vit().save_pretrained(tmp_path)
    return tmp_path


def load(folder):
    config = ModelConfig(read_vit_config(folder), BertConfig(10, 8, 2, 2, 8), fusion_layers=1)
    return {name: read() for name, read in load_backbones(config, folder, "").items()}


def same(found, expected):
    return jax.tree.all(jax.tree.map(np.array_equal, found, expected))


def take_tensors(folder):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    return tensors


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop(KEY), f"missing: {KEY}"),
        (lambda t: t.update({KEY: torch.zeros(32, 31)}), f"misshapen: {KEY}"),
        (
            lambda t: t.update({"embeddings.position_embeddings": torch.zeros(1, 9, 32)}),
            "misshapen",
        ),
        (lambda t: t.update({"encoder.surprise": torch.zeros(1)}), "unexplained: encoder.surprise"),
    ],
)
def test_conversion_is_strict(change, message, vit):
    tensors = take_tensors(vit)
    change(tensors)
    safetensors.torch.save_file(tensors, vit / "model.safetensors")
    with pytest.raises(UserError, match=message):
        load(vit)


def test_shards_and_half_precision(vit, tmp_path):
    checkpoints.vit().to(torch.bfloat16).save_pretrained(tmp_path / "shards", max_shard_size="10KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 2
    rounded = {name: x.astype("bfloat16").astype("float32") for name, x in load(vit).items()}
    assert same(load(tmp_path / "shards"), rounded)


def test_an_old_pickle_with_a_prefix_and_gamma(vit):
    expected = load(vit)
    old = {
        "vit."
        + name.replace("layernorm.weight", "layernorm.gamma").replace(
            "layernorm.bias", "layernorm.beta"
        ): x
        for name, x in take_tensors(vit).items()
    }
    torch.save(old | {"classifier.weight": torch.zeros(5, 32)}, vit / "pytorch_model.bin")
    assert same(load(vit), expected)


def test_a_pickle_that_carries_code_is_refused(vit):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(vit / "ran"),)

    torch.save(take_tensors(vit) | {"payload": Payload()}, vit / "pytorch_model.bin")
    with pytest.raises(UserError, match="could run code"):
        load(vit)
    assert not (vit / "ran").exists()


def test_a_truncated_file_a_wrong_model_and_a_wrong_path(vit):
    os.truncate(vit / "model.safetensors", 9000)
    with pytest.raises(UserError, match="cut short"):
        load(vit)
    with pytest.raises(UserError, match="must be a BERT"):
        read_bert_config(vit)
    with pytest.raises(UserError, match="does not exist"):
        read_vit_config(vit / "absent")


def test_only_a_whole_word_head_may_be_absent(vit, tmp_path):
    folder = tmp_path / "bert"
    transformers.BertModel(checkpoints.bert().config).save_pretrained(folder)
    config = ModelConfig(read_vit_config(vit), read_bert_config(folder), fusion_layers=1)
    new = {n for n in param_shapes(config) if n.startswith("text/")} - load_backbones(
        config, "", folder
    ).keys()
    assert {name.split("/")[-3] for name in new if name.endswith("kernel")} == {
        "word_head",
        "cross_attention",
    }
    tensors = take_tensors(folder) | {"cls.predictions.bias": torch.zeros(120)}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError, match="missing: cls.predictions.transform"):
        load_backbones(config, "", folder)


def test_the_checkpoints_own_pixel_statistics_are_used(vit):
    (vit / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.1, 0.2, 0.3], "image_std": 0.4})
    )
    config = read_vit_config(vit)
    assert (config.pixel_mean, config.pixel_std) == ((0.1, 0.2, 0.3), (0.4, 0.4, 0.4))


@given(st.integers(1, 12), st.integers(1, 50), st.booleans())
def test_interpolation_is_pytorchs(old, new, cubic):
    mode = "bicubic" if cubic else "bilinear"
    expected = torch.nn.functional.interpolate(torch.eye(old)[None, None], (new, old), mode=mode)
    np.testing.assert_allclose(interpolation_matrix(old, new, cubic), expected[0, 0], atol=1e-5)
