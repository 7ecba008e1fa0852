import numpy as np
import onnx
from onnx import helper, numpy_helper

from pitvqa_jax.export.onnx import share_weights
from surgical_jax.export.shipped.sessions import open_session


def product(*matrices):
    """A graph that multiplies two stored matrices."""
    stored = [numpy_helper.from_array(x, name) for x, name in zip(matrices, "ab", strict=True)]
    output = helper.make_tensor_value_info("c", onnx.TensorProto.FLOAT, (32, 32))
    graph = helper.make_graph([helper.make_node("MatMul", "ab", "c")], "g", [], [output], stored)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def test_equal_weights_stand_once_though_a_large_graph_kept_its_own_outside(tmp_path):
    first, common, last = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    small, large = tmp_path / "small.onnx", tmp_path / "large.onnx"
    onnx.save(product(first, common), small)
    onnx.save(product(common, last), large, save_as_external_data=True, location="large.onnx.data")
    share_weights([small, large], "shared.data")
    assert {path.name for path in tmp_path.iterdir()} == {"small.onnx", "large.onnx", "shared.data"}
    assert (tmp_path / "shared.data").stat().st_size == 3 * common.nbytes
    for path, expected in ((small, first @ common), (large, common @ last)):
        np.testing.assert_allclose(open_session(path).run(None, {})[0], expected, atol=1e-4)
