"""The papers' presets at full size, on real data, from `pip install .` and nothing else.

The environment is made with the newest Python on the PATH, which gets the newest JAX.
SURGICAL_TEST_ENVIRONMENT names one to use again instead.
"""

import itertools
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from surgical_jax.weights.bundle import open_bundle_tensors
from tests.support import runs

pytestmark = pytest.mark.full
TWO_STEPS = ["--config.train.steps=2", "--config.train.log_every=1", "--config.train.eval_every=0"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a program of the plain environment in the checkout, as the README does."""
    # XLA's flags differ between versions of JAX.
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "XLA_FLAGS")}
    folder = Path(os.environ.get("SURGICAL_TEST_ENVIRONMENT") or tmp_path_factory.mktemp("plain"))

    def in_environment(program, *arguments):
        command = [folder / "bin" / program, *map(str, arguments)]
        return subprocess.check_output(command, cwd=runs.ROOT, env=variables, text=True)

    if not (folder / "bin").is_dir():
        python = shutil.which("python3.12")
        if not python or subprocess.run([python, "-m", "venv", folder]).returncode:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    in_environment("pip", "install", "--quiet", "--no-compile", ".")
    assert "torch==" not in in_environment("pip", "freeze")
    return in_environment


def save_beit_as_published(folder):
    """Random weights in the paper's file: the older pickle, with a head and index buffers."""
    import safetensors.torch
    import torch
    import transformers

    config = transformers.BeitConfig(use_relative_position_bias=True, num_labels=21841)
    transformers.BeitForImageClassification(config).save_pretrained(folder)
    state = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in state if name.endswith("position_bias_table")]:
        state[name.replace("bias_table", "index")] = torch.zeros(197, 197, dtype=torch.int64)
    torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    (folder / "model.safetensors").unlink()
    assert state["classifier.weight"].shape == (21841, 768)
    return state["beit.encoder.layer.5.intermediate.dense.weight"].numpy().copy()


def assert_two_steps_and_scores(workdir):
    losses = runs.losses(workdir)
    assert len(losses) == 2 and all(map(math.isfinite, losses))
    assert runs.results(workdir)["split"] == "validation"


def test_vidlpro_from_a_pickled_beit(run, real_data, tmp_path):
    start = save_beit_as_published(tmp_path / "beit")
    rows = [
        {
            "video": str(real_data / "cholec80-clips" / f"clip{clip}.mp4"),
            "start": second,
            "end": second + 4,
            "caption": f"Operation {clip} from second {second}.",
            "split": "validation" if clip == 3 else "train",
        }
        for clip in (1, 2, 3)
        for second in (0, 16)
    ]
    (tmp_path / "clips.json").write_text(json.dumps(rows))
    run("vidlpro", "prepare", tmp_path / "clips.json", "--out", tmp_path / "records")
    run(
        "python",
        "launch.py",
        "--config=configs/vidlpro.py",
        f"--config.data.path={tmp_path / 'records'}",
        f"--config.model.vision_init={tmp_path / 'beit'}",
        f"--workdir={tmp_path / 'run'}",
        "--config.train.batch_size=2",
        "--config.train.remat=True",
        *TWO_STEPS,
    )
    assert_two_steps_and_scores(tmp_path / "run")
    trained = open_bundle_tensors(tmp_path / "run")["video/image/layer_5/mlp/up/kernel"].read()
    # Adam moves a weight by about the learning rate, 1e-4, in each step.
    assert 0 < np.abs(trained - start.T).max() < 3e-4


def test_pitvqa_from_the_published_backbones(run, real_data, tmp_path):
    folder = real_data / "cholect50"
    pairs = map(json.loads, (folder / "questions.jsonl").read_text().splitlines())
    frames = [list(group) for _, group in itertools.groupby(pairs, lambda pair: pair["image"])]
    training = [frame for frame in frames if frame[0]["split"] == "train"]
    validation = [frame for frame in frames if frame[0]["split"] == "validation"]
    chosen = itertools.chain(*training[:2], validation[0])
    rows = [pair | {"image": str(folder / pair["image"])} for pair in chosen]
    (tmp_path / "questions.json").write_text(json.dumps(rows))
    run("pitvqa", "prepare", tmp_path / "questions.json", "--out", tmp_path / "records")
    run(
        "python",
        "launch.py",
        "--config=configs/pitvqa.py",
        f"--config.data.path={tmp_path / 'records'}",
        f"--workdir={tmp_path / 'run'}",
        "--config.train.batch_size=2",
        *TWO_STEPS,
    )
    assert_two_steps_and_scores(tmp_path / "run")
    bundle = open_bundle_tensors(tmp_path / "run")
    assert bundle["vision/layer_11/mlp/up/kernel"].shape == (768, 3072)
    assert bundle["decoder/layer_0/attention/adapter/mora"].read().any()  # It starts at zero.
