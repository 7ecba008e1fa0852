import json
import subprocess
import sys

import jax
import pytest

from benchmarks import ours
from benchmarks.accelerator import __main__ as command
from benchmarks.accelerator import checks
from benchmarks.accelerator.checks import precision_problems
from tests.support import bare_host
from tests.support.runs import ROOT


def run_on_a_bare_host(folder, *arguments):
    words = ["-m", "benchmarks.accelerator", "--size=tiny", f"--out={folder / 'out.json'}"]
    finished = subprocess.run(
        [sys.executable, *words, "--minutes=60", *arguments],
        cwd=ROOT,
        env=bare_host.environment(folder),
    )
    return finished.returncode, json.loads((folder / "out.json").read_text())["checks"]


@pytest.mark.integration
def test_the_checks_pass_at_a_tiny_size(tmp_path):
    names = list(command.CHECKS)
    code, found = run_on_a_bare_host(tmp_path, "--only", *reversed(names))
    assert code == 0 and list(found) == names
    for name, check in found.items():
        assert check["status"] == ("measured" if name.startswith(("memory", "speed")) else "passed")
    assert found["precision/pitvqa"]["differences"]["xla"]["gradients"] > 1e-4
    learning = found["learning/pitvqa"]
    assert learning["losses"][-1] < learning["losses"][0]
    assert learning["attention"]["vision/layer_1/attention"].startswith("xla, since")
    assert found["memory/pitvqa"]["needed"] > 0 and found["memory/pitvqa"]["fits"]
    assert found["speed/pitvqa_answer/ours"]["per_second"] > 0


@pytest.mark.parametrize(("theirs", "compared"), [("A100", True), ("cpu", False)])
def test_a_speed_is_compared_only_with_a_baseline_on_the_gpu_too(theirs, compared):
    earlier = {"speed/key/pytorch": {"per_second": 2, "device": theirs}}
    result = command.judged("speed/key/ours", {"per_second": 6, "device": "A100"}, earlier)
    assert ("3.00 times eager PyTorch" in result["summary"]) == compared


def test_a_loss_that_stands_still_fails(monkeypatch):
    monkeypatch.setattr(ours.TrainStep, "__init__", lambda *_: None)
    monkeypatch.setattr(ours.TrainStep, "compile", lambda _: None)
    monkeypatch.setattr(ours.TrainStep, "start", lambda _: None)
    monkeypatch.setattr(ours.TrainStep, "run", lambda _, steps: [4.0] * steps)
    assert checks.learning("gpu", "pitvqa")()["problems"] == [
        "the loss does not fall",
        "the image tower's attention is not fused",
    ]


def test_a_full_device_is_a_finding_and_other_errors_are_faults(monkeypatch):
    def fail(_):
        raise jax.errors.JaxRuntimeError(message)

    monkeypatch.setattr(ours.TrainStep, "__init__", lambda *_: None)
    monkeypatch.setattr(ours.TrainStep, "compile", fail)
    message = "RESOURCE_EXHAUSTED: Out of memory"
    assert checks.memory("tiny", "pitvqa")()["fits"] is False
    message = "INTERNAL: no such kernel"
    with pytest.raises(jax.errors.JaxRuntimeError):
        checks.memory("tiny", "pitvqa")


def test_with_no_time_the_results_are_still_written(tmp_path):
    code, found = run_on_a_bare_host(tmp_path, "--minutes=0", "--only", "learning")
    assert code == 1
    assert [check["status"] for check in found.values()] == ["unfinished"] * 2


def test_a_check_that_dies_fails_alone(tmp_path, monkeypatch):
    def start(name, size):
        return command.Worker("json.tool" if name == "device" else "no_such_module", "absent")

    monkeypatch.setattr(command, "_start", start)
    out = tmp_path / "out.json"
    assert command.main(["--size=tiny", f"--out={out}", "--only", "device", "memory/pitvqa"]) == 1
    first, second = json.loads(out.read_text())["checks"].values()
    assert first["status"] == second["status"] == "failed"
    assert "No module named no_such_module" in second["summary"]


@pytest.mark.parametrize(
    ("xla", "cudnn", "problems"),
    [(0.02, 0.03, 0), (0.02, 0.1, 1), (0.02, float("nan"), 1), (0.5, 0.5, 2)],
)
def test_cudnn_is_held_to_the_error_of_xlas_attention(xla, cudnn, problems):
    differences = {"xla": {"gradients": xla}, "cudnn": {"gradients": cudnn}}
    assert len(precision_problems(differences)) == problems
    result = {"problems": precision_problems(differences)}
    assert command.judged("precision", result, {})["status"] == ("failed" if problems else "passed")
