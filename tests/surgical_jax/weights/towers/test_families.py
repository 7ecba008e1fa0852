"""DINOv2 and SigLIP against transformers. test_parity.py does the same for ViT and BEiT."""

import jax
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.export.stock import write_image_tower
from surgical_jax.media.images import resize_square
from surgical_jax.media.video import read_frames
from surgical_jax.nn.resizing import antialiased_cubic_matrix
from surgical_jax.nn.vit import Vit
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import to_pytorch
from surgical_jax.weights.named_models import fetch
from surgical_jax.weights.towers.families import FAMILIES
from surgical_jax.weights.vit import load_tower, vit_links
from tests.support import towers
from tests.support.checkpoints import relative_error, saved_gradients
from tests.support.towers import random_images

rng = np.random.default_rng(0)


def outputs(config, params, images):
    """What transformers calls last_hidden_state and pooler_output."""
    prefix, patches, pooled = Vit(config).apply({"params": params}, images, method="features")
    assert (prefix.shape[1], patches.shape[1]) == (config.prefix_tokens, config.grid**2)
    return [jax.numpy.concatenate([prefix, patches], axis=1), pooled]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (towers.dinov2, {}),
        (towers.dinov2_with_registers, {"use_swiglu_ffn": True, "num_register_tokens": 2}),
        (towers.siglip, {}),
    ],
)
def test_outputs_and_gradients(make, settings, tmp_path):
    theirs = make(**settings)
    theirs.save_pretrained(tmp_path / "model")
    config, params = load_tower(tmp_path / "model")
    images = random_images(config)
    expected = theirs(towers.normalised(images, config))[:2]
    weights = [rng.standard_normal(x.shape, np.float32) for x in expected]
    torch.autograd.backward(expected, [torch.tensor(x) for x in weights])

    @jax.jit
    def ours(params):
        found, pull_back = jax.vjp(lambda p: outputs(config, p, images), params)
        return found, pull_back(weights)[0]

    found, gradients = ours(params)
    errors = [relative_error(a, b.detach()) for a, b in zip(found, expected, strict=True)]
    gradients = to_pytorch(trees.flatten(gradients), vit_links(config))
    wanted = saved_gradients(theirs, tmp_path / "gradients")
    wanted = {name.removeprefix("vision_model."): x for name, x in wanted.items()}
    assert wanted.keys() - gradients.keys() <= {"embeddings.mask_token"}
    errors.append(relative_error(gradients, {name: wanted[name] for name in gradients}))
    print("relative errors", errors)
    assert max(errors) < 1e-4


@pytest.mark.integration
@pytest.mark.parametrize("make", [towers.dinov2, towers.dinov2_with_registers, towers.siglip])
def test_a_smaller_resolution(make, tmp_path):
    theirs = make(image_size=56)
    theirs.save_pretrained(tmp_path)
    config, params = load_tower(tmp_path, 24)
    images = random_images(config)
    expected = theirs(towers.normalised(images, config), interpolate_pos_encoding=True)
    found = jax.jit(outputs, static_argnums=0)(config, params, images)
    assert relative_error(found[0], expected.last_hidden_state.detach()) < 1e-4


@pytest.mark.full
@pytest.mark.parametrize("name", ["dinov2-small", "dinov2-base", "siglip"])
def test_real_weights_on_real_frames(name, real_data):
    config, params = load_tower(name, 224)
    frames = read_frames(real_data / "cholec80-operations" / "video01.mp4", [1e5, 7e5, 14e5])
    images = np.stack([resize_square(frame, 224) for frame in frames])
    model_class = getattr(transformers, FAMILIES[config.kind].model_class)
    with torch.no_grad():
        expected = model_class.from_pretrained(fetch(name))(towers.normalised(images, config))[:2]
    found = jax.jit(outputs, static_argnums=0)(config, params, images)
    errors = [relative_error(a, b) for a, b in zip(found, expected, strict=True)]
    print(name, "relative errors of tokens and pooled", errors)
    assert max(errors) < 1e-4


@given(st.integers(1, 40), st.integers(1, 40))
def test_antialiasing_is_pytorchs(old, new):
    expected = torch.nn.functional.interpolate(
        torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=True
    )
    np.testing.assert_allclose(antialiased_cubic_matrix(old, new), expected[0, 0], atol=1e-5)


@pytest.mark.parametrize("kind", FAMILIES)
def test_an_export_is_the_checkpoint_again(kind, tmp_path):
    gated = {"use_swiglu_ffn": True} if kind == "dinov2" else {}
    theirs = towers.MAKERS[kind](**gated)
    theirs.save_pretrained(tmp_path / "in")
    config, params = load_tower(tmp_path / "in")
    remaining = trees.flatten(params)
    (tmp_path / "out").mkdir()
    write_image_tower(tmp_path / "out", config, remaining, "")
    assert not remaining

    again = transformers.AutoModel.from_pretrained(tmp_path / "out")
    pixels = towers.normalised(random_images(config), config)
    assert type(again) is type(theirs)
    assert torch.equal(again(pixels).last_hidden_state, theirs(pixels).last_hidden_state)
    towers.assert_same_tower(load_tower(tmp_path / "out"), (config, params))
