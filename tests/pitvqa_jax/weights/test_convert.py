"""Parity with transformers, on small saved checkpoints and on the real ones."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
import torch
import transformers

from pitvqa_jax.modeling.model import PitVqa, PitVqaConfig, attention_masks, param_shapes
from pitvqa_jax.weights import convert
from surgical_jax.errors import UserError
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import to_pytorch, within
from surgical_jax.weights.sources import open_tensors
from surgical_jax.weights.tokenizer import byte_tokenizer, load_tokenizer
from surgical_jax.weights.vit import load_vit, read_vit_config
from tests.support.pitvqa_checkpoints import save_checkpoints
from tests.support.tiny_pitvqa import text_of

REAL = ("google/vit-base-patch16-224-in21k", "Salesforce/blip-vqa-base", "openai-community/gpt2")


@pytest.fixture(scope="module", params=["small", pytest.param("real", marks=pytest.mark.full)])
def converted(request, tmp_path_factory):
    sources = REAL
    if request.param == "small":
        sources = save_checkpoints(tmp_path_factory.mktemp("checkpoints"))
    vit, blip, gpt2 = sources
    decoder = convert.read_gpt2_config(gpt2)
    grounded = convert.read_grounded_config(blip)
    grounded = dataclasses.replace(grounded, vocabulary=decoder.vocabulary)
    config = PitVqaConfig(read_vit_config(vit), grounded, decoder)
    shapes = param_shapes(config)
    lazy = (
        load_vit(vit, config.vision, shapes, "vision/")
        | convert.load_grounded(blip, grounded, shapes, load_tokenizer(gpt2))
        | convert.load_gpt2(gpt2, decoder, shapes)
    )
    assert lazy.keys() == shapes.keys()
    return sources, config, {name: read() for name, read in lazy.items()}


def relative_error(found, expected):
    expected = expected.detach().numpy()
    return np.abs(np.asarray(found) - expected).max() / np.abs(expected).max()


@torch.no_grad()
def test_each_stage_matches_transformers(converted):
    (vit, blip, gpt2), config, flat = converted
    model, params, size = PitVqa(config), trees.nest(flat), config.vision.image_size
    images = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    rows = [[((5, 60, 7, 88), (90, 100, 11, 0))], [((20, 30), (40, 50, 61, 70, 80, 0))]]
    text = text_of(rows, 7)
    mask = attention_masks(text)[0]

    def stages(model):
        features = model.encode_images(images)
        hidden, _ = model.grounded(
            text.tokens, text.positions, mask, model.cross_attention_kv(features)
        )
        return features, hidden, model(features, text)

    found = jax.jit(functools.partial(model.apply, method=stages))({"params": params})

    pixels = torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
    features = transformers.ViTModel.from_pretrained(vit)(pixels).last_hidden_state
    encoder = transformers.BlipForQuestionAnswering.from_pretrained(blip).text_encoder
    hidden = encoder(
        inputs_embeds=torch.tensor(flat["grounded/embeddings/words"][text.tokens]),
        attention_mask=torch.tensor(np.where(mask, 0, -1e9)[:, None]).float(),
        encoder_hidden_states=features,
    ).last_hidden_state
    logits = transformers.GPT2LMHeadModel.from_pretrained(gpt2)(inputs_embeds=hidden).logits
    errors = [relative_error(*both) for both in zip(found, (features, hidden, logits), strict=True)]
    print("relative errors of ViT, BLIP and GPT-2:", errors)
    assert max(errors) < 1e-4


def test_every_stored_tensor_of_the_text_encoder_is_loaded(converted):
    (_, blip, gpt2), config, flat = converted
    links = within("grounded/", "text_encoder.", convert.grounded_links(config.grounded))
    loaded = to_pytorch(flat, links)
    words = loaded.pop("text_encoder.embeddings.word_embeddings.weight")
    stored = {n: t for n, t in open_tensors(blip).items() if n.startswith("text_encoder.")}
    stored.pop("text_encoder.embeddings.position_ids", None)
    table = stored.pop("text_encoder.embeddings.word_embeddings.weight").read()
    assert loaded.keys() == stored.keys() and len(stored) == 3 + 26 * config.grounded.layers
    for name, tensor in stored.items():
        np.testing.assert_array_equal(loaded[name], tensor.read())

    ours, theirs = load_tokenizer(gpt2), load_tokenizer(blip)
    for token in ours.encode("Question: grasper hooks"):
        expected = table[theirs.encode(ours.decode([token]))].mean(0)
        np.testing.assert_allclose(words[token], expected, atol=1e-7)
    np.testing.assert_array_equal(words[ours.encode("\n")[0]], table[theirs.token_id("[SEP]")])


def test_gpt2_converts_back_to_its_stored_tensors(converted):
    (*_, gpt2), config, flat = converted
    stored = {name.removeprefix("transformer."): t for name, t in open_tensors(gpt2).items()}
    links = within("decoder/", "", convert.gpt2_links(config.decoder))
    for name, value in to_pytorch(flat, links).items():
        np.testing.assert_array_equal(value, stored[name].read())


def test_the_wrong_checkpoint_is_refused(converted):
    (vit, blip, _), config, _ = converted
    with pytest.raises(UserError, match="'blip', not a GPT-2"):
        convert.read_gpt2_config(blip)
    with pytest.raises(UserError, match="'vit', not a BLIP"):
        convert.read_grounded_config(vit)
    shallow = dataclasses.replace(config.grounded, layers=1)
    with pytest.raises(UserError, match="unexplained: encoder.layer.1"):
        convert.load_grounded(blip, shallow, param_shapes(config), byte_tokenizer([]))


def test_the_lowest_layers_load_beside_an_image_encoder_of_another_width(converted):
    (_, blip, gpt2), config, whole = converted
    vision = dataclasses.replace(config.vision, width=config.vision.width // 2)
    grounded = dataclasses.replace(config.grounded, layers=1)
    shapes = param_shapes(dataclasses.replace(config, vision=vision, grounded=grounded))
    lazy = convert.load_grounded(blip, grounded, shapes, load_tokenizer(gpt2), shortened=True)
    key, value = (f"grounded/layer_0/cross_attention/{x}/kernel" for x in ("key", "value"))
    assert {name for name in shapes if name.startswith("grounded/")} - lazy.keys() == {key}
    np.testing.assert_array_equal(lazy.pop(value)(), np.zeros((vision.width, grounded.width)))
    for name, read in lazy.items():
        np.testing.assert_array_equal(read(), whole[name])
