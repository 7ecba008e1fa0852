import argparse
import sys

import pytest
import tqdm  # noqa: F401  The log imports it late, when the path is gone.

from surgical_jax import cli


@pytest.mark.parametrize(
    ("wheels", "mixed"),
    [
        ("jax_cuda12_plugin nvidia_cudnn_cu12 nvidia_cudnn_cu13 nvidia_nccl_cu12", True),
        ("jax_cuda13_plugin nvidia_cudnn_cu13 nvidia_nccl_cu13", False),
        ("nvidia_cudnn_cu12 nvidia_cudnn_cu13", False),
    ],
)
def test_every_command_warns_of_two_cuda_versions(wheels, mixed, tmp_path, monkeypatch, capsys):
    for name in wheels.split():
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])  # Hides the wheels that are really here.
        assert cli.execute(lambda _: cli.Outcome(None, ""), argparse.Namespace(json=False)) == 0
    warning = capsys.readouterr().err
    assert ("GPU: nvidia-cudnn-cu12, nvidia-cudnn-cu13. Make a new" in warning) == mixed
    assert bool(warning) == mixed
