import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from pitvqa_jax.modeling.adapters import adapter_update, choose_adapters, merged_kernel, mora_update
from surgical_jax.errors import UserError

VECTORS = {"method": "vector_molora", "lora_ranks": (8, 4), "mora_ranks": (8, 4)}


def explicit_mora(matrix, inputs, outputs):
    """The paper's block-diagonal matrix of M R_j, between the padding and the repetition."""
    size, half = len(matrix), len(matrix) // 2
    blocks = []
    for block in range(-(-inputs // size)):
        rotation = np.zeros((size, size))
        for i in range(half):
            angle = block * 10000 ** (-2 * i / size)
            rotation[i, i] = rotation[i + half, i + half] = np.cos(angle)
            rotation[i + half, i], rotation[i, i + half] = np.sin(angle), -np.sin(angle)
        blocks.append(matrix @ rotation)
    padded = size * len(blocks)
    pad = np.eye(inputs)[np.arange(padded) % inputs]
    return (block_diag(*blocks) @ pad)[np.arange(outputs) % padded]


@pytest.mark.parametrize("size", [2, 64, 56, 448, 768])
def test_mora_equals_the_explicit_block_diagonal_matrix(size):
    draw = np.random.default_rng(size).normal
    x, matrix = draw(size=(5, 768)), draw(size=(size, size)) / size**0.5
    found = jax.jit(mora_update, static_argnums=2)(x, matrix, 2304)
    np.testing.assert_allclose(found, x @ explicit_mora(matrix, 768, 2304).T, atol=2e-5)


def test_both_adapters_add_up_and_merge_into_the_kernel():
    draw = np.random.default_rng(0).normal
    shapes = {"lora_a": (10, 3), "lora_b": (3, 30), "mora": (4, 4)}
    weights = {name: draw(size=shape) for name, shape in shapes.items()}
    change = weights["lora_a"] @ weights["lora_b"] + explicit_mora(weights["mora"], 10, 30).T
    x, kernel = draw(size=(7, 10)), draw(size=(10, 30))
    found = jax.jit(adapter_update, static_argnums=2)(x, weights, 30)
    np.testing.assert_allclose(found, x @ change, atol=1e-5)
    np.testing.assert_allclose(merged_kernel(kernel, weights), kernel + change, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "lora", "mora"),
    [
        ("full", (), ()),
        ("lora", (5, 5), ()),
        ("mora", (), (12, 12)),
        ("molora", (5, 5), (12, 12)),
        ("vector_molora", (8, 4), (16, 8)),
    ],
)
def test_each_method_takes_its_own_ranks(method, lora, mora):
    settings = VECTORS | {"method": method, "lora_rank": 5, "mora_rank": 6, "mora_factor": 2}
    config = choose_adapters(2, 32, **settings)
    assert (config.lora_ranks, config.mora_sizes) == (lora, mora)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mora_ranks": (8, 3), "mora_factor": 2}, "mora_ranks has the odd rank 3.*such as 4"),
        ({"method": "mora", "mora_rank": 5}, "mora_rank has the odd rank 5"),
        ({"lora_ranks": (8, 4, 2)}, "lora_ranks has 3 ranks, and the decoder has 2 layers"),
        ({"mora_ranks": (8,)}, "mora_ranks has 1 ranks"),
        ({"lora_ranks": (8, 0)}, "whole numbers"),
        ({"lora_ranks": (8, 2.5)}, "whole numbers"),
        ({"mora_factor": 8}, "64 after adapters.mora_factor.*width of 32"),
        ({"method": "vector-molora"}, "Did you mean 'vector_molora'"),
        ({"dropout": 1.0}, "adapters.dropout"),
    ],
)
def test_bad_settings_are_named(change, message):
    with pytest.raises(UserError, match=message):
        choose_adapters(2, 32, **VECTORS | change)
