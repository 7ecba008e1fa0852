import dataclasses
import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
import torch

from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.video_encoder import TimeAttention
from surgical_jax.nn.vit import BEIT_BASE, PositionBias, Vit
from surgical_jax.training.optimizer import OptimizerConfig, make_optimizer
from surgical_jax.training.sharding import Placement, make_mesh
from surgical_jax.training.step import abstract_state, initial_state, make_step
from surgical_jax.weights import trees
from tests.support.checkpoints import relative_error
from vidlpro_jax.modeling.masking import MaskingConfig, keep_patches
from vidlpro_jax.modeling.model import ModelConfig, VidLPRO, init_params, param_shapes
from vidlpro_jax.modeling.objective import Pretraining, forward, make_objective

CONFIG = ModelConfig(
    dataclasses.replace(
        BEIT_BASE, image_size=16, patch_size=8, width=16, layers=2, heads=2, mlp_width=24
    ),
    BertConfig(20, width=8, layers=2, heads=2, mlp_width=16, max_positions=8),
    frames=3,
    fusion_layers=1,
    embedding_size=4,
)
MASKING = MaskingConfig(0.5, 20, mask_id=3, special_ids=(0, 1, 2, 3))
rng = np.random.default_rng(0)
PARAMS = trees.nest(
    {
        name: np.float32(
            0.07 if x.ndim == 0 else name.endswith("scale") + rng.normal(0, 0.3, x.shape)
        )
        for name, x in param_shapes(CONFIG).items()
    }
)
BATCH = {
    "clips": rng.integers(256, size=(4, 3, 16, 16, 3), dtype=np.uint8),
    "tokens": np.array(
        [[1, 5, 6, 7, 2, 0], [1, 8, 9, 2, 0, 0], [1, 5, 6, 7, 2, 0], [1, 4, 9, 11, 12, 2]]
    ),
    "lengths": np.array([5, 4, 5, 6]),
    "example": np.arange(4),
}


@functools.partial(jax.jit, static_argnames=("method", "config"))
def run(method, *inputs, params=PARAMS, config=CONFIG):
    return VidLPRO(config).apply({"params": params}, *inputs, method=method)


def test_the_papers_model_has_231_million_parameters():
    assert round(sum(x.size for x in param_shapes(ModelConfig()).values()) / 1e6) == 231


def test_a_fresh_video_encoder_is_the_image_model_on_each_frame():
    params = jax.jit(init_params, static_argnums=0)(CONFIG, jax.random.key(0))
    tokens, _ = run("encode_video", BATCH["clips"], params=params)
    frames = BATCH["clips"].reshape(12, 16, 16, 3)
    expected = jax.jit(Vit(CONFIG.vision).apply)({"params": params["video"]["image"]}, frames)
    np.testing.assert_allclose(tokens, np.reshape(expected, tokens.shape), atol=1e-5)


def test_one_frame_skips_time_even_when_trained():
    tokens, _ = run("encode_video", BATCH["clips"][:, :1])
    image = {"params": PARAMS["video"]["image"]}
    np.testing.assert_allclose(
        tokens, jax.jit(Vit(CONFIG.vision).apply)(image, BATCH["clips"][:, 0]), atol=1e-5
    )


@pytest.mark.parametrize("frames", [3, 7])
def test_time_attention_matches_pytorch(frames):
    params, x = PARAMS["video"]["time_0"], rng.standard_normal((2, frames, 5, 16), np.float32)
    flat = {name: torch.tensor(value) for name, value in trees.flatten(params).items()}
    theirs = torch.nn.MultiheadAttention(16, 2, batch_first=True).requires_grad_(False)
    inputs = [f"attention/{name}" for name in ("query", "key", "value")]
    theirs.in_proj_weight[:] = torch.cat([flat[f"{name}/kernel"].T for name in inputs])
    theirs.in_proj_bias[:] = torch.cat([flat[f"{name}/bias"] for name in inputs])
    theirs.out_proj.weight[:], theirs.out_proj.bias[:] = (
        flat["attention/out/kernel"].T,
        flat["attention/out/bias"],
    )
    normed = torch.layer_norm(torch.tensor(x), [16], flat["norm/scale"], flat["norm/bias"], 1e-12)
    attended = torch.stack([theirs(*[normed[:, :, token]] * 3)[0] for token in range(5)], dim=2)
    found = jax.jit(TimeAttention(CONFIG.vision, Compute()).apply)({"params": params}, x)
    assert relative_error(found, x + (flat["gate"] * attended).numpy()) < 1e-5


