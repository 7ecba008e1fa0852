import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from pitvqa_jax.modeling.adapters import adapter_update, choose_adapters, merged_kernel, mora_update
from pitvqa_jax.modeling.gpt2 import AdaptedAttention, Gpt2Config
from surgical_jax.errors import UserError
from surgical_jax.nn.layers import Compute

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


def test_mora_is_the_papers_once_each_blocks_elements_are_paired_as_it_pairs_them():
    """Eq. 7 to 9 turn neighbours together. The authors' code, and ours, turns i with i + half."""
    draw, size = np.random.default_rng(0).normal, 6
    x, matrix, neighbours = draw(size=(3, 18)), draw(size=(size, size)), [0, 3, 1, 4, 2, 5]

    def turn(angle):
        return [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]

    thetas = [10000 ** (-2 * (k - 1) / size) for k in (1, 2, 3)]
    blocks = [matrix[:, neighbours] @ block_diag(*(turn(j * t) for t in thetas)) for j in range(3)]
    paired = x.reshape(3, 3, size)[..., neighbours].reshape(3, 18)
    expected = paired @ block_diag(*blocks).T  # Eq. 6
    np.testing.assert_allclose(mora_update(x.astype("f"), matrix, 18), expected, atol=1e-5)


def test_each_layer_adds_its_own_ranks_unscaled_to_the_frozen_projection():
    """Eq. 10 to 15."""
    draw, gpt2 = np.random.default_rng(0).normal, Gpt2Config(width=8, heads=2, layers=2)
    adapters = choose_adapters(2, 8, **VECTORS)
    for layer, rank in enumerate((8, 4)):
        w, a, b, m = (draw(size=x) for x in ((24, 8), (rank, 8), (24, rank), (rank, rank)))
        params = {
            "qkv": {"kernel": w.T, "bias": np.zeros(24)},
            "adapter": {"lora_a": a.T, "lora_b": b.T, "mora": m},
            "out": {"kernel": np.eye(8), "bias": np.zeros(8)},
        }
        x, attention = draw(size=(1, 1, 8)), AdaptedAttention(gpt2, adapters, layer, Compute())
        _, seen = attention.apply({"params": params}, x.astype("f"), None, None, None, 0)
        h = (w + b @ a + explicit_mora(m, 8, 24)) @ x[0, 0]
        np.testing.assert_allclose(np.ravel(seen), h[8:], atol=1e-4)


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
