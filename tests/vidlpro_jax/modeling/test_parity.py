"""Outputs and gradients against transformers."""

import jax
import numpy as np
import pytest
import torch
import transformers

from surgical_jax.nn.vit import Vit
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import from_pytorch, to_pytorch
from surgical_jax.weights.vit import load_vit, read_vit_config, vit_links
from tests.support import checkpoints
from tests.support.checkpoints import pixel_values, relative_error, saved_gradients
from vidlpro_jax.modeling.text_encoder import TextEncoder
from vidlpro_jax.weights.convert import bert_links, read_bert_config

BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
}
BASE_PICTURE = BASE | {"image_size": 224, "patch_size": 16}
rng = np.random.default_rng(0)


def converted_vit(source, image_size=None):
    config = read_vit_config(source, image_size)
    images = rng.integers(256, size=(2, config.image_size, config.image_size, 3), dtype=np.uint8)
    shapes = trees.flatten(jax.eval_shape(Vit(config).init, jax.random.key(0), images)["params"])
    loaded = load_vit(source, config, shapes, "")
    assert shapes.keys() - loaded.keys() == (
        {"norm/scale", "norm/bias"} if config.mean_pooling else set()
    )
    return Vit(config), {name: read() for name, read in loaded.items()}, images


def vit_outputs(vit, params, images):
    """What transformers calls last_hidden_state, and a mean-pooling BEiT's pooler_output."""

    def outputs(module):
        if not module.config.mean_pooling:
            return [module(images)]
        x = module.embed(images)
        for index in range(module.config.layers):
            x = module.block(index, x)
        return [x, module.mean_of_patches(x)]

    return vit.apply({"params": trees.nest(params)}, method=outputs)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        pytest.param(checkpoints.vit, {}, id="vit"),
        pytest.param(checkpoints.beit, {}, id="beit"),
        pytest.param(
            checkpoints.beit,
            {
                "use_relative_position_bias": False,
                "use_shared_relative_position_bias": True,
                "use_absolute_position_embeddings": True,
                "use_mean_pooling": False,
                "layer_scale_init_value": 0.0,
            },
            id="beit-shared-bias",
        ),
        pytest.param(checkpoints.vit, BASE_PICTURE, id="vit-base", marks=pytest.mark.full),
        pytest.param(checkpoints.beit, BASE_PICTURE, id="beit-base", marks=pytest.mark.full),
    ],
)
def test_image_encoder_outputs_and_gradients(make, settings, tmp_path):
    theirs = make(**settings)
    theirs.save_pretrained(tmp_path / "model")
    vit, params, images = converted_vit(tmp_path / "model")
    output = theirs(pixel_values(images))
    expected = [output.last_hidden_state, output.pooler_output][: 1 + vit.config.mean_pooling]
    weights = [rng.standard_normal(x.shape, np.float32) for x in expected]
    torch.autograd.backward(expected, [torch.tensor(x) for x in weights])

    @jax.jit
    def ours(params):
        outputs, pull_back = jax.vjp(lambda p: vit_outputs(vit, p, images), params)
        return outputs, pull_back(weights)[0]

    found, gradients = ours(params)
    errors = [relative_error(a, b.detach()) for a, b in zip(found, expected, strict=True)]
    gradients = to_pytorch(gradients, vit_links(vit.config))
    wanted = saved_gradients(theirs, tmp_path / "gradients")
    errors.append(relative_error(gradients, {name: wanted[name] for name in gradients}))
    print("relative errors", errors)
    assert max(errors) < 1e-4


@pytest.mark.parametrize("size", [16, 40])
@pytest.mark.parametrize("make", [checkpoints.vit, checkpoints.beit])
def test_another_resolution(make, size, tmp_path):
    theirs = make()
    theirs.save_pretrained(tmp_path)
    vit, params, images = converted_vit(tmp_path, size)
    expected = theirs(pixel_values(images), interpolate_pos_encoding=True).last_hidden_state
    found = jax.jit(lambda p: vit_outputs(vit, p, images)[0])(params)
    assert relative_error(found, expected.detach()) < 1e-4


def bert_case(source):
    config = read_bert_config(source)
    encoder = TextEncoder(config, fusion_layers=1)
    tokens, lengths = rng.integers(config.vocabulary, size=(3, 9)), np.array([9, 4, 2])

    def logits(module):
        return module.word_logits(module.fuse(module(tokens, lengths), lengths, None))

    shapes = jax.eval_shape(lambda: encoder.init(jax.random.key(0), method=logits))["params"]
    shapes = trees.flatten({"text": shapes})
    unused = [r"pooler\..*", r"cls\.seq_relationship\..*"]
    loaded = from_pytorch(source, bert_links(config), shapes, prefixes=["bert."], unused=unused)
    assert loaded.keys() == shapes.keys()
    mask = np.arange(9) < lengths[:, None]

    def ours(params):
        return encoder.apply({"params": trees.nest(params)["text"]}, method=logits)[mask]

    def theirs(model):
        return model(torch.tensor(tokens), torch.tensor(mask)).logits[mask]

    return config, {name: read() for name, read in loaded.items()}, ours, theirs


@pytest.mark.parametrize(
    "settings", [{}, pytest.param(BASE | {"vocab_size": 30522}, marks=pytest.mark.full)]
)
def test_bert_outputs_and_gradients(settings, tmp_path):
    model = checkpoints.bert(pad_token_id=None, **settings)
    model.save_pretrained(tmp_path / "model")
    config, params, ours, theirs = bert_case(tmp_path / "model")
    expected = theirs(model)
    weights = rng.standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(weights))
    gradients = jax.jit(jax.grad(lambda p: (ours(p) * weights).sum()))(params)
    gradients = to_pytorch(gradients, bert_links(config, "bert."))
    errors = [
        relative_error(jax.jit(ours)(params), expected.detach()),
        relative_error(gradients, saved_gradients(model, tmp_path / "gradients")),
    ]
    print("relative errors", errors)
    assert max(errors) < 1e-4


@pytest.mark.full
def test_real_vit_weights():
    name = "google/vit-base-patch16-224-in21k"
    vit, params, images = converted_vit(name)
    expected = transformers.ViTModel.from_pretrained(name)(pixel_values(images)).last_hidden_state
    error = relative_error(
        jax.jit(lambda p: vit_outputs(vit, p, images)[0])(params), expected.detach()
    )
    print("relative error", error)
    assert error < 1e-4


@pytest.mark.full
def test_real_bert_weights():
    name = "google-bert/bert-base-uncased"
    _, params, ours, theirs = bert_case(name)
    expected = theirs(transformers.BertForMaskedLM.from_pretrained(name))
    error = relative_error(jax.jit(ours)(params), expected.detach())
    print("relative error", error)
    assert error < 1e-4
