import numpy as np
import orbax.checkpoint as ocp
import pytest

from surgical_jax.export import parameters
from surgical_jax.storage.files import WriteError, whole_directory
from surgical_jax.weights.bundle import Bundle
from tests.support.full_disk import files_limited_to

PARAMS = {"layer": {"kernel": np.random.default_rng(0).random((300, 300), np.float32)}}


@pytest.fixture
def export(monkeypatch):
    monkeypatch.setattr(parameters, "write_description", lambda *_, **__: None)

    def run(out):
        with whole_directory(out) as folder:
            parameters.write_orbax(folder, Bundle("vidlpro", {}, PARAMS, None), "float32")

    return run


def test_an_export_under_a_name_that_looks_like_a_pattern_restores(tmp_path, export):
    export(tmp_path / "study [2024] *?" / "out")
    moved = (tmp_path / "study [2024] *?" / "out").rename(tmp_path / "plain")
    restored = ocp.PyTreeCheckpointer().restore(moved / "params")
    np.testing.assert_array_equal(restored["layer"]["kernel"], PARAMS["layer"]["kernel"])


def test_a_full_disk_gives_one_message_and_leaves_nothing(tmp_path, export, caplog):
    with pytest.raises(WriteError, match="out: File too large"), files_limited_to(200_000):
        export(tmp_path / "out")
    assert not list(tmp_path.iterdir()) and "Traceback" not in caplog.text
