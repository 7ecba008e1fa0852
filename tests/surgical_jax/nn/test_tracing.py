import importlib.util

import numpy as np

from surgical_jax.nn.tracing import run_traced_once
from surgical_jax.storage.cache import cache_folder


def test_a_function_is_traced_again_only_if_its_code_settings_or_shapes_change(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def in_a_new_process(sign, factor, values):
        source = f"seen = []\ndef f(k, x):\n    seen.append(k)\n    return k * x['a'] {sign} 1\n"
        (path := tmp_path / "layer.py").write_text(source)
        spec = importlib.util.spec_from_file_location("layer", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        found = run_traced_once(module.f, (factor,), {"a": np.float32(values)})
        return found.tolist(), len(module.seen)

    assert in_a_new_process("+", 2, [1, 2]) == ([3, 5], 1)
    assert in_a_new_process("+", 2, [3, 4]) == ([7, 9], 0)
    assert in_a_new_process("+", 3, [3, 4]) == ([10, 13], 1)
    assert in_a_new_process("+", 2, [3]) == ([7], 1)
    assert in_a_new_process("-", 2, [3, 4]) == ([5, 7], 1)
    for path in cache_folder().rglob("*.json"):
        path.write_bytes(path.read_bytes()[:100])
    assert in_a_new_process("+", 2, [1, 2]) == ([3, 5], 1)
