"""Tiny image towers of every family, with every tensor randomised."""

import torch
import transformers

from tests.support import checkpoints
from tests.support.checkpoints import PICTURE, SMALL, randomised

_DINOV2 = {key: value for key, value in SMALL.items() if key != "intermediate_size"} | PICTURE


def dinov2(**settings):
    return randomised(transformers.Dinov2Model(transformers.Dinov2Config(**_DINOV2 | settings)))


def dinov2_with_registers(**settings):
    config = transformers.Dinov2WithRegistersConfig(**_DINOV2 | settings)
    return randomised(transformers.Dinov2WithRegistersModel(config))


def siglip(**settings):
    config = transformers.SiglipVisionConfig(**SMALL | PICTURE | settings)
    return randomised(transformers.SiglipVisionModel(config))


MAKERS = {
    "vit": checkpoints.vit,
    "beit": checkpoints.beit,
    "dinov2": dinov2,
    "dinov2_with_registers": dinov2_with_registers,
    "siglip_vision_model": siglip,
}


def normalised(images, config):
    pixels = (images / 255 - config.pixel_mean) / config.pixel_std
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
