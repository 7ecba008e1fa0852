"""No GPU is needed: a stand-in answers for NVIDIA's driver."""

import ctypes
import json
import random
import socket
import subprocess
import sys
import types

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.training import distributed, gpus
from tests.support import runs, toy_task

FIRST, SECOND = list("abcd"), list("efgh")


def install_driver(monkeypatch, count, status=0):
    def store(pointer, value):
        pointer._obj.value = value

    driver = types.SimpleNamespace(
        cuInit=lambda flags: status,
        cuDeviceGetCount=lambda found: store(found, count),
        cuDeviceGet=store,
        cuDeviceGetUuid_v2=lambda uuid, device: setattr(uuid, "raw", bytes([device.value] * 16)),
    )
    with_driver = types.SimpleNamespace(**vars(ctypes) | {"CDLL": lambda name: driver})
    monkeypatch.setattr(gpus, "ctypes", with_driver)


@pytest.fixture
def numbers_taken(monkeypatch):
    """What each process tells JAX to use, given the GPUs that each sees."""

    def take(seen, platforms=None):
        told = []
        config = types.SimpleNamespace(
            values={"jax_platforms": platforms}, update=lambda _, x: told.append(x)
        )
        monkeypatch.setattr(gpus, "jax", types.SimpleNamespace(config=config))
        monkeypatch.setattr(gpus, "visible_to_each_process", lambda: seen)
        for process in range(len(seen)):
            monkeypatch.setattr("jax._src.distributed.global_state.process_id", process)
            gpus.take_share()
        return told

    return take


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        pytest.param([FIRST, SECOND], ["0,1,2,3"] * 2, id="one task a node"),
        pytest.param([FIRST] * 4 + [SECOND] * 4, list("01230123"), id="--gpus-per-node"),
        pytest.param([[gpu] for gpu in FIRST + SECOND], ["0"] * 8, id="--gpus-per-task=1"),
        pytest.param([FIRST, SECOND] * 2, ["0,1", "0,1", "2,3", "2,3"], id="cyclic, two a node"),
        pytest.param([["a", "b"], ["b", "a"]], ["0", "0"], id="in another order"),
        pytest.param([[], []], [], id="no GPUs"),
    ],
)
def test_each_process_takes_its_own_gpus(seen, expected, numbers_taken):
    assert numbers_taken(seen) == expected


@pytest.mark.parametrize("seen", [[["a"], ["a"]], [FIRST, ["e"]], [FIRST, []]])
def test_too_few_or_uneven_gpus_are_refused_unless_none_is_used(seen, numbers_taken):
    with pytest.raises(UserError, match="same number of GPUs"):
        numbers_taken(seen)
    assert numbers_taken(seen, platforms="cpu") == []


def test_the_user_s_own_choice_stands(numbers_taken, monkeypatch):
    monkeypatch.setenv("JAX_LOCAL_DEVICE_IDS", "2")
    assert numbers_taken([FIRST, SECOND]) == []


@given(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.integers(1, 8))
def test_no_gpu_is_taken_twice_and_few_are_left(node_of_process, count):
    rng = random.Random(0)
    seen = [rng.sample([f"{n}:{g}" for g in range(count)], count) for n in node_of_process]
    shares = gpus.shares(seen)
    taken = [gpu for share in shares for gpu in share]
    assert all(set(share) <= set(visible) for share, visible in zip(shares, seen, strict=True))
    left = sum(count % node_of_process.count(node) for node in set(node_of_process))
    assert len(taken) == len(set(taken)) == count * len(set(node_of_process)) - left


def test_the_driver_is_asked_and_may_find_nothing(monkeypatch):
    install_driver(monkeypatch, 2)
    assert gpus.visible() == ["00" * 16, "01" * 16]
    install_driver(monkeypatch, 2, status=100)  # CUDA_ERROR_NO_DEVICE
    assert gpus.visible() == []


def test_a_run_on_the_cpu_beside_gpus_says_so(tmp_path, monkeypatch, caplog):
    install_driver(monkeypatch, 4)
    toy_task.train(tmp_path, train__steps=1)
    assert "4 visible GPU(s) will be idle, because JAX is running on the CPU" in caplog.text


@pytest.mark.parametrize(("used", "warnings"), [(4, 0), (3, 1)])
def test_gpus_that_no_process_took_are_counted(used, warnings, monkeypatch, caplog):
    install_driver(monkeypatch, 4)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "device_count", lambda: used)
    gpus.warn_if_idle()
    assert ["1 of the 4 visible" in text for text in caplog.messages] == [True] * warnings


@pytest.mark.parametrize(("name", "warns"), [("node1", True), ("localhost", False)])
def test_a_name_that_means_loopback_here_is_pointed_out(name, warns, monkeypatch, caplog):
    monkeypatch.setattr(socket, "gethostbyname", lambda _: "127.0.1.1")
    distributed._warn_if_out_of_reach(f"{name}:8476")
    assert ("hostname -I" in caplog.text) == warns


def join_two_processes(port, process):
    """Each sees the same four GPUs. The CPU stays JAX's only platform."""
    gpus.visible = lambda: FIRST
    config = types.SimpleNamespace(values={"jax_platforms": None}, update=jax.config.update)
    gpus.jax = types.SimpleNamespace(config=config)
    jax.config.update("jax_cuda_visible_devices", str(process))  # As JAX does under SLURM.
    distributed.initialize(False, f"127.0.0.1:{port}", 2, process)
    print(json.dumps([jax.config.values["jax_cuda_visible_devices"], jax.process_count()]))


@pytest.mark.integration
def test_processes_agree_through_the_real_coordinator():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    program = "from tests.surgical_jax.training.cluster.test_gpus import *; join_two_processes"
    commands = [[sys.executable, "-c", f"{program}({port}, {process})"] for process in (0, 1)]
    processes = [subprocess.Popen(c, cwd=runs.ROOT, stdout=subprocess.PIPE) for c in commands]
    printed = [json.loads(p.communicate()[0].splitlines()[-1]) for p in processes]
    assert printed == [["0,1", 2], ["2,3", 2]]
