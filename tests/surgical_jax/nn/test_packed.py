import dataclasses
import functools
from types import SimpleNamespace

import jax
import ml_dtypes
import numpy as np
import pytest
from scipy.linalg import block_diag, hadamard

from surgical_jax.errors import UserError
from surgical_jax.nn import prediction
from surgical_jax.nn.compilation import tuned_jit
from surgical_jax.nn.packed import pack, packed_product
from surgical_jax.nn.vit import Vit, VitConfig
from surgical_jax.weights import trees
from tests.support.checkpoints import relative_error


def rounded(rows, dtype):
    if dtype != "int8":
        return rows.astype(getattr(ml_dtypes, dtype, dtype)).astype(float)
    rows = rows @ block_diag(*[hadamard(32) / 32**0.5] * 3)
    step = np.abs(rows).max(1, keepdims=True).clip(1e-30) / 127
    return np.rint(rows / step) * step.astype(float)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("tokens", [1, 7, 200])
def test_a_product_is_that_of_its_rounded_factors(dtype, tokens):
    rng = np.random.default_rng(tokens)
    x, kernel = (rng.normal(size=shape).astype("f") for shape in ((tokens, 96), (96, 70)))
    x *= rng.lognormal(0, 3, (tokens, 1)).astype("f")
    x[1:2], kernel[:, 5] = 0, 0
    packed = pack(kernel, dtype, transposed=True)
    assert packed["rows"].dtype == dtype
    found, expected = (
        tuned_jit(packed_product, ())(x, packed),
        rounded(x, dtype) @ rounded(kernel.T, dtype).T,
    )
    assert found.dtype == np.float32
    # A value that lies halfway between two of int8's may round either way.
    assert np.mean(abs(found - expected) <= 1e-5 * abs(expected).max(1, keepdims=True)) > 0.97


def test_one_huge_input_does_not_drown_the_others_in_int8():
    x, rows = np.random.default_rng(0).normal(size=(2, 50, 256)).astype("f")
    x[:, 7], rows[:, 7] = 300, 0
    assert relative_error(packed_product(x, pack(rows, "int8")), x @ rows.T) < 0.3


@pytest.mark.parametrize(
    ("dtype", "least", "most"), [("bfloat16", 1e-5, 1e-2), ("int8", 1e-4, 3e-2)]
)
def test_a_tower_is_near_its_float32_self_and_only_its_blocks_are_narrow(dtype, least, most):
    tower = Vit(VitConfig(image_size=16, patch_size=8, width=32, layers=2, heads=2, mlp_width=64))
    images = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    params = jax.jit(tower.init)(jax.random.key(0), images)["params"]
    ready = prediction.ready_to_predict(params, dtype)
    narrow = [name for name, x in trees.flatten(ready).items() if x.dtype == dtype]
    assert len(narrow) == 12 and all(name.startswith("layer_") for name in narrow)
    found, expected = (jax.jit(tower.apply)({"params": x}, images) for x in (ready, params))
    assert least < relative_error(found, expected) < most


def test_an_accelerator_keeps_its_kernels_and_refuses_int8(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    params = {"mlp": {"up": {"kernel": np.ones((2, 3), "f")}}}
    assert list(trees.flatten(prediction.ready_to_predict(params, "auto"))) == ["mlp/up/kernel"]
    assert [prediction.compute_for(x).dtype for x in ("auto", "float32")] == ["bfloat16", "float32"]
    with pytest.raises(UserError, match="int8 is for CPUs"):
        prediction.ready_to_predict(params, "int8")
    with pytest.raises(UserError, match="bfloat16"):
        prediction.resolve_dtype("float16")


def test_an_accelerator_narrows_only_products_and_names_its_precision(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    compute = dataclasses.replace(prediction.compute_for("auto"), attention="xla")
    tower = Vit(VitConfig(image_size=16, patch_size=8, width=16, layers=1, heads=2), compute)
    inputs = jax.random.key(0), np.zeros((1, 16, 16, 3), np.uint8)
    traced = functools.partial(tower.init_with_output, capture_intermediates=True, mutable=True)
    block = jax.eval_shape(traced, *inputs)[1]["intermediates"]["layer_0"]
    outputs = block["mlp"]["__call__"][0], block["__call__"][0]
    assert [x.dtype.name for x in outputs] == ["bfloat16", "float32"]
    for asked, named in (("auto", {"dtype": "bfloat16"}), ("float32", {})):
        model = SimpleNamespace(dtype=prediction.resolve_dtype(asked))
        assert prediction.unusual_dtype(model) == named
