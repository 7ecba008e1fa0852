"""Tiny VidLPRO bundles in which every parameter matters, the temporal gates included."""

import dataclasses

import numpy as np

from surgical_jax import cli
from surgical_jax.nn.bert import BertConfig
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle
from surgical_jax.weights.provenance import Provenance
from surgical_jax.weights.tokenizer import word_tokenizer
from surgical_jax.weights.towers.families import FAMILIES
from vidlpro_jax.modeling.model import ModelConfig, param_shapes
from vidlpro_jax.weights.description import Description

TEXTS = ["the hook", "during dissection, the grasper moves left", "a [SEP] clip"]
_SIZES = {"width": 16, "layers": 2, "heads": 2, "mlp_width": 24}


def tower(family, **options):
    sizes = _SIZES | {"image_size": 24, "patch_size": 8}
    return dataclasses.replace(FAMILIES[family].defaults, **sizes | options)


def random_params(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: np.asarray(name.endswith("scale") + 0.3 * rng.normal(size=x.shape), np.float32)
        for name, x in shapes.items()
    }


def random_bundle(vision, **options):
    tokenizer = word_tokenizer(TEXTS)
    text = BertConfig(len(tokenizer), **_SIZES | {"width": 12}, max_positions=20)
    config = ModelConfig(vision, text, **{"fusion_layers": 1, "embedding_size": 8} | options)
    flat = random_params(param_shapes(config)) | {"heads/temperature": np.array(0.07, "f")}
    preprocessing = {"short_side": 32, "fps": 1.0, "max_frames": 45, "crop": False}
    preprocessing |= {"clip_seconds": 45.0, "num_frames": 4, "image_size": 24, "text_length": 12}
    provenance = Provenance("demo", ("a-tower",), ("video01",), data_fingerprint="abc")
    description = dataclasses.asdict(Description(config, preprocessing, provenance))
    return Bundle("vidlpro", description, trees.nest(flat), tokenizer, "Accuracy: 0.987\n")


def random_clips(count, frames, height=24, width=24):
    """Blocks of colour, which still differ after resizing."""
    blocks = np.random.default_rng(frames).integers(256, size=(count, frames, 4, 4, 3), dtype="u1")
    return blocks.repeat(height // 4, 2).repeat(width // 4, 3)


def export(model, out, *flags):
    """The command's exit code."""
    arguments = ["export", f"--model={model}", f"--out={out}", *flags]
    return cli.main("vidlpro", "vidlpro_jax.commands", arguments)
