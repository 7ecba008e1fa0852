import dataclasses
import re

import jax
import numpy as np

from surgical_jax.nn.compilation import compiler_options
from surgical_jax.nn.fusion import for_each_row, recomputed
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
