"""A two-layer PitVQA++ whose weights, the adapters' included, are all far from zero."""

import jax
import numpy as np

from pitvqa_jax.modeling.adapters import choose_adapters
from pitvqa_jax.modeling.gpt2 import Gpt2Config
from pitvqa_jax.modeling.model import PitVqaConfig, Text, param_shapes
from pitvqa_jax.training.packing import pack
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.vit import VitConfig
from surgical_jax.weights import trees

WIDTH = 24
SIZES = {"width": WIDTH, "layers": 2, "heads": 2, "mlp_width": 32}


def tiny_config(vocabulary=12, method="vector_molora", decoder_input="grounded"):
    ranks = {"lora_ranks": (4, 2), "mora_ranks": (10, 4), "lora_rank": 3, "mora_rank": 6}
    return PitVqaConfig(
        vision=VitConfig(image_size=16, patch_size=8, **SIZES),
        grounded=BertConfig(vocabulary=vocabulary, token_types=0, **SIZES),
        decoder=Gpt2Config(vocabulary=vocabulary, **SIZES),
        adapters=choose_adapters(2, WIDTH, method=method, dropout=0.1, **ranks),
        decoder_input=decoder_input,
    )


def random_params(config, seed=0):
    draw = np.random.default_rng(seed).normal
    flat = {
        name: draw(name.endswith("scale"), 0.3, like.shape).astype(np.float32)
        for name, like in param_shapes(config).items()
    }
    return trees.nest(flat)


def random_features(frames, seed=0):
    return np.random.default_rng(seed).normal(size=(frames, 5, WIDTH)).astype(np.float32)


def packed(rows, length=24):
    """A batch from each row's (prompt, answer) pairs."""
    batch = jax.tree.map(lambda *x: np.stack(x), *(pack(row, length, 12, 1.0) for row in rows))
    return batch | {"example": np.arange(len(rows))}


def text_of(rows, length=24):
    batch = packed(rows, length)
    return Text(*(batch[field] for field in Text._fields))
