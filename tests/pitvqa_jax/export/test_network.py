"""The PyTorch network against the Flax one, for every kind of tower, input and adapter."""

import dataclasses

import jax
import numpy as np
import pytest
import torch

from pitvqa_jax.export.pytorch import with_every_setting
from pitvqa_jax.export.shipped.torch_model import PitVQA
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.objective import make_objective
from pitvqa_jax.modeling.text import encode_answer, encode_prompt
from pitvqa_jax.training.packing import pack
from surgical_jax.export.onnx_graphs import as_tensors
from surgical_jax.export.pytorch import to_state_dict
from surgical_jax.weights import trees
from surgical_jax.weights.provenance import Provenance
from surgical_jax.weights.towers.families import FAMILIES
from tests.support.checkpoints import relative_error
from tests.support.exported_pitvqa import TOKENIZER, forced_inputs, our_logits, random_model
from tests.support.tiny_pitvqa import SIZES, tiny_config

QUESTIONS = ["Which phase is this?", "Where?", "Is this é?"]
ANSWERS = ["It is closure.", "No", "It is  this"]


def variant(kind, method, decoder_input, grounded_layers=2):
    config = tiny_config(len(TOKENIZER), method, decoder_input)
    sizes = SIZES | {"width": 16, "layers": 1, "image_size": 16, "patch_size": 8}
    vision = dataclasses.replace(FAMILIES[kind].defaults, **sizes)
    grounded = dataclasses.replace(config.grounded, layers=grounded_layers)
    return dataclasses.replace(config, vision=vision, grounded=grounded)


def in_torch(trained):
    config, tensors = with_every_setting(trained.to_bundle()).config, trees.flatten(trained.params)
    return PitVQA.from_parts(config, TOKENIZER.definition, as_tensors(tensors))


@pytest.mark.parametrize(
    "settings",
    [
        ("vit", "vector_molora", "grounded"),
        ("beit", "lora", "residual"),
        ("dinov2", "mora", "residual", 1),
        ("dinov2_with_registers", "molora", "grounded", 1),
        ("siglip_vision_model", "full", "grounded"),
    ],
    ids=lambda settings: "-".join(map(str, settings)),
)
def test_the_kv_cache_gives_our_logits(settings):
    trained = random_model(variant(*settings))
    model, given = in_torch(trained), forced_inputs(trained.description.model)
    (features,) = model.run_step("encode_images", given["images"])
    logits, *state = model.run_step("prefill", features, given["prompts"])
    found = [logits]
    for tokens in np.moveaxis(given["following"], 2, 0):
        logits, *caches = model.run_step("decode", tokens, *state)
        state[: len(caches)] = caches
        found.append(logits)
    np.testing.assert_allclose(np.stack(found, 2), our_logits(trained, **given), atol=5e-5)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("settings", "frozen"),
    [
        (("beit", "vector_molora", "grounded"), ()),
        (("dinov2", "full", "residual"), ("vision/", "grounded/layer_0/", "grounded/embeddings/")),
    ],
)
def test_the_loss_and_its_gradients_are_ours(settings, frozen):
    config = variant(*settings)
    # A run's record leaves out what it set from the data, though that did not train either.
    recorded = tuple(part.replace("vision/", "vision/layer_") for part in frozen)
    trained = random_model(config, training=Provenance(frozen=recorded))
    model, images = in_torch(trained), forced_inputs(config)["images"]
    loss = model(torch.tensor(images), QUESTIONS, ANSWERS)
    loss.backward()

    rows = [
        pack([(encode_prompt(TOKENIZER, question), encode_answer(TOKENIZER, answer))], 32, 9, 1 / 3)
        for question, answer in zip(QUESTIONS, ANSWERS, strict=True)
    ]
    batch = jax.tree.map(lambda *x: np.stack(x), *rows) | {"image": images, "example": np.arange(3)}
    rates = ("dropout", "attention_dropout", "drop_path")
    steady = {
        name: dataclasses.replace(part, **{rate: 0.0 for rate in rates if hasattr(part, rate)})
        for name, part in vars(config).items()
        if dataclasses.is_dataclass(part)
    }
    objective = make_objective(PitVqa(dataclasses.replace(config, **steady)), frozen)
    differentiate = jax.jit(jax.value_and_grad(objective.loss, has_aux=True))
    (ours, _), gradients = differentiate(trained.params, batch, jax.random.key(0))
    expected = to_state_dict(
        {n: x for n, x in trees.flatten(gradients).items() if objective.trains(n)}
    )
    found = {
        name: np.zeros(x.shape) if x.grad is None else x.grad.numpy()  # Poolers go unused.
        for name, x in model.named_parameters()
        if x.requires_grad
    }
    assert loss.item() == pytest.approx(float(ours), abs=1e-5)
    assert found.keys() == expected.keys()
    print("relative error", relative_error(found, expected))
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], gradient, 1e-4, 1e-5, err_msg=name)


def test_many_frames_and_questions_are_answered_as_each_is_alone():
    model = in_torch(random_model(variant("vit", "lora", "residual", 1)))
    frames = list(np.random.default_rng(0).integers(256, size=(9, 20, 30, 3), dtype=np.uint8))
    questions = [f"Is this {'no ' * (number % 5)}{number}?" for number in range(35)]
    for asked in (questions[:2], questions):
        (*_, last) = model.ask(frames, asked)[-1]
        (alone,) = model.ask(frames[-1], asked[-1])
        assert vars(last) == pytest.approx(vars(alone), abs=1e-5)
    assert (last.referred, last.complete, model.calibrated) == (None, False, False)
    assert model.ask([], questions) == model.ask(frames[0], []) == []
    with pytest.raises(ValueError, match="too long"):
        model.ask(frames[0], "why " * 200)
    with pytest.raises(RuntimeError, match=r"model\.eval"):
        model.train().ask(frames[0], "Why?")
