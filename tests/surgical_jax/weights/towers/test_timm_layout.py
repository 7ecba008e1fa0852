"""Checkpoints with timm's tensor names, against PyTorch's own layers and transformers' DINOv2."""

import argparse
import json
import logging

import jax
import pytest
import safetensors.torch
import torch

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import Vit
from surgical_jax.weights.vit import load_tower, read_vit_config
from tests.support import towers
from tests.support.checkpoints import relative_error
from tests.support.towers import TimmLike, assert_same_tower


@pytest.fixture(scope="module")
def theirs():
    return TimmLike()


def loaded(state, path):
    torch.save(state, path)
    return load_tower(path)


def features(tower):
    """Our outputs on random images, and those images as PyTorch takes them."""
    config, params = tower
    images = towers.random_images(config)
    run = jax.jit(lambda p: Vit(config).apply({"params": p}, images, method="features"))
    return run(params), towers.normalised(images, config)


def test_tokens_are_those_of_pytorchs_encoder_layer(theirs, tmp_path):
    tower = loaded(theirs.timm_names(), tmp_path / "tower.pth")
    assert tower[0].pixel_mean == (0.485, 0.456, 0.406)
    found, pixels = features(tower)
    expected = theirs(pixels).detach()
    assert relative_error(found.patches, expected[:, 1:]) < 1e-5
    assert relative_error(found.pooled, expected[:, 0]) < 1e-5


@pytest.mark.integration
def test_a_norm_after_the_mean_as_in_a_fine_tuned_mae(theirs, tmp_path):
    state = {towers.renamed(n, {"^norm": "fc_norm"}): x for n, x in theirs.timm_names().items()}
    found, pixels = features(loaded(state, tmp_path / "tower.pth"))
    expected = theirs.norm(theirs.before_the_norm(pixels)[:, 1:].mean(1))
    assert relative_error(found.pooled, expected.detach()) < 1e-5


def test_the_tower_is_found_in_a_training_checkpoint(theirs, tmp_path, caplog):
    expected = loaded(theirs.timm_names(), tmp_path / "plain.pth")
    student = {name: x + 1 for name, x in theirs.timm_names("module.backbone.").items()}
    head = {"head.mlp.0.weight": torch.ones(2, 2)}
    dino = {"student": student, "teacher": theirs.timm_names("backbone.") | head, "epoch": 3}
    decoder = dict.fromkeys(
        ["mask_token", "decoder_pos_embed", "decoder_blocks.0.norm1.weight"], torch.ones(2)
    )
    mae = {"model": theirs.timm_names() | decoder, "args": argparse.Namespace(lr=0.1)}
    with caplog.at_level(logging.INFO, "surgical_jax"):
        assert_same_tower(loaded(dino, tmp_path / "dino.pth"), expected)
        assert_same_tower(loaded(mae, tmp_path / "mae.pth"), expected)
    assert "Reading teacher.backbone.* of" in caplog.text
    assert "Not used: decoder_blocks, decoder_pos_embed, mask_token." in caplog.text
    with pytest.raises(UserError, match=r"several towers, under left\., right\."):
        loaded({"left": theirs.timm_names(), "right": theirs.timm_names()}, tmp_path / "two.pth")


@pytest.mark.integration
@pytest.mark.parametrize("rows", ["cls", "patches only", "cls and registers"])
def test_dinov2_with_each_layout_of_positions(rows, tmp_path):
    theirs = towers.dinov2_with_registers(
        hidden_size=64, num_attention_heads=1, use_swiglu_ffn=True, num_register_tokens=2
    )
    state = towers.as_dinov2_trains_it(theirs)
    first, patches = state["pos_embed"][:, :1], state["pos_embed"][:, 1:]
    if rows == "patches only":  # As timm converts it.
        state |= {"pos_embed": patches, "cls_token": state["cls_token"] + first}
        state["reg_token"] = state.pop("register_tokens")
    elif rows == "cls and registers":
        state["pos_embed"] = torch.cat([first, patches[:, :2], patches], dim=1)
        state["register_tokens"] = state["register_tokens"] - patches[:, :2]
    found, pixels = features(loaded(state, tmp_path / "tower.pth"))
    expected = theirs(pixels).last_hidden_state.detach()
    assert relative_error(found.prefix, expected[:, :3]) < 1e-5
    assert relative_error(found.patches, expected[:, 3:]) < 1e-5


def test_timms_config_gives_the_heads_and_pixels(tmp_path):
    safetensors.torch.save_file(TimmLike(width=24).timm_names(), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="number of heads"):
        read_vit_config(tmp_path)
    settings = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {"num_heads": 3},
        "pretrained_cfg": {"mean": [0.1] * 3, "std": [0.2] * 3},
    }
    (tmp_path / "config.json").write_text(json.dumps(settings))
    config = read_vit_config(tmp_path)
    assert (config.heads, config.pixel_mean, config.pixel_std) == (3, (0.1,) * 3, (0.2,) * 3)
    assert read_vit_config(tmp_path / "model.safetensors") == config
    (tmp_path / "config.json").rename(tmp_path / "mine.json")
    assert read_vit_config((tmp_path / "model.safetensors").rename(tmp_path / "mine.safetensors"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("pos_embed"), "no pos_embed.*DINOv2 with registers, SigLIP"),
        (lambda t: t.pop("patch_embed.proj.weight"), "must be one of: ViT, BEiT"),
        (lambda t: t.update({"norm_pre.weight": torch.ones(128)}), "with norm_pre.weight"),
        (lambda t: t.update({"dist_token": torch.ones(1, 1, 128)}), "with dist_token"),
        (lambda t: t.update({"blocks.0.attn.q_norm.weight": torch.ones(64)}), "q_norm"),
        (lambda t: t.pop("blocks.1.attn.qkv.bias"), "missing: blocks.1.attn.qkv.bias"),
    ],
)
def test_what_would_change_the_tokens_is_refused(change, message, theirs, tmp_path):
    state = theirs.timm_names()
    change(state)
    with pytest.raises(UserError, match=message):
        loaded(state, tmp_path / "tower.pth")
