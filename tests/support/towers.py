"""Tiny image towers of every family, with every tensor randomised."""

import re

import jax
import numpy as np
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


class TimmLike(torch.nn.Module):
    """A ViT built from PyTorch's own encoder layer, which `timm_names` saves as timm would."""

    def __init__(self, width=128, heads=2, size=24, patch=8):
        super().__init__()
        self.proj = torch.nn.Conv2d(3, width, patch, patch)
        self.cls_token = torch.nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = torch.nn.Parameter(torch.zeros(1, (size // patch) ** 2 + 1, width))
        options = {"dropout": 0, "activation": "gelu", "layer_norm_eps": 1e-6, "norm_first": True}
        self.blocks = torch.nn.Sequential(
            *(
                torch.nn.TransformerEncoderLayer(width, heads, 48, batch_first=True, **options)
                for _ in range(2)
            )
        )
        self.norm = torch.nn.LayerNorm(width, 1e-6)
        randomised(self)

    def before_the_norm(self, pixels):
        patches = self.proj(pixels).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.cls_token.expand(len(pixels), -1, -1), patches], dim=1)
        return self.blocks(tokens + self.pos_embed)

    def forward(self, pixels):
        return self.norm(self.before_the_norm(pixels))

    def timm_names(self, prefix=""):
        names = {
            "^proj": "patch_embed.proj",
            "self_attn.in_proj_": "attn.qkv.",
            "self_attn.out_proj": "attn.proj",
            "linear": "mlp.fc",
        }
        return {prefix + renamed(name, names): x for name, x in self.state_dict().items()}


def as_dinov2_trains_it(model):
    """A DINOv2 of transformers under the names of its authors' code, with blocks in groups."""
    live = dict(model.state_dict())
    for name in list(live):
        if ".q_proj." in name:
            parts = [live.pop(name.replace("q_proj", f"{x}_proj")) for x in "qkv"]
            live[name.replace("q_proj", "qkv")] = torch.cat(parts)
        elif ".gate_proj." in name:
            parts = [live.pop(name.replace("gate_", x)) for x in ("gate_", "up_")]
            live[name.replace("gate_proj", "w12")] = torch.cat(parts)
    names = {
        r"^embeddings\.": "",
        "position_embeddings": "pos_embed",
        "patch_embeddings.projection": "patch_embed.proj",
        r"encoder\.layer": "blocks.0",
        "attention": "attn",
        "o_proj": "proj",
        "down_proj": "w3",
        r"layer_scale(\d).lambda1": r"ls\1.gamma",
        "^layernorm": "norm",
    }
    return {renamed(name, names): x for name, x in live.items()}


def renamed(name, patterns):
    for old, new in patterns.items():
        name = re.sub(old, new, name)
    return name


def random_images(config):
    shape = (2, config.image_size, config.image_size, 3)
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def assert_same_tower(found, expected):
    """Each is what `load_tower` returns."""
    assert found[0] == expected[0]
    assert jax.tree.all(jax.tree.map(np.array_equal, found[1], expected[1]))
