import concurrent.futures
import threading

import pytest

from pitvqa_jax.studies import designs, runs
from surgical_jax.storage.files import read_json
from tests.support import runs as tiny


@pytest.fixture
def study(tiny_run, pitvqa, tmp_path, monkeypatch):
    """A study of the tiny run's own variant, so that its compiled steps are in the cache."""
    monkeypatch.setattr(designs, "METHOD_NAMES", {"vector_molora": "Vector-MoLoRA"})
    flags = tiny.flags("pitvqa", tiny_run("pitvqa")[0], "")
    flags = [flag for flag in flags if not flag.startswith("--workdir")]
    flags += ["--out", tmp_path, "--seeds=5,0"]
    return lambda *more, **options: pitvqa("study", "adapters", *flags, *more, **options)


def test_tasks_and_a_gathering_give_what_single_runs_give(study, tiny_run, tmp_path, monkeypatch):
    assert [(row["task"], row["seed"]) for row in study("--list")[0]] == [(0, 5), (1, 0)]
    assert "--array=0-1" in study("--task=2", fails=True)
    assert "--array=0,1" in study("--gather", fails=True)
    assert not (tmp_path / "runs").exists()
    workdir = tmp_path / "runs" / "vector_molora-seed0"
    assert study("--task=1")[0] == {"task": 1, "workdir": str(workdir)}
    assert tiny.weights(workdir) == tiny.weights(tiny_run("pitvqa")[1])
    assert "--array=0, and" in study("--gather", fails=True)

    monkeypatch.setattr(runs.trainer, "train", pytest.fail)
    # The gathering needs none of the devices that the tasks had.
    (row,) = study("--gather", "--seeds=0", "--config.mesh.fsdp=8")[0]["rows"]
    assert row["rouge_l"]["seeds"] == [read_json(workdir / "results.json")["rouge_l"]]
    assert (tmp_path / "adapters" / "table.csv").exists()
    assert "--array=0," in study("--gather", "--seeds=0", "--config.train.steps=9", fails=True)
    assert "different run" in study("--gather", "--config.adapters.dropout=0.3", fails=True)


def test_a_task_waits_for_a_run_that_another_is_making(tmp_path, monkeypatch):
    started, waiting, events = threading.Event(), threading.Event(), []

    def train(config, workdir, task):
        events.append("start")
        started.set()
        assert waiting.wait(120)
        events.append("end")

    monkeypatch.setattr(runs.trainer, "train", train)
    monkeypatch.setattr("surgical_jax.storage.files.log.info", lambda *_: waiting.set())
    shared = runs.Runs("pitvqa:paper", {"data.path": "records"}, tmp_path)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first = pool.submit(shared.first, 0)
        assert started.wait(120)
        assert pool.submit(shared.first, 0).result() == first.result()
    assert events == ["start", "end"] * 2
