"""A real VidLPRO network with random weights, which costs no training."""

import numpy as np

from surgical_jax.training.config import load_config
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import write_bundle
from vidlpro_jax.modeling.model import param_shapes
from vidlpro_jax.training.build import blueprint, make_bundle

TINY = {"data.image_size": 16, "model.random.width": 16, "model.random.vision_layers": 1}


def untrained(folder, sizes, **frames):
    """A bundle for four frames of 45 s clips."""
    plan = blueprint(load_config("vidlpro:demo", sizes), ["red green blue"])
    rng, shapes = np.random.default_rng(0), trees.flatten(param_shapes(plan.model.config))
    params = trees.nest({n: rng.normal(0, 0.1, s.shape).astype("f") for n, s in shapes.items()})
    params["heads"]["temperature"] = np.float32(0.07)
    write_bundle(folder, make_bundle(plan, params, frames=frames))
    return folder
