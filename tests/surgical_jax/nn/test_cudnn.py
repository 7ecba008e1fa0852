"""cuDNN's attention, through JAX's own checks. On a CPU its innermost kernels are stand-ins."""

import json
import logging
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from surgical_jax.errors import UserError
from surgical_jax.nn import attention
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.vit import Vit, VitConfig
from tests.support import cudnn
from tests.support.runs import ROOT

SMALL = {"image_size": 112, "patch_size": 8, "width": 16, "heads": 2, "layers": 1, "mlp_width": 8}
TOWERS = {
    "vit": {},
    "beit": {"kind": "beit", "layer_position_bias": True},
    "dinov2 with registers": {"layer_scale": 1.0, "registers": 4},
    "siglip": {"class_token": False, "attention_pooling": True},
}


@pytest.fixture
def with_cudnn(monkeypatch):
    cudnn.stand_in(monkeypatch.setattr)


@pytest.mark.parametrize(
    ("lengths", "biased"), [((197, 197), False), ((197, 197), True), ((65, 196), False)]
)
def test_outputs_and_gradients_agree_with_float32(lengths, biased, with_cudnn):
    assert attention.fused_agrees.__wrapped__(2, lengths, 8, biased)


@pytest.mark.parametrize("tower", TOWERS)
def test_on_a_gpu_every_tower_is_fused_unasked(tower, with_cudnn, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(attention, "fused_agrees", lambda *shape: True)
    model = Vit(VitConfig(**SMALL, **TOWERS[tower]), Compute("bfloat16"))
    images = jnp.zeros((1, 112, 112, 3), jnp.uint8)
    params = jax.eval_shape(model.init, jax.random.key(0), images)

    def predict(params):
        return model.apply(params, images).sum()

    assert "dot_product_attention_fwd" in str(jax.make_jaxpr(predict)(params))
    assert "dot_product_attention_bwd" in str(jax.make_jaxpr(jax.grad(predict))(params))


@pytest.mark.parametrize(
    ("length", "dtype", "options", "chosen"),
    [
        (64, "bfloat16", {}, "cudnn"),
        (63, "bfloat16", {}, "xla, since it has under 64 tokens"),
        (64, "float32", {}, "xla, since it is in float32"),
        (64, "bfloat16", {"mask": [[[True]]]}, "xla, since it has a mask"),
        (64, "bfloat16", {"drop": abs}, "xla, since it has dropout"),
        (64, "bfloat16", {"kernel": "xla"}, "xla, since train.attention is xla"),
    ],
)
def test_the_log_says_what_a_layer_got(length, dtype, options, chosen, with_cudnn, caplog):
    def attend(x):
        given = {"kernel": "cudnn", "layer": ("a", "b")} | options
        given["mask"] = jnp.array(given["mask"]) if "mask" in given else None
        return attention.attend(x, attention.KeysValues(x, x), **given)

    with caplog.at_level(logging.DEBUG, attention.log.name):
        program = jax.make_jaxpr(attend)(jax.ShapeDtypeStruct((1, 1, length, 8), dtype))
    assert caplog.messages == [f"a/b: {chosen}"]
    assert ("dot_product_attention_fwd" in str(program)) == (chosen == "cudnn")


def test_forcing_cudnn_where_it_cannot_run(with_cudnn):
    x = jnp.zeros((1, 1, 64, 7), jnp.bfloat16)
    with pytest.raises(UserError, match="multiple of 8.*Set train.attention to auto or xla"):
        attention.attend(x, attention.KeysValues(x, x), kernel="cudnn")


def on_a_mesh(cases, **variables):
    """Of four CPU devices, or of all the GPUs that the tests were pointed at."""
    variables |= {"JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "tests.support.cudnn_steps", json.dumps(cases)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))


def assert_fused_and_right(cases):
    for (_, tower, _, options), report in zip(cases, on_a_mesh(cases), strict=True):
        print(tower, report)
        assert report["forward"] and report["backward"] and not report["holds_an_address"]
        if options.get("gradients", True):
            assert len(report["errors"]) == 3 + (tower == "beit")
            # Rounding gives 0.01. A bias gradient that missed one device's rows would give 0.3.
            assert all(0 < error < 0.03 for error in report["errors"].values())


@pytest.mark.integration
def test_both_steps_on_a_mesh():
    assert_fused_and_right(
        [("pitvqa", "beit", "heads", {}), ("vidlpro", "vit", "both", {"gradients": False})]
    )


@pytest.mark.full
@pytest.mark.parametrize("model", ["vidlpro", "pitvqa"])
def test_every_tower_on_every_mesh(model):
    saving = {"remat": True, "micro_batches": 2}
    cases = [(model, tower, mesh, {}) for tower in ("vit", "beit") for mesh in ("data", "fsdp")]
    assert_fused_and_right([*cases, (model, "beit", "heads", saving)])


@pytest.mark.full
def test_a_second_start_on_several_devices_finds_its_step_compiled(tmp_path):
    case = ("pitvqa", "vit", "data", {"gradients": False, "cache": True})
    starts = [on_a_mesh([case], JAX_COMPILATION_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [reports[0]["cache_hit"] for reports in starts] == [False, True]