def test_the_video_vector_follows_its_definition_on_the_short_path_too():
    tokens, embedding = run("encode_video", BATCH["clips"])
    projection = PARAMS["heads"]["video_projection"]
    frames = np.reshape(tokens, (4, 3, 5, 16))[:, :, 0] @ projection["kernel"] + projection["bias"]
    mean = (frames / np.linalg.norm(frames, axis=-1, keepdims=True)).mean(axis=1)
    expected = mean / np.linalg.norm(mean, axis=-1, keepdims=True)
    np.testing.assert_allclose(embedding, expected, atol=1e-5)
    np.testing.assert_allclose(run("embed_video", BATCH["clips"]), expected, atol=1e-5)


def test_the_shared_pass_equals_separate_passes():
    """With two clips each one's negative is the other, and with no masking MLM is zero."""
    batch = jax.tree.map(lambda x: x[:2], BATCH)
    settings = Pretraining(dataclasses.replace(MASKING, rate=0.0))
    shared = jax.jit(
        lambda batch: forward(VidLPRO(CONFIG), settings, PARAMS, batch, jax.random.key(0), False)
    )(batch)
    own, _ = run("__call__", batch["clips"], batch["tokens"], batch["lengths"])
    other, _ = run("__call__", batch["clips"], batch["tokens"][::-1], batch["lengths"][::-1])
    expected = np.logaddexp(0, -own) + np.logaddexp(0, other)
    np.testing.assert_allclose(shared.terms["vtm"].sums, expected, rtol=1e-5)
    assert shared.terms["mlm"].mean() == 0
    logits = np.asarray(shared.video) @ np.asarray(shared.text).T / 0.07
    totals = np.logaddexp.reduce(logits, 0) + np.logaddexp.reduce(logits, 1)
    np.testing.assert_allclose(shared.terms["vtc"].sums, totals / 2 - np.diag(logits), atol=1e-4)


@functools.cache
def gradient_function(compute, micro_batches):
    settings = Pretraining(MASKING, hard_negatives=True, micro_batches=micro_batches)
    objective = make_objective(VidLPRO(CONFIG, compute), settings)
    return jax.jit(jax.grad(objective.loss, has_aux=True))


def gradients(compute=Compute(), micro_batches=1, batch=BATCH, seed=0):  # noqa: B008
    found, terms = gradient_function(compute, micro_batches)(PARAMS, batch, jax.random.key(seed))
    return trees.flatten(found), terms


@pytest.mark.integration
def test_micro_batches_and_rematerialisation_leave_the_gradients_unchanged():
    error = relative_error(gradients(Compute(remat=True), 2)[0], gradients()[0])
    print("relative error", error)
    assert error < 1e-5
    assert relative_error(gradients(seed=1)[0], gradients()[0]) > 0.01  # Dropout is on.


def test_every_parameter_in_use_gets_a_gradient():
    idle = {name for name, value in gradients()[0].items() if not np.any(value)}
    assert {name for name in idle if not name.endswith("key/bias")} == {
        "video/image/pool_norm/scale",
        "video/image/pool_norm/bias",
    }


def test_a_batch_of_one_caption_has_no_negatives():
    batch = BATCH | {"tokens": BATCH["tokens"][[0] * 4], "lengths": BATCH["lengths"][[0] * 4]}
    found, terms = gradients(batch=batch)
    assert terms["vtc"] == 0
    assert all(np.isfinite(value).all() for value in found.values())


def test_dropping_patches_equals_hiding_them_from_attention():
    kept = np.asarray(keep_patches(jax.random.key(3), 4, 0.5))
    assert len(kept) == 3 and kept[0] == 0 and (np.diff(kept) > 0).all()
    found, _ = run("encode_video", BATCH["clips"], None, kept)

    def hide(method, args, kwargs, context):
        output = method(*args, **kwargs)
        hidden = np.where(np.isin(np.arange(5), kept), 0, -1e9)
        return output + hidden if isinstance(context.module, PositionBias) else output

    with nn.intercept_methods(hide):
        whole, _ = jax.jit(functools.partial(VidLPRO(CONFIG).apply, method="encode_video"))(
            {"params": PARAMS}, BATCH["clips"]
        )
    expected = np.reshape(whole, (4, 3, 5, 16))[:, :, kept].reshape(found.shape)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("train", "tokens"), [(True, 3 * 3), (False, 3 * 5)])
