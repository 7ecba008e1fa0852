"""Variations in how transformers' image towers are saved."""

import json

import jax
import numpy as np
import pytest
import safetensors.torch
import transformers

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import Vit
from surgical_jax.weights.vit import load_tower, read_vit_config
from tests.support import checkpoints, towers
from tests.support.checkpoints import PICTURE, SMALL, edit_config, relative_error
from tests.support.towers import assert_same_tower


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("vit", {}),
        ("beit", {"use_shared_relative_position_bias": True}),
        ("dinov2", {"use_swiglu_ffn": True}),
        ("siglip_vision_model", {}),
    ],
)
def test_a_state_dict_and_a_config_with_no_type(kind, settings, tmp_path):
    theirs = towers.MAKERS[kind](**settings)
    theirs.save_pretrained(tmp_path)
    expected = load_tower(tmp_path)
    safetensors.torch.save_model(theirs, tmp_path / "model.safetensors")
    edit_config(tmp_path, model_type=None, image_size=[24, 24])
    assert_same_tower(load_tower(tmp_path), expected)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("ViTForMaskedImageModeling", "vit"),
        ("Dinov2ForImageClassification", "dinov2"),
        ("SiglipModel", "vision_model"),
    ],
)
def test_the_tower_of_a_larger_model(name, body, tmp_path):
    model_class = getattr(transformers, name)
    settings = {"text_config": SMALL | {"vocab_size": 8}, "vision_config": SMALL | PICTURE}
    config = model_class.config_class(**settings if name == "SiglipModel" else SMALL | PICTURE)
    whole = model_class(config)
    whole.save_pretrained(tmp_path / "whole")
    getattr(whole, body).save_pretrained(tmp_path / "body")
    assert_same_tower(load_tower(tmp_path / "whole"), load_tower(tmp_path / "body"))


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["vit", "vit_mae", "siglip"])
def test_optional_parts(kind, tmp_path):
    if kind == "vit_mae":
        decoder = {f"decoder_{key}": value for key, value in SMALL.items()}
        config = transformers.ViTMAEConfig(**SMALL | PICTURE | decoder)
        checkpoints.randomised(transformers.ViTMAEForPreTraining(config)).save_pretrained(tmp_path)
        theirs = transformers.ViTModel.from_pretrained(tmp_path)
    else:
        if kind == "vit":
            theirs = checkpoints.vit(qkv_bias=False, hidden_act="quick_gelu")
        else:
            theirs = towers.siglip(vision_use_head=False)
        theirs.save_pretrained(tmp_path)
    config, params = load_tower(tmp_path)
    images = towers.random_images(config)
    expected = theirs(towers.normalised(images, config)).last_hidden_state.detach()
    assert relative_error(jax.jit(Vit(config).apply)({"params": params}, images), expected) < 1e-5


@pytest.mark.parametrize(
    "settings",
    [
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]},
        {"rescale_factor": 1 / 127.5, "image_mean": [1, 1, 1], "image_std": [1, 1, 1]},
    ],
)
def test_pixels_are_scaled_as_the_image_processor_does(settings, tmp_path):
    transformers.ViTConfig(**SMALL | PICTURE).save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessorPil(do_resize=False, **settings)
    processor.save_pretrained(tmp_path)
    config = read_vit_config(tmp_path)
    images = towers.random_images(config)
    expected = np.stack(processor(list(images)).pixel_values)
    np.testing.assert_allclose(towers.normalised(images, config), expected, atol=1e-5)

    alone = tmp_path / "preprocessor_config.json"
    nested = {"image_processor": json.loads(alone.read_text())}
    alone.rename(tmp_path / "processor_config.json").write_text(json.dumps(nested))
    assert read_vit_config(tmp_path) == config


@pytest.mark.parametrize("settings", [{"model_type": "swin"}, {"architecture": "resnet18"}])
def test_an_unknown_family_names_the_supported_ones(settings, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    supported = "ViT, BEiT, DINOv2, DINOv2 with registers, SigLIP, or a plain ViT"
    with pytest.raises(UserError, match=f"{next(iter(settings.values()))}.*{supported}"):
        read_vit_config(tmp_path)
