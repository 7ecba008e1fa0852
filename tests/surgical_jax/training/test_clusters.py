"""Real runs of both models on meshes, across processes, and under signals."""

import base64
import itertools
import json
import os
import random
import signal
import time

import numpy as np
import pytest

from tests.support import runs

full = pytest.mark.full
MESHES = {
    "data": {},
    "fsdp": {"mesh__data": 1, "mesh__fsdp": -1},
    "tensor": {"mesh__data": 1, "mesh__model": -1},
    "mixed": {"mesh__data": 1, "mesh__fsdp": 2, "mesh__model": 2},
}
SPLIT_WEIGHTS = {
    "vidlpro": ["video/time_1/attention/query/kernel", "text/layer_0/mlp/down/kernel"],
    "pitvqa": ["vision/layer_0/mlp/up/kernel", "grounded/layer_1/cross_attention/out/kernel"],
}


def saved_layout(workdir, name):
    """The mesh axes over which the run had split a weight when it was saved."""
    stored = json.loads((workdir / "checkpoints" / "8" / "state" / "_sharding").read_text())
    layouts = {
        base64.urlsafe_b64decode(key).decode(): json.loads(text) for key, text in stored.items()
    }
    found = [
        set(np.hstack([[], *layout["partition_spec"]])) - {None}
        for key, layout in layouts.items()
        if key.endswith(name.replace("/", "."))
    ]
    assert len(found) == 3  # The weight and its two Adam moments.
    return found


def assert_same_run(workdir, reference):
    assert len(runs.losses(workdir)) == 8
    print(
        "largest difference",
        max(
            abs(a / b - 1)
            for a, b in zip(runs.losses(workdir), runs.losses(reference), strict=True)
        ),
    )
    assert runs.losses(workdir) == pytest.approx(runs.losses(reference), rel=1e-4)
    found, expected = runs.results(workdir), runs.results(reference)
    assert found["count"] == expected["count"]
    for key in expected.keys() & {"vtc", "vtm", "mlm", "bleu_1"}:
        assert found[key] == pytest.approx(expected[key], rel=1e-3)


@pytest.mark.parametrize(
    ("model", "mesh", "hosts"),
    [
        ("vidlpro", "mixed", 2),
        ("pitvqa", "mixed", 2),
        *(
            pytest.param(model, mesh, 1, marks=full)
            for model in ("vidlpro", "pitvqa")
            for mesh in ("data", "fsdp", "tensor")
        ),
    ],
)
def test_every_mesh_trains_alike(model, mesh, hosts, tiny_run, tmp_path):
    records, reference = tiny_run(model)
    runs.launch(runs.flags(model, records, tmp_path, **MESHES[mesh]), hosts, 4 // hosts)
    assert_same_run(tmp_path, reference)
    split_over = {"data": set(), "fsdp": {"fsdp"}, "tensor": {"model"}, "mixed": {"fsdp", "model"}}
    for name in SPLIT_WEIGHTS[model]:
        assert saved_layout(tmp_path, name) == [split_over[mesh]] * 3


def stop(processes, workdir, step, send):
    assert runs.wait_until(lambda: len(runs.logged(workdir)) >= step, processes)
    send()
    return runs.exit_codes(processes)


@full
@pytest.mark.parametrize("hosts", [(2, 1), (1, 2)])
def test_resuming_on_another_number_of_hosts(hosts, tiny_run, tmp_path):
    records, reference = tiny_run("vidlpro")
    layouts = {1: {}, 2: MESHES["mixed"]}
    first, second = (runs.flags("vidlpro", records, tmp_path, **layouts[n]) for n in hosts)
    with runs.launched(first, hosts[0], hosts[0]) as processes:
        codes = stop(processes, tmp_path, 1, lambda: processes[-1].terminate())
    assert codes == [143] * hosts[0]
    assert len(runs.logged(tmp_path)) < 8
    runs.launch(second, hosts[1], hosts[1])
    assert_same_run(tmp_path, reference)


def test_a_signal_to_the_whole_group_saves_and_workers_do_not_matter(tiny_run, tmp_path):
    records, reference = tiny_run("vidlpro")
    with runs.launched(runs.flags("vidlpro", records, tmp_path, data__workers=2)) as processes:
        codes = stop(processes, tmp_path, 1, lambda: os.killpg(processes[0].pid, signal.SIGTERM))
    assert codes == [143]
    assert (tmp_path / "checkpoints" / str(len(runs.logged(tmp_path)))).is_dir()
    assert runs.train_here("vidlpro", runs.flags("vidlpro", records, tmp_path)) == 0
    assert runs.weights(tmp_path) == runs.weights(reference)


@full
@pytest.mark.parametrize("victim", [0, 1])
def test_a_host_exits_when_the_other_dies(victim, tiny_run, tmp_path):
    arguments = runs.flags("vidlpro", tiny_run("vidlpro")[0], tmp_path, **MESHES["mixed"])
    with runs.launched(arguments, 2, 2) as processes:
        assert runs.wait_until(lambda: runs.logged(tmp_path), processes)
        processes[victim].kill()
        killed = time.monotonic()
        assert processes[1 - victim].wait(timeout=60) != 0
    print("exited after", time.monotonic() - killed)


@full
def test_an_error_on_one_host_ends_both(tiny_run, tmp_path):
    arguments = runs.flags("vidlpro", tiny_run("vidlpro")[0], tmp_path, train__steps=500)
    with runs.launched(arguments, 2) as processes:
        assert runs.wait_until(lambda: runs.logged(tmp_path), processes)
        (tmp_path / "full").symlink_to("/dev/full")
        (tmp_path / "full").replace(tmp_path / "metrics.jsonl")
        assert 0 not in [process.wait(timeout=60) for process in processes]


@pytest.mark.parametrize(("kills", "steps"), [(2, 8), pytest.param(20, 120, marks=full)])
def test_kills_at_random_moments_change_nothing(kills, steps, tiny_run, tmp_path):
    records, _ = tiny_run("vidlpro")
    killed, reference, rng = tmp_path / "killed", tmp_path / "reference", random.Random(0)

    def arguments(workdir, checkpoint_every):
        settings = {"train__steps": steps, "train__checkpoint_every": checkpoint_every}
        return runs.flags("vidlpro", records, workdir, **settings)

    def unfinished_saves():
        return set(killed.glob("checkpoints/*tmp*"))

    def freeze_during_a_save(processes):
        """A frozen run cannot finish its save between the look and the kill."""
        for delay in itertools.chain([rng.uniform(0, 0.02)], itertools.repeat(0)):
            assert runs.wait_until(unfinished_saves, processes)
            time.sleep(delay)
            processes[0].send_signal(signal.SIGSTOP)
            os.waitpid(processes[0].pid, os.WUNTRACED)
            if unfinished_saves():
                return
            processes[0].send_signal(signal.SIGCONT)

    during_a_save = 0
    for kill in range(kills):
        target = max((len(runs.logged(killed)) + rng.randint(1, 3)), 3)
        with runs.launched(arguments(killed, 2)) as processes:
            assert runs.wait_until(lambda n=target: len(runs.logged(killed)) >= n, processes)
            if kill % 2:
                time.sleep(rng.uniform(0, 0.2))
            else:
                freeze_during_a_save(processes)
        during_a_save += bool(unfinished_saves())
    print("kills during a save", during_a_save)
    assert during_a_save
    assert runs.train_here("vidlpro", arguments(killed, steps)) == 0
    assert runs.train_here("vidlpro", arguments(reference, steps)) == 0
    assert runs.weights(killed) == runs.weights(reference)
    assert runs.losses(killed) == runs.losses(reference)