def test_patches_are_dropped_in_training_only(train, tokens):
    seen = []

    def watch(method, args, kwargs, context):
        if context.method_name == "cross_attention_kv":
            seen.append(args[0].shape[1])
        return method(*args, **kwargs)

    settings = Pretraining(MASKING, patch_drop=0.5)
    with nn.intercept_methods(watch):
        step = functools.partial(forward, VidLPRO(CONFIG), settings, train=train)
        jax.eval_shape(step, PARAMS, BATCH, jax.random.key(0))
    assert seen == [tokens]


def test_bfloat16_keeps_float32_losses_close_to_float32s():
    def terms(dtype):
        model = VidLPRO(CONFIG, Compute(dtype))
        return jax.jit(make_objective(model, Pretraining(MASKING)).loss)(
            PARAMS, BATCH, jax.random.key(0)
        )[1]

    half, whole = terms("bfloat16"), gradients()[1]
    assert all(value.dtype == np.float32 for value in half.values())
    assert half["mlm"] != whole["mlm"]
    np.testing.assert_allclose([half["vtc"], half["mlm"]], [whole["vtc"], whole["mlm"]], rtol=0.05)


def test_freezing_and_the_temperatures_bounds():
    config = dataclasses.replace(CONFIG, first_time_layer=1)
    settings = Pretraining(
        MASKING, frozen_vision_layers=1, frozen_text_layers=2, learn_temperature=True
    )
    objective = make_objective(VidLPRO(config), settings)
    trained = {name for name in param_shapes(config) if objective.trains(name)}
    assert not [
        name for name in trained if "_0/" in name or "embeddings" in name or "patches" in name
    ]
    assert {"video/frame_embedding", "text/layer_1/cross_attention/key/kernel"} <= trained
    assert "text/layer_1/mlp/up/kernel" not in trained
    assert objective.constrain({"heads/temperature": np.float32(0.7)})["heads/temperature"] == 0.5


def moving_bars(rng, count):
    """One class is the other played backwards, so no frame or set of frames tells them apart."""
    ways, starts = rng.integers(2, size=count), rng.integers(5, size=count)
    columns = starts[:, None] + np.where(ways[:, None], np.arange(4), np.arange(4)[::-1])
    lit = np.arange(16) // 2 == columns[..., None]
    clips = rng.integers(60, size=(count, 4, 16, 16, 3)) + 190 * lit[:, :, None, :, None]
    return clips.astype(np.uint8), ways


@pytest.mark.integration
def test_the_direction_of_motion_is_learnt_from_the_order_of_frames():
    vision = dataclasses.replace(
        CONFIG.vision, patch_size=16, width=32, drop_path=0.0, layer_scale=0.0
    )
    text = dataclasses.replace(CONFIG.text, dropout=0.0, attention_dropout=0.0)
    config = dataclasses.replace(
        CONFIG, vision=vision, text=text, frames=4, embedding_size=8, temperature=0.2
    )
    objective, steps = make_objective(VidLPRO(config), Pretraining(MASKING)), 300
    optimizer = make_optimizer(
        OptimizerConfig(steps, 20, 1e-3, clip_norm=1.0), objective.rate_scale
    )
    placement = Placement(make_mesh({"data": 1, "fsdp": 1, "model": 1}))
    abstract = abstract_state(objective, optimizer, placement)
    state, step = (
        initial_state(objective, optimizer, abstract, {}, 0),
        make_step(objective, optimizer, placement, abstract),
    )
    captions, rng = np.array([[1, 4, 2], [1, 5, 2]]), np.random.default_rng(0)
    for _ in range(steps):
        clips, ways = moving_bars(rng, 16)
        batch = {
            "clips": clips,
            "tokens": captions[ways],
            "lengths": np.full(16, 3),
            "example": np.arange(16),
        }
        state, _ = step(state, batch, 0)

    def accuracy(clips, ways):
        video = run("embed_video", clips, params=state.params, config=config)
        _, text = run("encode_text", captions, np.full(2, 3), params=state.params, config=config)
        return np.mean(np.argmax(video @ text.T, axis=1) == ways)

    clips, ways = moving_bars(rng, 400)
    scores = accuracy(clips, ways), accuracy(np.stack([rng.permutation(c) for c in clips]), ways)
    print("in order, shuffled", scores)
    assert scores[0] >= 0.9
    assert 0.4 < scores[1] < 0.6
