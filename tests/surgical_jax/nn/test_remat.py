import jax
import numpy as np

from surgical_jax.nn.layers import Compute
from surgical_jax.nn.vit import Vit, VitConfig

CONFIG = VitConfig(image_size=64, patch_size=8, width=16, layers=4, heads=2, mlp_width=64)
IMAGES = np.zeros((8, 64, 64, 3), np.uint8)


def scratch_bytes(remat):
    model = Vit(CONFIG, Compute(remat=remat))
    shapes = jax.eval_shape(model.init, jax.random.key(0), IMAGES)
    gradient = jax.jit(jax.grad(lambda variables, images: model.apply(variables, images).var()))
    return gradient.lower(shapes, IMAGES).compile().memory_analysis().temp_size_in_bytes


def test_it_saves_memory_on_a_cpu():
    assert scratch_bytes(True) < 0.6 * scratch_bytes(False)
