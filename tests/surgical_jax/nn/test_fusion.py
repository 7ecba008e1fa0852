import dataclasses
import re

import jax
import numpy as np

from surgical_jax.nn.compilation import compiler_options
from surgical_jax.nn.fusion import for_each_row, recomputed
from surgical_jax.nn.layers import Linear
from surgical_jax.nn.vit import BEIT_BASE, Vit

SMALL = {"image_size": 16, "patch_size": 8, "width": 16, "heads": 2, "mlp_width": 32}


def longest_kernel(layers):
    """In operations, of a tower's gradient."""
    tower = Vit(dataclasses.replace(BEIT_BASE, layers=layers, **SMALL))
    images, seeds = np.zeros((2, 16, 16, 3), np.uint8), np.arange(2)
    params = jax.eval_shape(tower.init, jax.random.key(0), images)
    gradient = jax.grad(lambda params, *inputs: tower.apply(params, *inputs).sum())
    program = jax.jit(gradient, compiler_options=compiler_options()).lower(params, images, seeds)
    kernels = re.findall(r"^%fused.*?^}", program.compile().as_text(), re.DOTALL | re.MULTILINE)
    return max(kernel.count("\n") for kernel in kernels)


def test_no_compiled_kernel_grows_with_the_number_of_layers():
    assert longest_kernel(6) == longest_kernel(3)


def test_the_cpus_forms_follow_the_target_and_not_the_host():
    def loss(x):
        return (recomputed(jax.numpy.tanh)(for_each_row(x, 3)) ** 2).sum()

    traced = jax.jit(jax.grad(loss)).trace(np.ones((2, 2), "f"))
    cpu, tpu = (traced.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "tpu"))
    for form in ("dot_general", "optimization_barrier"):
        assert form in cpu and form not in tpu


def test_a_bfloat16_layer_has_the_gradients_of_the_equation_in_the_form_that_a_cpu_needs():
    draw, layer = np.random.default_rng(0).standard_normal, Linear(5, dtype="bfloat16")
    x, kernel, bias, g = (draw(shape, "f") for shape in [(300, 7), (7, 5), 5, (300, 5)])

    def loss(x, kernel, bias):
        y = layer.apply({"params": {"kernel": kernel, "bias": bias}}, x)
        assert y.dtype == "bfloat16"
        return (y * g).sum()

    gradients = jax.jit(jax.grad(loss, (0, 1, 2)))
    expected = g @ kernel.T, x.T @ g, g.sum(0)
    for found, exact in zip(gradients(x, kernel, bias), expected, strict=True):
        assert np.linalg.norm(found - exact) < 0.01 * np.linalg.norm(exact)
    traced = gradients.trace(x, kernel, bias)
    for platform, sums in {"cpu": "f32", "cuda": "bf16"}.items():
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert set(re.findall(r"dot_general.*bf16>, .*bf16>\) -> .*x(\w+)>", text)) == {sums}
