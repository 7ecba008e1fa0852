"""How a checkpoint wants its pixels scaled."""

import dataclasses
import math

import numpy as np

from surgical_jax.files import PathLike, read_json
from surgical_jax.nn.vit import VitConfig
from surgical_jax.weights.sources import find_file


def with_stored_pixels(config: VitConfig, source: PathLike) -> VitConfig:
    """The config with the mean and deviation that reproduce the checkpoint's image processor."""
    if path := find_file(source, "preprocessor_config.json"):
        stored = read_json(path)
    elif path := find_file(source, "processor_config.json"):
        stored = read_json(path).get("image_processor", {})
    else:
        return config
    stored = {key: value for key, value in stored.items() if value is not None}
    mean = stored.get("image_mean", config.pixel_mean)
    deviation = stored.get("image_std", config.pixel_std)
    if not stored.get("do_normalize", True):
        mean, deviation = 0.0, 1.0
    # `Vit` always divides by 255, so any other factor is folded into the statistics.
    white = 255 * (stored.get("rescale_factor", 1 / 255) if stored.get("do_rescale", True) else 1)
    if math.isclose(white, 1, rel_tol=1e-6):
        white = 1
    mean, deviation = (tuple((np.broadcast_to(x, 3) / white).tolist()) for x in (mean, deviation))
    return dataclasses.replace(config, pixel_mean=mean, pixel_std=deviation)
