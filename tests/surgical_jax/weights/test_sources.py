import os

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from surgical_jax.errors import UserError
from surgical_jax.weights.stored_tensors import open_safetensors


@pytest.fixture
def path(tmp_path):
    draw = np.random.default_rng(0).normal
    tensors = {
        f"{np.dtype(dtype)} {shape} é": np.asarray(draw(0, 50, shape)).astype(dtype)
        for dtype in (np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int64)
        for shape in ((), (0, 3), (7,), (3, 5))
    }
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    return tmp_path / "model.safetensors"


def test_tensors_read_as_the_library_reads_them(path):
    expected, found = safetensors.numpy.load_file(path), open_safetensors(path)
    assert found.keys() == expected.keys()
    for name, tensor in found.items():
        assert tensor.shape == expected[name].shape
        np.testing.assert_array_equal(tensor.read(), expected[name], strict=True)


def test_jax_takes_the_weights_without_a_copy(path):
    array = open_safetensors(path)["float32 (3, 5) é"].read()
    assert jax.device_put(array).unsafe_buffer_pointer() == array.ctypes.data


def test_a_file_cut_short_after_it_was_opened(path):
    tensors = open_safetensors(path)
    os.truncate(path, 100)
    with pytest.raises(UserError, match="cut short"):
        tensors["float32 (7,) é"].read()
