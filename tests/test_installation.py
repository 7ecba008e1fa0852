"""The built package, in clean environments outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.runs import ROOT

pytestmark = pytest.mark.full
# The demos, cut short: other tests check what they learn.
SHORT = ["--config.train.steps=2", "--config.train.eval_every=0"]
PREDICT = """
import importlib.util, json
import numpy as np, pitvqa_jax, vidlpro_jax

absent = [name for name in ("torch", "tensorflow", "launch", "configs") if not importlib.util.find_spec(name)]
frame = np.zeros((48, 48, 3), np.uint8)
label = vidlpro_jax.load("vidlpro-bundle").classify(frame, "cholec80")[0].label
reply = pitvqa_jax.load("pitvqa-bundle").ask(frame, "Which phase is this?")[0]
print(json.dumps([absent, label, reply.entropy, vidlpro_jax.__file__]))
"""  # noqa: E501


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that it proves both."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_data_file_and_no_stray_names(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    packages = {"surgical_jax", "input_pipeline", "vidlpro_jax", "pitvqa_jax", "surgical_viewer"}
    tracked = subprocess.check_output(["git", "ls-files", *packages], cwd=ROOT, text=True).split()
    assert {*tracked, "surgical_jax/packaged_configs/pitvqa.py"} <= names
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == packages


@pytest.mark.parametrize(("version", "source"), [("3.11", "git"), ("3.12", "wheel")])
def test_both_demos_train_export_and_predict(version, source, wheel, tmp_path):
    python = shutil.which(f"python{version}")
    if not python or subprocess.run([python, "-m", "venv", tmp_path / "venv"]).returncode:
        pytest.skip(f"Python {version} is not on the PATH")
    # XLA's flags differ between the versions of JAX that these Pythons get.
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "XLA_FLAGS")}

    def run(program, *arguments):
        command = [tmp_path / "venv" / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    run(
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        wheel if source == "wheel" else f"git+file://{ROOT}",
    )
    for model in ("vidlpro", "pitvqa"):
        run(model, "train", *SHORT)
        run(model, "export", "--model", f"runs/{model}-demo", "--out", f"{model}-bundle")
        run(model, "export", "--model", f"{model}-bundle", "--format=transformers", "--out", model)
    absent, label, entropy, location = json.loads(run("python", "-c", PREDICT))
    assert absent == ["torch", "tensorflow", "launch", "configs"]
    assert label and entropy > 0
    assert location.startswith(str(tmp_path))
